"""`room`: a stand-in for DeepMind's Shapes3D (Burgess and Kim, 2018), with its six factors and 480,000 images."""

import colorsys
import functools
import math

import numpy as np

from probvc.data.labels.factors import SHAPES3D as FACTORS
from probvc.data.source import Pixels, Source
from probvc.data.splits import split_rows
from probvc.data.synthetic import room_geometry as geometry
from probvc.data.synthetic.solids import Array

SIDE = 64
_SAMPLES = 2  # rays per pixel along each axis, for smooth edges
_HUES = np.array([colorsys.hsv_to_rgb(step / 10, 1, 1) for step in range(10)], np.float32)


class Room(Source):
    """One solid in a walled room, lit by the sun. As in Shapes3D, the last factor varies fastest."""

    factor_names = tuple(FACTORS)

    def __init__(self, split: str | None, size: int | None) -> None:
        super().__init__(size)
        self._rows = split_rows(math.prod(FACTORS.values()), split)
        self.factors = np.stack(np.unravel_index(self._rows, tuple(FACTORS.values())), 1)

    def __len__(self) -> int:
        return len(self._rows)

    def name(self, index: int) -> str:
        return f"{self._rows[index]:06d}.png"

    def shape(self, index: int) -> tuple[int, int]:
        return SIDE, SIDE

    def pixels(self, index: int) -> Pixels:
        assert self.factors is not None
        floor, wall, solid, scale, shape, orientation = self.factors[index].tolist()
        colours = np.stack([_HUES[floor], _HUES[wall], _HUES[solid], geometry.SKY_COLOUR])
        planes = (255 * colours.T) @ _light(scale, shape, orientation) + 0.5
        return planes.astype(np.uint8).reshape(3, SIDE, SIDE).transpose(1, 2, 0)


@functools.cache
def _light(scale: int, shape: int, orientation: int) -> Array:
    """How much each pixel shows of the floor's, the wall's, the solid's and the sky's colour: [4, pixels]."""
    solid = geometry.solid(shape, 0.75 + 0.5 * scale / (FACTORS["scale"] - 1))
    azimuth = math.radians(-30 + 60 * orientation / (FACTORS["orientation"] - 1))
    surface, brightness = geometry.cast(*geometry.camera(azimuth, SIDE * _SAMPLES), [(solid, 0)])
    light = brightness * (
        surface == np.array([geometry.FLOOR, geometry.WALL, geometry.FIRST_SOLID, geometry.SKY])[:, None]
    )
    rays = light.reshape(4, SIDE, _SAMPLES, SIDE, _SAMPLES)
    return np.mean([rays[:, :, i, :, j] for i, j in np.ndindex(_SAMPLES, _SAMPLES)], 0).reshape(4, -1)
