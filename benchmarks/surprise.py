"""How well `score` tells scenes with one wrongly assembled object from sound ones.

python benchmarks/surprise.py rich-shapes2d
"""

import math
from typing import Literal

import numpy as np
import tyro
from sklearn.metrics import roc_auc_score

import probvc
from probvc.data.synthetic.shapes2d import TYPES, Shapes2D
from probvc.inference import surprise
from probvc.inference.batching import batches
from probvc.machine import tune_process

FAULTS = ("missing", "wrong", "misplaced")


class Faulty(Shapes2D):
    """Each scene's first object has several parts, and one of them is left out, of another shape, or moved."""

    def __init__(self, split, fault):
        super().__init__(split, None)
        self.fault, self.first = fault, False

    def begin(self, index):
        self.first = True
        return super().begin(index)

    def _sprite(self, split, rng):
        self.types, self.first = (self._spoilt(rng),) if self.first else TYPES, False
        return super()._sprite(split, rng)

    def _spoilt(self, rng):
        designs = [design for design in TYPES if len(design) > 1]
        parts = list(designs[rng.integers(len(designs))])
        part = parts[at := rng.integers(len(parts))]
        if self.fault == "missing":
            del parts[at]
        elif self.fault == "wrong":
            parts[at] = part._replace(shape=rng.choice(sorted({"circle", "square", "triangle"} - {part.shape})))
        else:  # swung about the rest of the object, so that it still touches
            pivot = np.mean([other.centre for other in parts if other is not part])
            arm = part.centre - pivot or 12
            parts[at] = part._replace(
                centre=pivot + arm * np.exp(1j * rng.choice([-1, 1]) * rng.uniform(0.5, math.pi / 2))
            )
        return tuple(parts)


def main(run: str, /, count: int = 400, split: Literal["validation", "test"] = "test") -> None:
    tune_process()
    guide = probvc.load(run).guide

    def scored(scenes, start):
        rows = [[start + index for index in batch] for batch in batches(count, "scoring")]
        return [
            (scenes.objects(i), each)
            for row in rows
            for i, each in zip(row, surprise(guide, scenes.images(row)), strict=True)
        ]

    sound = scored(Shapes2D(split, None), 0)
    faulty = {fault: scored(Faulty(split, fault), count * number) for number, fault in enumerate(FAULTS, start=1)}
    for name, scenes in (faulty | {"any": sum(faulty.values(), [])}).items():
        auroc = roc_auc_score([0] * len(sound) + [1] * len(scenes), [each["surprise"] for _, each in sound + scenes])
        blames = [(objects[0], each["blame"]) for objects, each in scenes]
        near = np.mean([math.dist((item["x"], item["y"]), (at["x"], at["y"])) < 26 for item, at in blames])
        named = (
            "" if name == "any" else f", and called {name} in {np.mean([at['fault'] == name for _, at in blames]):.0%}"
        )
        print(f"{name}: AUROC {auroc:.3f}; blamed on the faulty object in {near:.0%}{named}")
    medians = [np.median([each["surprise"] for objects, each in sound if len(objects) == n]) for n in (1, 2, 3, 4)]
    print("median surprise of sound scenes of 1 to 4 objects:", *(f"{median:.2f}" for median in medians))


if __name__ == "__main__":
    tyro.cli(main)
