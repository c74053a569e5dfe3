"""The share of objects drawn from a shapes2d run's prior that are one of the ten types.

python benchmarks/generation.py rich-shapes2d
"""

from collections import Counter

import torch
import tyro

import probvc
from probvc.data.synthetic.shapes2d import TYPES
from probvc.evaluation.rich.square import DetectionTally
from probvc.metrics.generation import same_type


def main(run: str, /, count: int = 2000, seed: int = 0) -> None:
    loaded, scenes = probvc.load(run), probvc.data.load("shapes2d", "validation")
    torch.manual_seed(seed)
    tally = DetectionTally()  # names each template after the true shape that it most often stands for
    tally.add(loaded.guide, scenes, range(200), samples=1)
    names = {template: shape for (template, shape), _ in reversed(tally.shapes.most_common())}
    designs = [[(part.shape, part.centre) for part in parts] for parts in TYPES]

    kinds: Counter[int | None] = Counter()
    for done in range(0, count, 100):
        objects, parts = probvc.inference.generate_objects(loaded.model, min(100, count - done)).nodes.values()
        drawn = objects.pres[..., 0] > 0
        for present, frame, addr in zip(parts.pres[drawn] > 0, parts.frame[drawn], parts.addr[drawn], strict=True):
            centres = torch.view_as_complex(64 * frame[present, :2].contiguous()).tolist()
            layout = list(zip(map(names.get, addr[present].argmax(-1).tolist()), centres, strict=True))
            kinds[next((kind for kind, design in enumerate(designs) if same_type(layout, design)), None)] += 1
    print(f"valid: {1 - kinds[None] / count:.3f}")
    print("share of each type:", " ".join(f"{kinds[kind] / count:.3f}" for kind in range(len(designs))))


if __name__ == "__main__":
    tyro.cli(main)
