"""Generated scenes of one to four objects on black: the placement that `shapes2d` and `digits` share.

Points are complex numbers, x + iy in pixels, so that rotating and scaling is one multiplication.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probvc.data.source import Objects, Pixels
from probvc.data.synthetic.generated import OBJECT_COUNTS, SIDE, GeneratedSource, point

GAP = 4  # the least distance between the pixels of two objects
SPRITE = 80  # the side of the square in which one object is drawn
PATCH = 40  # the side of the square in which one part is drawn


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
    foreground: NDArray[np.bool_]


class SpriteScenes(GeneratedSource):
    """Flat objects of the given `types`, each turned by up to `max_angle`, with parts that `jitter` by some pixels."""

    types: tuple[tuple[Part, ...], ...]
    max_angle: float
    jitter: float

    def __init__(self, split: str | None, size: int | None, counts: Sequence[int] = OBJECT_COUNTS) -> None:
        super().__init__(split, size, counts)
        self._scene = functools.lru_cache(64)(self._compose)  # scoring asks for a batch's labels, then its pixels

    @abstractmethod
    def coverage(self, part: Part, split: str, rng: np.random.Generator) -> NDArray[np.float32]:
        """How much of each pixel of a PATCH square the part covers; its centre is in that square's pixels."""

    def pixels(self, index: int) -> Pixels:
        return _pasted([(sprite.pixels, place) for sprite, place in self._scene(index)]).transpose(1, 2, 0)

    def mask(self, index: int) -> NDArray[np.uint8]:
        numbered = enumerate(self._scene(index), start=1)
        return _pasted([(sprite.foreground[None] * np.uint8(number), place) for number, (sprite, place) in numbered])[0]

    def objects(self, index: int) -> Objects:
        objects = []
        for sprite, (x, y) in self._scene(index):
            centres = [part.centre + complex(x - SPRITE // 2, y - SPRITE // 2) for part in sprite.parts]
            parts = [{**point(c), "shape": part.shape} for c, part in zip(centres, sprite.parts, strict=True)]
            objects.append({**point(sum(centres) / len(centres)), "type": sprite.kind, "parts": parts})
        return objects

    def place(self, sprites: list[Sprite], rng: np.random.Generator) -> list[tuple[int, int]] | None:
        """Each object's centre, or None if they did not fit."""
        return _place(sprites, rng)

    def _compose(self, index: int) -> list[tuple[Sprite, tuple[int, int]]]:
        split, rng, count = self.begin(index)
        # A crowded scene is placed again with the same objects, so counts and types stay equally likely.
        sprites = [self._sprite(split, rng) for _ in range(count)]
        while (places := self.place(sprites, rng)) is None:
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


def _pasted(squares: list[tuple[NDArray[np.uint8], tuple[int, int]]]) -> NDArray[np.uint8]:
    canvas = np.zeros((len(squares[0][0]), SIDE + SPRITE, SIDE + SPRITE), np.uint8)
    for square, (x, y) in squares:
        region = canvas[:, y : y + SPRITE, x : x + SPRITE]
        np.maximum(region, square, out=region)
    return canvas[:, SPRITE // 2 : -SPRITE // 2, SPRITE // 2 : -SPRITE // 2]


def _place(sprites: list[Sprite], rng: np.random.Generator) -> list[tuple[int, int]] | None:
    """Put each object's centre in a quadrant of its own, wholly in view and GAP from the others."""
    blocked = np.ones((SIDE + SPRITE, SIDE + SPRITE), bool)
    blocked[SPRITE // 2 : -SPRITE // 2, SPRITE // 2 : -SPRITE // 2] = False
    places = []
    for sprite, quadrant in zip(sprites, rng.permutation(4), strict=False):
        corner = np.array([quadrant % 2, quadrant // 2]) * SIDE // 2
        for x, y in (corner + rng.integers(SIDE // 2, size=(20, 2))).tolist():
            region = blocked[y : y + SPRITE, x : x + SPRITE]
            if not (region & sprite.foreground).any():
                region |= _dilate(sprite.foreground)
                places.append((x, y))
                break
        else:
            return None
    return places


def _dilate(foreground: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Grow a mask by a disc of radius GAP, row by row: ten times faster than SciPy at this size."""
    padded = np.zeros((SPRITE + 2 * GAP, SPRITE + 2 * GAP), bool)
    padded[GAP:-GAP, GAP:-GAP] = foreground
    widened = [padded[:, GAP:-GAP]]
    for step in range(1, GAP + 1):
        left, right = (padded[:, GAP + shift :][:, :SPRITE] for shift in (-step, step))
        widened.append(widened[-1] | left | right)
    grown = np.zeros_like(foreground)
    for shift in range(-GAP, GAP + 1):
        grown |= widened[math.isqrt(GAP**2 - shift**2)][GAP + shift :][:SPRITE]
    return grown
