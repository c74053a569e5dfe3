"""`room`: a stand-in for DeepMind's Shapes3D (Burgess and Kim, 2018), with its six factors and 480,000 images."""

import colorsys
import functools
import math

import numpy as np

from probvc.data.solids import Array, Capsule, Cube, Cylinder, Solid, unit
from probvc.data.source import Pixels, Source, split_rows

FACTORS = {"floor_hue": 10, "wall_hue": 10, "object_hue": 10, "scale": 8, "shape": 4, "orientation": 15}
SIDE = 64
_SAMPLES = 2  # rays per pixel along each axis, for smooth edges
_HUES = np.array([colorsys.hsv_to_rgb(step / 10, 1, 1) for step in range(10)], np.float32)
_SKY = np.array([0.6, 0.86, 0.98], np.float32)
_SUN = unit(np.array([[0.55], [0.8], [0.5]], np.float32))
_HALF_ROOM, _WALL_HEIGHT = 4.0, 1.75


class Room(Source):
    """One solid in a walled yard, lit by the sun. As in Shapes3D, the last factor varies fastest."""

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
        colours = np.stack([_HUES[floor], _HUES[wall], _HUES[solid], _SKY])
        planes = (255 * colours.T) @ _light(scale, shape, orientation) + 0.5
        return planes.astype(np.uint8).reshape(3, SIDE, SIDE).transpose(1, 2, 0)


@functools.cache
def _light(scale: int, shape: int, orientation: int) -> Array:
    """How much each pixel shows of the floor's, the wall's, the solid's and the sky's colour: [4, pixels]."""
    solid = _solid(shape, 0.75 + 0.5 * scale / (FACTORS["scale"] - 1))
    eye, rays = _camera(math.radians(-30 + 60 * orientation / (FACTORS["orientation"] - 1)))

    to_solid = solid.distance(eye, rays)
    to_floor = np.where(rays[1] < 0, eye[1] / np.abs(rays[1]), np.inf)
    to_side, to_back = (_HALF_ROOM - np.sign(rays[::2]) * eye[::2]) / np.abs(rays[::2])
    to_wall = np.minimum(to_side, to_back)
    distances = np.stack([to_floor, to_wall, to_solid])
    surface, point = distances.argmin(0), eye + distances.min(0) * rays
    surface[(surface == 1) & (point[1] > _WALL_HEIGHT)] = 3

    light = (surface == np.arange(4)[:, None]).astype(np.float32)
    light[0, surface == 0] = np.where(np.isfinite(solid.distance(point[:, surface == 0], _SUN)), 0.6, 0.95)
    light[1] *= np.where(to_back < to_side, 0.9, 0.68)
    light[2, surface == 2] = 0.5 + 0.5 * (solid.normal(point[:, surface == 2]) * _SUN).sum(0).clip(min=0)
    samples = [
        light.reshape(4, SIDE, _SAMPLES, SIDE, _SAMPLES)[:, :, i, :, j] for i, j in np.ndindex(_SAMPLES, _SAMPLES)
    ]
    averaged: Array = np.mean(samples, 0).reshape(4, -1)
    return averaged


def _solid(shape: int, scale: float) -> Solid:
    """A cube, a cylinder, a sphere or a capsule."""
    return (
        Cube(0.85 * scale),
        Cylinder(0.45 * scale, scale),
        Capsule(0.5 * scale, scale),
        Capsule(0.4 * scale, 1.45 * scale),
    )[shape]


@functools.cache
def _camera(azimuth: float) -> tuple[Array, Array]:
    """The eye, which circles the solid, and its rays in reading order."""
    eye = np.array([3.2 * math.sin(azimuth), 1.15, 3.2 * math.cos(azimuth)], np.float32)
    ahead = unit(np.array([0, 0.6, 0], np.float32) - eye)
    right = unit(np.cross(ahead, np.array([0, 1, 0], np.float32)))
    steps = 0.48 * ((2 * np.arange(SIDE * _SAMPLES, dtype=np.float32) + 1) / (SIDE * _SAMPLES) - 1)
    across, down = (grid.ravel() for grid in np.meshgrid(steps, steps))
    return eye[:, None], unit(ahead[:, None] + np.outer(right, across) + np.outer(np.cross(ahead, right), down))
