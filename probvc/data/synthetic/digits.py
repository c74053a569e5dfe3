"""The RICH paper's compositional MNIST (appendix A.1), rebuilt from its description with real digits."""

import colorsys
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from probvc.data.splits import SPLITS
from probvc.data.synthetic.generated import OBJECT_COUNTS, Color
from probvc.data.synthetic.mnist import read_mnist
from probvc.data.synthetic.sprites import PATCH, Part, SpriteScenes
from probvc.errors import InputError

_CLASSES = "023456789"  # the paper leaves out 1, which is a stroke of 4 and 7
_LAYOUTS: dict[tuple[complex, ...], list[str]] = {
    (0,): list(_CLASSES),
    (-9, 9): ["20", "37", "95"],
    (-11j, 11j): ["48", "62", "70"],
    (-13j, -10 + 8j, 10 + 8j): ["369", "854"],
    (13j, -10 - 8j, 10 - 8j): ["072", "593"],
}
TYPES = tuple(
    tuple(Part(digit, centre, 36) for digit, centre in zip(digits, centres, strict=True))
    for centres, numbers in _LAYOUTS.items()
    for digits in numbers
)


class Digits(SpriteScenes):
    """Nineteen types of object, made of handwritten digits, tilted by up to 30 degrees."""

    types = TYPES
    max_angle = math.pi / 6
    jitter = 0.6

    def __init__(
        self, split: str | None, size: int | None, counts: Sequence[int] = OBJECT_COUNTS, idx: Path | None = None
    ) -> None:
        super().__init__(split, size, counts)
        images, labels = read_mnist(idx)
        # Each handwritten digit serves one split only, in the proportions of the scenes.
        self.pools: dict[tuple[str, str], NDArray[np.uint8]] = {}
        for digit in _CLASSES:
            samples = images[labels == int(digit)]
            if len(samples) < 7:
                raise InputError(f"{idx} has {len(samples)} images of the digit {digit}; at least 7 are needed")
            pools = np.split(samples, [len(samples) * 5 // 7, len(samples) * 6 // 7])
            self.pools.update({(name, digit): pool for name, pool in zip(SPLITS, pools, strict=True)})

    def colors(self, count: int, rng: np.random.Generator) -> list[Color]:
        """Hues a third of a turn apart, give or take: the paper's colours are distinct within an object."""
        hues = rng.random() + rng.permutation(3)[:count] / 3 + rng.uniform(-0.08, 0.08, count)
        return [colorsys.hsv_to_rgb(hue % 1, rng.uniform(0.6, 1), 1) for hue in hues]

    def coverage(self, part: Part, split: str, rng: np.random.Generator) -> NDArray[np.float32]:
        pool = self.pools[split, part.shape]
        digit = Image.fromarray(pool[rng.integers(len(pool))])
        # Pillow wants the map from the patch's pixels back to the digit's.
        turn = digit.width / part.size * complex(math.cos(part.angle), -math.sin(part.angle))
        shift = complex(digit.width, digit.height) / 2 - turn * part.centre
        matrix = (turn.real, -turn.imag, shift.real, turn.imag, turn.real, shift.imag)
        patch = digit.transform((PATCH, PATCH), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        return np.asarray(patch, np.float32) / np.float32(255)
