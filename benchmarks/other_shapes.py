"""Write scenes of other shapes than shapes2d's, to check that RICH's defaults are not tuned to that set.

python benchmarks/other_shapes.py stars data/stars      # 4,000 unlabelled PNGs in train/, 1,000 labelled in test/
"""

import json
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from probvc.data.scenes import PATCH, GeneratedScenes, Part

_SUPERSAMPLING = 4


def _regular(corners: int) -> NDArray[np.complex128]:
    return np.exp(2j * np.pi * np.arange(corners) / corners)


OUTLINES = {  # within the unit circle
    "star": _regular(10) * np.tile([1, 0.48], 5),
    "hexagon": 0.9 * _regular(6),
    "cross": np.outer(_regular(4), [0.95 - 0.33j, 0.95 + 0.33j, 0.33 + 0.33j]).ravel(),
    "ring": 0.9 * _regular(32),
    "bar": np.array([-1 - 0.4j, 1 - 0.4j, 1 + 0.4j, -1 + 0.4j]),
    "dome": _regular(32)[:17] - 0.42j,
    "ell": np.array([-6 - 6j, 9 - 6j, 9 + 0.5j, 0.5 + 0.5j, 0.5 + 9j, -6 + 9j]) / 10,
    "diamond": np.array([1, 0.62j, -1, -0.62j]),
}
DESIGNS: dict[str, list[list[tuple[str, complex, float]]]] = {  # each part's shape, centre and radius
    "stars": [
        [("star", 0, 15)],
        [("ring", 0, 13)],
        [("cross", 0, 13)],
        [("hexagon", -10, 12), ("star", 10, 13)],
        [("ring", -10, 11), ("cross", 10, 11)],
        [("cross", -9, 10), ("hexagon", 9, 10)],
        [("hexagon", 0, 11), ("star", -17, 10), ("star", 17, 10)],
        [("ring", -10j, 11), ("cross", -10 + 7j, 10), ("hexagon", 10 + 7j, 10)],
        [("hexagon", -9 - 9j, 10), ("ring", 9 - 9j, 10), ("cross", -9 + 9j, 10), ("hexagon", 9 + 9j, 10)],
    ],
    # A hard case: thin parts, two of which lie side by side with their centres 9 pixels apart.
    "bars": [
        [("dome", 0, 15)],
        [("ell", 0, 14)],
        [("diamond", 0, 15)],
        [("bar", -6j, 14), ("dome", 7j, 12)],
        [("ell", -9, 12), ("diamond", 10, 12)],
        [("diamond", -10, 11), ("diamond", 10, 11)],
        [("bar", -9j, 12), ("bar", 0, 10), ("diamond", 11j, 12)],
        [("dome", -12 - 8j, 11), ("ell", 0, 11), ("diamond", 15 + 8j, 11)],
    ],
}


class OtherShapes(GeneratedScenes):
    max_angle = np.pi
    jitter = 0.6

    def __init__(self, design: str, split: str) -> None:
        super().__init__(split, size=None)
        self.types = tuple(tuple(Part(*part) for part in parts) for parts in DESIGNS[design])

    def coverage(self, part: Part, split: str, rng: np.random.Generator) -> NDArray[np.float32]:
        mask = Image.new("L", (PATCH * _SUPERSAMPLING,) * 2)
        for share, fill in [(1, 255), (0.55, 0)][: 1 + (part.shape == "ring")]:
            points = _SUPERSAMPLING * (part.centre + share * part.size * np.exp(1j * part.angle) * OUTLINES[part.shape])
            ImageDraw.Draw(mask).polygon([(point.real, point.imag) for point in points], fill)
        return np.asarray(mask.reduce(_SUPERSAMPLING), np.float32) / np.float32(255)


def main(design: Literal["stars", "bars"], out: Path, /) -> None:
    for split, count in (("train", 4000), ("test", 1000)):
        scenes = OtherShapes(design, split)
        (out / split).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(scenes.pixels(index)).save(out / split / scenes.name(index))
    labels = ({"image": scenes.name(index), "objects": scenes.objects(index)} for index in range(count))
    (out / "test" / "labels.jsonl").write_text("".join(json.dumps(line) + "\n" for line in labels))


if __name__ == "__main__":
    tyro.cli(main)
