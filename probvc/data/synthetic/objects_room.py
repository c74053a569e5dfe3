"""`objects-room`: a stand-in for DeepMind's Objects Room (Burgess et al., 2019)."""

import colorsys
import itertools
import math

import numpy as np
from numpy.typing import NDArray

from probvc.data.source import Pixels
from probvc.data.synthetic import room_geometry as geometry
from probvc.data.synthetic.generated import PaintedSource

_VIEWS = 360


class ObjectsRoom(PaintedSource):
    """One to three solids of any colour, which may hide each other, in a room of any colours, seen from any side."""

    side = 64

    def __init__(self, split: str | None, size: int | None) -> None:
        super().__init__(split, size, counts=(1, 2, 3))

    def scene(self, index: int) -> tuple[Pixels, NDArray[np.uint8]]:
        _, rng, count = self.begin(index)
        while True:
            places = (1.15 * np.sqrt(rng.random(count)) * np.exp(2j * math.pi * rng.random(count))).tolist()
            if all(abs(one - other) > 1 for one, other in itertools.combinations(places, 2)):
                break
        solids = [(geometry.solid(int(rng.integers(4)), rng.uniform(0.55, 0.85)), place) for place in places]
        azimuth = 2 * math.pi * (int(rng.integers(_VIEWS)) + 0.5) / _VIEWS
        surface, light = geometry.cast(*geometry.camera(azimuth, self.side, distance=3.5, height=1.4), solids)

        floor, wall, *others = (colorsys.hsv_to_rgb(*hsv) for hsv in rng.uniform((0, 0.5, 0.7), 1, (2 + count, 3)))
        colours = 255 * np.array([floor, wall, geometry.SKY_COLOUR, *others], np.float32)
        pixels = (colours[surface] * light[:, None] + 0.5).astype(np.uint8)
        mask = (surface - geometry.FIRST_SOLID + 1).clip(min=0).astype(np.uint8)
        return pixels.reshape(self.side, self.side, 3), mask.reshape(self.side, self.side)
