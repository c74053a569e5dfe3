"""How many scenes keep their tree under pixel noise, and with pixels hidden in several patterns.

    python benchmarks/damage.py rich-shapes2d

A scene keeps its tree if its parse has just the labelled objects, each with just its own parts, within 5 pixels.
"""

import itertools
import math
from collections.abc import Callable

import torch
import tyro
from torch import Tensor

import probvc
from probvc.data.source import Objects
from probvc.inference import parse
from probvc.inference.batching import batches
from probvc.machine import tune_process

RADIUS = 5
ROWS, COLUMNS = torch.meshgrid(torch.arange(128), torch.arange(128), indexing="ij")
MASKS: dict[str, Callable[[int], Tensor]] = {
    "half of the pixels hidden": lambda n: torch.rand(n, 128, 128) > 0.5,
    "nine in ten hidden": lambda n: torch.rand(n, 128, 128) > 0.9,
    "every other row hidden": lambda n: ROWS % 2 == 0,
    "bars of 8 pixels in 32": lambda n: COLUMNS % 32 >= 8,
    "a fifth hidden, in squares of 8": lambda n: (torch.rand(n, 16, 16) > 0.2)[:, ROWS // 8, COLUMNS // 8],
}


def same_nodes(found: Objects, true: Objects, alike: Callable[[dict, dict], bool]) -> bool:
    return len(found) == len(true) and any(all(map(alike, order, true)) for order in itertools.permutations(found))


def near(a: dict, b: dict) -> bool:
    return math.dist((a["x"], a["y"]), (b["x"], b["y"])) < RADIUS


def same_tree(found: Objects, true: Objects) -> bool:
    return same_nodes(found, true, lambda a, b: same_nodes(a["parts"], b["parts"], near))


def main(run: str, /, count: int = 200, split: str = "test", only: tuple[str, ...] = ()) -> None:
    loaded = probvc.load(run)
    scenes, sigma = probvc.data.load(loaded.config.data, split), loaded.config.model.sigma
    for damage in only or ("none", "the model's noise", *MASKS):
        torch.manual_seed(0)
        kept = 0
        for batch in batches(count, damage):
            x = scenes.images(batch)
            x += sigma * torch.randn_like(x) * (damage == "the model's noise")
            parses = parse(loaded, x, pixel_mask=MASKS[damage](len(x)) if damage in MASKS else None)
            kept += sum(same_tree(each["objects"], scenes.objects(at)) for each, at in zip(parses, batch, strict=True))
        print(f"{damage}: {kept} of {count} scenes keep their tree")


if __name__ == "__main__":
    tune_process()
    tyro.cli(main)
