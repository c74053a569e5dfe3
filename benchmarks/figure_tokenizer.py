"""Train the shipped figure tokenizer on drawn scenes. It takes about 20 minutes of one core.

python benchmarks/figure_tokenizer.py probvc/weights/figure.pt
"""

from pathlib import Path

import numpy as np
import torch
import tyro

from probvc.data.synthetic import clutter
from probvc.machine import tune_process
from probvc.nn.rich.figures import FigureNet
from probvc.training.rich.figures.tuning import tune

BATCH, SIDE = 16, 128


def batch(scenes, rng):
    """Crops that are turned and mirrored, with their channels shuffled, and half of them inverted."""
    images, labels = [], []
    for _ in range(BATCH):
        scene, (top, left) = scenes[rng.integers(len(scenes))], rng.integers(0, 1 + clutter.SIDE - SIDE, 2)
        turn = rng.integers(8)
        x, own = (
            np.rot90(each[top : top + SIDE, left : left + SIDE], turn)[:: -1 if turn > 3 else 1] for each in scene
        )
        images.append(x[..., rng.permutation(3)])
        labels.append(own)
    x = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255
    inverted, power, fading, level = torch.rand(4, BATCH, 1, 1, 1)
    x = x.where(inverted < 0.5, 1 - x) ** (0.8 * power - 0.4).exp()
    return x.lerp(level, 0.8 * fading**2), torch.from_numpy(np.stack(labels)).long()


def main(out: Path, /, scenes: int = 5000, steps: int = 9000) -> None:
    tune_process()
    torch.manual_seed(0)
    drawn, rng = [clutter.scene(np.random.default_rng(seed)) for seed in range(scenes)], np.random.default_rng(0)
    tune(net := FigureNet(), lambda: batch(drawn, rng), steps, rate=4e-3)
    torch.save({name: weight.half() for name, weight in net.state_dict().items()}, out)


if __name__ == "__main__":
    tyro.cli(main)
