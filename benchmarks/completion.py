"""How well RICH infers the parts that it cannot see.

    python benchmarks/completion.py hidden-part     # shapes2d, with one part of a three-part object under a disc
    python benchmarks/completion.py occlusion       # the recall of parts, by the share of each that is hidden

A part is recalled if it is matched, one to one, with a found part within 5 pixels of its centre.
"""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
import tyro
from damage import COLUMNS, RADIUS, ROWS, near, same_nodes
from torch import Tensor

import probvc
from probvc.data.source import Objects, Source
from probvc.data.synthetic.shapes2d import TYPES
from probvc.data.synthetic.shapes3d import segment
from probvc.data.synthetic.sprites import Part
from probvc.inference import mcmc, parse
from probvc.inference.batching import batches
from probvc.machine import tune_process
from probvc.metrics import match_centres
from probvc.nn.rich.templates import to_mask

RADII = {"circle": 1 / 2, "square": 1 / math.sqrt(2), "triangle": 1 / math.sqrt(3)}  # of a circumcircle, in sizes
SCALES = 1.1 / 0.9  # the largest object of a type, over the smallest
DEGREES = 0.25, 0.5, 0.75, 0.999, 1.0


def fits_another_type(kind: int, a: Part, b: Part) -> bool:
    """Whether another type has two parts of these shapes, whose sizes and distance could be mistaken for theirs."""

    def lengths(a: Part, b: Part) -> np.ndarray:
        return np.log([a.size, b.size, abs(a.centre - b.centre)])

    pairs = (pair for other in TYPES[:kind] + TYPES[kind + 1 :] for pair in itertools.permutations(other, 2))
    alike = (pair for pair in pairs if [each.shape for each in pair] == [a.shape, b.shape])
    return any(abs(lengths(*pair) - lengths(a, b)).max() <= math.log(SCALES) for pair in alike)


def cases(scenes: Source, rng: np.random.Generator) -> Iterator[tuple[int, dict, Tensor]]:
    """A scene, one of its three-part objects, and a mask that hides a part. The other two fit no other type."""
    for index in range(len(scenes)):
        if threes := [each for each in scenes.objects(index) if len(each["parts"]) == 3]:
            item, hidden = threes[rng.integers(len(threes))], rng.integers(3)
            designs, part = list(TYPES[item["type"]]), item["parts"][hidden]
            radius = 1.1 * designs.pop(hidden).size * RADII[part["shape"]] + 1
            if not fits_another_type(item["type"], *designs):
                yield index, item, torch.hypot(COLUMNS + 0.5 - part["x"], ROWS + 0.5 - part["y"]) > radius


def shapes_of_templates(run: probvc.Run) -> list[str]:
    """A triangle's mask varies three times on the way round, a square's four times, and a circle's hardly at all."""
    masks = to_mask(run.model.memory.templates()[:, 0]).flatten(1)
    angles = torch.view_as_complex(run.model.memory.points).angle()
    waves = [((masks * torch.exp(1j * times * angles)).sum(1) / masks.sum(1)).abs() for times in (3, 4)]
    strongest = torch.stack([torch.full_like(waves[0], 0.07), *waves]).argmax(0)
    return [("circle", "triangle", "square")[each] for each in strongest]


def parts_of(objects: Objects) -> Objects:
    return [part for item in objects for part in item["parts"]]


def centres(parts: Objects) -> np.ndarray:
    return np.reshape([(part["x"], part["y"]) for part in parts], (-1, 2))


def hidden_part(run: str = "rich-shapes2d", count: int = 30, split: str = "test", samples: int = 200) -> None:
    """A tree is right if it has the whole object: its three parts, each in its place and of its shape."""
    loaded, scenes = probvc.load(run), probvc.data.load("shapes2d", split)
    shapes, rows = shapes_of_templates(loaded), []

    def is_right(scene: dict, item: dict) -> bool:
        return any(
            same_nodes(each["parts"], item["parts"], lambda a, b: near(a, b) and shapes[a["template"]] == b["shape"])
            for each in scene["objects"]
        )

    torch.manual_seed(0)
    for index, item, visible in itertools.islice(cases(scenes, np.random.default_rng(0)), count):
        x, start = scenes.images([index]), time.process_time()
        draws = mcmc(loaded, x, samples, pixel_mask=visible)
        seconds = time.process_time() - start
        share = np.mean([is_right(draws.parse(draw)[0], item) for draw in range(samples)])
        rows.append((share > 0.5, is_right(parse(loaded, x, pixel_mask=visible)[0], item), seconds))
        print(f"scene {index}, type {item['type']}: {share:.0%} of the draws, parse {rows[-1][1]}, {seconds:.1f} s")
    sampled, parsed, seconds = np.array(rows).T
    print(f"Of {count} scenes, most draws are right in {sampled.sum():.0f}, and the parse in {parsed.sum():.0f}.")
    print(f"CPU seconds for a scene: median {np.median(seconds):.1f}, most {seconds.max():.1f}.")


def behind_solids(scenes: Source, index: int, rng: np.random.Generator) -> tuple[list[tuple[dict, float]], None]:
    """Every solid of a scene of shapes3d, even one that does not show, and the share of it that others hide."""
    scene = scenes._scene(index)
    shown, parts = segment(scene.solids, scene.view), []
    for at, solid in enumerate(scene.solids):
        centre, whole = scene.view.project(solid.centre), segment([solid], scene.view) == 0
        parts.append(({"x": centre.real, "y": centre.imag}, 1 - (shown == at).sum() / max(1, whole.sum())))
    return parts, None


def behind_a_disc(scenes: Source, index: int, rng: np.random.Generator) -> tuple[list[tuple[dict, float]], Tensor]:
    """The parts of a scene of shapes2d, the share of each that a disc near one of them hides, and that mask."""
    parts = parts_of(scenes.objects(index))
    aim, (across, down) = parts[rng.integers(len(parts))], rng.normal(0, 6, 2)
    visible = torch.hypot(COLUMNS + 0.5 - aim["x"] - across, ROWS + 0.5 - aim["y"] - down) > 16
    x, shares = scenes.images([index])[0], []
    for part in parts:  # a part's pixels are those near it that have the colour of its centre
        color = x[:, int(part["y"]), int(part["x"]), None, None]
        own = (x == color).all(0) & (torch.hypot(COLUMNS - part["x"], ROWS - part["y"]) < 20)
        shares.append(1 - visible[own].float().mean().item())
    return list(zip(parts, shares, strict=True)), visible


def occlusion(sets: tuple[str, ...] = ("shapes2d", "shapes3d"), count: int = 500, split: str = "test") -> None:
    """By `parse`, with the shipped weights."""
    for name in sets:
        run, scenes, rng = probvc.load(f"rich-{name}"), probvc.data.load(name, split), np.random.default_rng(0)
        recalled = defaultdict(list)
        for batch in batches(count, name):
            hide = behind_solids if name == "shapes3d" else behind_a_disc
            truths, masks = zip(*(hide(scenes, index, rng) for index in batch), strict=True)
            parses = parse(run, scenes.images(batch), pixel_mask=None if masks[0] is None else torch.stack(masks))
            for scene, truth in zip(parses, truths, strict=True):
                found, true = (centres(each) for each in (parts_of(scene["objects"]), [part for part, _ in truth]))
                matched = match_centres(found, true, RADIUS)
                for at, (_, hidden) in enumerate(truth):
                    recalled[next(each for each in DEGREES if hidden <= each)].append(at in matched)
        for degree, each in sorted(recalled.items()):
            print(f"{name}, up to {degree:.1%} hidden: {np.mean(each):.3f} of {len(each)} parts")


if __name__ == "__main__":
    tune_process()
    tyro.extras.subcommand_cli_from_dict({"hidden-part": hidden_part, "occlusion": occlusion})
