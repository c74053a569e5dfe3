"""Generated scenes of one to four objects on black: the placement that `shapes2d` and `digits` share.

Points are complex numbers, x + iy in pixels, so that rotating and scaling is one multiplication.
"""

import colorsys
import functools
import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probvc.data.source import SPLITS, Objects, Pixels, Source

SIDE = 128
COUNTS = dict(zip(SPLITS, (64_000, 12_800, 12_800), strict=True))
GAP = 4  # the least distance between the pixels of two objects
SPRITE = 80  # the side of the square in which one object is drawn
PATCH = 40  # the side of the square in which one part is drawn

Color = tuple[float, float, float]


class Part(NamedTuple):
    """One part of an object."""

    shape: str
    centre: complex
    size: float
    angle: float = 0.0


class Sprite(NamedTuple):
    """One object, drawn with its centre near the middle of a square."""

    kind: int
    parts: list[Part]
    pixels: NDArray[np.uint8]
    ink: NDArray[np.bool_]


class GeneratedScenes(Source):
    """Scenes that are a pure function of (split, index), so nothing is stored and splits are disjoint."""

    types: tuple[tuple[Part, ...], ...]
    max_angle: float
    jitter: float

    def __init__(self, split: str | None, size: int | None) -> None:
        super().__init__(size)
        self._scene = functools.lru_cache(64)(self._compose)  # scoring asks for a batch's labels, then its pixels
        self.splits = SPLITS if split is None else (split,)

    @abstractmethod
    def coverage(self, part: Part, split: str, rng: np.random.Generator) -> NDArray[np.float32]:
        """How much of each pixel of a PATCH square the part covers; its centre is in that square's pixels."""

    def colors(self, count: int, rng: np.random.Generator) -> list[Color]:
        """A bright, random colour for each of an object's parts."""
        return [colorsys.hsv_to_rgb(*hsv) for hsv in rng.uniform((0, 0.5, 0.7), 1, (count, 3)).tolist()]

    def __len__(self) -> int:
        return sum(COUNTS[split] for split in self.splits)

    def name(self, index: int) -> str:
        return "{}-{:05d}.png".format(*self._locate(index))

    def shape(self, index: int) -> tuple[int, int]:
        return SIDE, SIDE

    def pixels(self, index: int) -> Pixels:
        canvas = np.zeros((3, SIDE + SPRITE, SIDE + SPRITE), np.uint8)
        for sprite, (x, y) in self._scene(index):
            region = canvas[:, y : y + SPRITE, x : x + SPRITE]
            np.maximum(region, sprite.pixels, out=region)
        inner = slice(SPRITE // 2, SPRITE // 2 + SIDE)
        return canvas[:, inner, inner].transpose(1, 2, 0)

    def objects(self, index: int) -> Objects:
        objects = []
        for sprite, (x, y) in self._scene(index):
            centres = [part.centre + complex(x - SPRITE // 2, y - SPRITE // 2) for part in sprite.parts]
            parts = [{**_point(c), "shape": part.shape} for c, part in zip(centres, sprite.parts, strict=True)]
            objects.append({**_point(sum(centres) / len(centres)), "type": sprite.kind, "parts": parts})
        return objects

    def _locate(self, index: int) -> tuple[str, int]:
        for split in self.splits:
            if index < COUNTS[split]:
                return split, index
            index -= COUNTS[split]
        raise IndexError("no such scene")

    def _compose(self, index: int) -> list[tuple[Sprite, tuple[int, int]]]:
        split, number = self._locate(index)
        rng = np.random.default_rng([SPLITS.index(split), number])
        # A crowded scene is placed again with the same objects, so counts and types stay equally likely.
        sprites = [self._sprite(split, rng) for _ in range(rng.integers(1, 5))]
        while (places := _place(sprites, rng)) is None:
            pass
        return list(zip(sprites, places, strict=True))

    def _sprite(self, split: str, rng: np.random.Generator) -> Sprite:
        kind = int(rng.integers(len(self.types)))
        design = self.types[kind]
        scale, angle = rng.uniform(0.9, 1.1), rng.uniform(-self.max_angle, self.max_angle)
        centres = np.array([part.centre for part in design]) * scale * np.exp(1j * angle)
        centres += rng.normal(0, self.jitter, (len(design), 2)) @ (1, 1j)
        centres += complex(*(SPRITE / 2 + rng.random(2))) - centres.mean()
        parts = [
            Part(part.shape, centre, part.size * scale, part.angle + angle)
            for part, centre in zip(design, centres.tolist(), strict=True)
        ]
        pixels = np.zeros((3, SPRITE, SPRITE), np.uint8)
        for part, color in zip(parts, self.colors(len(parts), rng), strict=True):
            x, y = (min(max(round(v - PATCH / 2), 0), SPRITE - PATCH) for v in (part.centre.real, part.centre.imag))
            alpha = self.coverage(part._replace(centre=part.centre - complex(x, y)), split, rng)
            patch = pixels[:, y : y + PATCH, x : x + PATCH]
            patch[:] = patch + alpha * (255 * np.array(color, np.float32)[:, None, None] - patch) + 0.5
        return Sprite(kind, parts, pixels, pixels.max(0) > 90)


def _place(sprites: list[Sprite], rng: np.random.Generator) -> list[tuple[int, int]] | None:
    """Put each object's centre in a quadrant of its own, wholly in view and GAP from the others."""
    blocked = np.ones((SIDE + SPRITE, SIDE + SPRITE), bool)
    blocked[SPRITE // 2 : -SPRITE // 2, SPRITE // 2 : -SPRITE // 2] = False
    places = []
    for sprite, quadrant in zip(sprites, rng.permutation(4), strict=False):
        corner = np.array([quadrant % 2, quadrant // 2]) * SIDE // 2
        for x, y in (corner + rng.integers(SIDE // 2, size=(20, 2))).tolist():
            region = blocked[y : y + SPRITE, x : x + SPRITE]
            if not (region & sprite.ink).any():
                region |= _dilate(sprite.ink)
                places.append((x, y))
                break
        else:
            return None
    return places


def _dilate(ink: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Grow a mask by a disc of radius GAP, row by row: ten times faster than SciPy at this size."""
    padded = np.zeros((SPRITE + 2 * GAP, SPRITE + 2 * GAP), bool)
    padded[GAP:-GAP, GAP:-GAP] = ink
    widened = [padded[:, GAP:-GAP]]
    for step in range(1, GAP + 1):
        left, right = (padded[:, GAP + shift :][:, :SPRITE] for shift in (-step, step))
        widened.append(widened[-1] | left | right)
    grown = np.zeros_like(ink)
    for shift in range(-GAP, GAP + 1):
        grown |= widened[math.isqrt(GAP**2 - shift**2)][GAP + shift :][:SPRITE]
    return grown


def _point(point: complex) -> dict[str, float]:
    return {"x": round(point.real, 2), "y": round(point.imag, 2)}
