"""Write scenes unlike the built-in ones, as a user might bring them, to try RICH's defaults on.

python benchmarks/own_scenes.py data/light --light       # 4,000 images in train/, and 1,000 in test/
"""

import colorsys
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from sklearn.datasets import load_sample_images

from probvc.data.synthetic.mnist import read_mnist

_PART, _OBJECT = 40, 80  # the sides of the squares in which each is drawn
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


EMOJI = dict(zip(OUTLINES, "🍓🐞🌍🍔🎃🐸🍩🚗", strict=True))
Painter = Callable[[str, float, np.random.Generator], Image.Image]
"""From a shape's name and radius to an upright RGBA picture of it, in the middle of a supersampled square."""


@dataclass(frozen=True)
class Scenes:
    """Objects of one to four touching parts, anywhere in the image, at least 4 pixels apart."""

    design: Literal["stars", "bars"] = "stars"
    parts: Literal["plain", "photos", "emoji", "garments"] = "plain"
    """One colour each; shapes cut from photographs; pictures from an emoji font; or tinted Fashion-MNIST."""
    source: Path | None = None
    """The emoji font, or the folder of Fashion-MNIST's IDX files."""
    light: bool = False
    """JPEGs of darker parts on a light, uneven background."""
    size: tuple[int, int] = (128, 128)
    """Width and height."""
    most: int = 4
    """Each number of objects from 1 to this is equally likely, if they fit."""
    groups: bool = False
    """Place groups of one to three objects instead: under 8 pixels apart within a group, and over 18 between groups."""

    def painter(self, split: str) -> Painter:
        side = _PART * _SUPERSAMPLING

        def tint(rng):
            return tuple(round(255 * each) for each in colorsys.hsv_to_rgb(*rng.uniform((0, 0.4, 0.7), 1)))

        def centred(picture, radius):
            picture, square = picture.resize((2 * round(_SUPERSAMPLING * radius),) * 2), Image.new("RGBA", (side, side))
            square.paste(picture, ((side - picture.width) // 2,) * 2)
            return square

        def cut(picture, shape, radius):
            mask = Image.new("L", (side, side))
            for share, fill in [(1, 255), (0.55, 0)][: 1 + (shape == "ring")]:
                points = side * (0.5 + 0.5j) + _SUPERSAMPLING * share * radius * OUTLINES[shape]
                ImageDraw.Draw(mask).polygon([(point.real, point.imag) for point in points], fill)
            picture.putalpha(mask)
            return picture

        if self.parts == "plain":
            return lambda shape, radius, rng: cut(Image.new("RGB", (side, side), tint(rng)), shape, radius)
        if self.parts == "photos":
            photos = [Image.fromarray(64 + photo // 4 * 3) for photo in load_sample_images().images]
            return lambda shape, radius, rng: cut(
                photos[rng.integers(2)].crop((x := rng.integers(480), y := rng.integers(260), x + side, y + side)),
                shape,
                radius,
            )
        if self.parts == "emoji":
            font, pictures = (
                ImageFont.truetype(self.source, 109),
                {name: Image.new("RGBA", (136, 136)) for name in EMOJI},
            )
            for name, picture in pictures.items():
                ImageDraw.Draw(picture).text((0, 4), EMOJI[name], font=font, embedded_color=True)
            return lambda shape, radius, rng: centred(pictures[shape], 1.05 * radius)
        images, labels = (each[split == "test" :: 2] for each in read_mnist(self.source))
        pools = {name: images[labels == label] for name, label in zip(OUTLINES, (0, 8, 1, 9, 3, 2, 7, 4), strict=True)}

        def garment(shape, radius, rng):
            gray = rng.choice(pools[shape])[..., None] / 255
            return centred(
                Image.fromarray(np.dstack([gray * tint(rng), 255 * (gray > 0.05)]).astype(np.uint8)), 1.1 * radius
            )

        return garment

    def draw(self, paint: Painter, rng: np.random.Generator) -> tuple[Image.Image, list[dict]]:
        layer, objects = Image.new("RGBA", self.size), []
        for group in range(rng.integers(self.most) + 1):
            sprite, found = self._group(paint, rng) if self.groups else self._object(paint, rng)
            if (corner := _place(layer, sprite, rng, 18 if self.groups else 4)) is not None:
                objects += [_shifted(item, corner) | ({"group": group} if self.groups else {}) for item in found]
        pixels = np.asarray(layer) / 255
        color, alpha = pixels[..., :3] * (0.5 if self.light else 1), pixels[..., 3:]
        image = alpha * color + (1 - alpha) * (_uneven(*self.size, rng) if self.light else 0)
        return Image.fromarray((255 * image.clip(0, 1)).round().astype(np.uint8)), objects

    def _object(self, paint: Painter, rng: np.random.Generator) -> tuple[Image.Image, list[dict]]:
        design = DESIGNS[self.design][rng.integers(len(DESIGNS[self.design]))]
        scale, angle = rng.uniform(0.9, 1.1), rng.uniform(-math.pi, math.pi)
        centres = np.array([centre for _, centre, _ in design]) * scale * np.exp(1j * angle)
        centres += rng.normal(0, 0.6, (len(design), 2)) @ (1, 1j) - centres.mean() + _OBJECT * (0.5 + 0.5j)
        sprite = Image.new("RGBA", (_OBJECT * _SUPERSAMPLING,) * 2)
        for (shape, _, radius), corner in zip(design, _SUPERSAMPLING * (centres - _PART * (0.5 + 0.5j)), strict=True):
            picture = paint(shape, radius * scale, rng).rotate(-math.degrees(angle))
            sprite.alpha_composite(picture, (round(corner.real), round(corner.imag)))
        parts = [{"x": at.real, "y": at.imag, "shape": shape} for at, (shape, *_) in zip(centres, design, strict=True)]
        return sprite.reduce(_SUPERSAMPLING), [{"x": centres.mean().real, "y": centres.mean().imag, "parts": parts}]

    def _group(self, paint: Painter, rng: np.random.Generator) -> tuple[Image.Image, list[dict]]:
        layer, objects = Image.new("RGBA", (110, 110)), []
        for _ in range(rng.integers(3) + 1):
            sprite, (item,) = self._object(paint, rng)
            if (corner := _place(layer, sprite, rng, 4, within=8)) is not None:
                objects.append(_shifted(item, corner))
        return layer, objects


def _place(layer: Image.Image, sprite: Image.Image, rng: np.random.Generator, gap: float, within: float = math.inf):
    """Draw `sprite` at a random place where it is wholly in view and clear of the rest, and return its corner."""
    ink, taken = np.argwhere(np.asarray(sprite)[..., 3] > 80), np.asarray(layer)[..., 3] > 80
    distance = ndimage.distance_transform_edt(~taken) if taken.any() else None
    for corner in rng.integers(1 - ink.min(0), np.array(taken.shape) - ink.max(0), (200, 2)):
        if distance is None or gap < distance[*(ink + corner).T].min() < within:
            layer.alpha_composite(sprite, corner[::-1].tolist())
            return corner[::-1].tolist()
    return None


def _shifted(node: dict, corner: list[int]) -> dict:
    parts = {"parts": [_shifted(part, corner) for part in node["parts"]]} if "parts" in node else {}
    return node | {"x": round(node["x"] + corner[0], 2), "y": round(node["y"] + corner[1], 2)} | parts


def _uneven(width: int, height: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Tinted paper under a lamp: a slope, a bright spot, blotches and grain."""
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    (across, down), (left, top) = rng.normal(0, 0.06, 2), rng.uniform(-1, 1, 2)
    blotches = ndimage.zoom(rng.normal(0, 0.025, (7, 7)), (height / 7, width / 7), order=3, mode="nearest")
    brightness = 0.85 + across * x + down * y + 0.15 * np.exp(-2 * ((x - left) ** 2 + (y - top) ** 2)) + blotches
    return brightness[..., None] * rng.uniform(0.8, 1, 3) + rng.normal(0, 0.015, (height, width, 3))


def main(out: Path, /, scenes: tyro.conf.OmitArgPrefixes[Scenes], count: int = 4000) -> None:
    for seed, (split, total) in enumerate({"train": count, "test": count // 4}.items()):
        paint, lines = scenes.painter(split), []
        (out / split).mkdir(parents=True)
        for index in range(total):
            image, objects = scenes.draw(paint, np.random.default_rng([seed, index]))
            image.save(out / split / (name := f"{index:05d}.{'jpg' if scenes.light else 'png'}"), quality=80)
            lines.append(json.dumps({"image": name, "objects": objects}) + "\n")
        # The training images' labels serve the scores on their held-out twentieth, and nothing else.
        (out / split / "labels.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    tyro.cli(main)
