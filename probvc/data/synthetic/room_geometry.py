"""Walls and a floor under the sun, with solids standing in it. `room` and `objects-room` are pictures of them."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from probvc.data.synthetic.solids import Array, Capsule, Cube, Cylinder, Solid, unit

FLOOR, WALL, SKY, FIRST_SOLID = range(4)
SKY_COLOUR = np.array([0.6, 0.86, 0.98], np.float32)
_SUN = unit(np.array([[0.55], [0.8], [0.5]], np.float32))
_HALF_ROOM, _WALL_HEIGHT = 4.0, 1.75


def solid(shape: int, scale: float) -> Solid:
    """A cube, a cylinder, a sphere or a capsule."""
    return (
        Cube(0.85 * scale),
        Cylinder(0.45 * scale, scale),
        Capsule(0.5 * scale, scale),
        Capsule(0.4 * scale, 1.45 * scale),
    )[shape]


@functools.cache
def camera(azimuth: float, side: int, distance: float = 3.2, height: float = 1.15) -> tuple[Array, Array]:
    """The eye, which circles the room's middle, and its side x side rays in reading order."""
    eye = np.array([distance * math.sin(azimuth), height, distance * math.cos(azimuth)], np.float32)
    ahead = unit(np.array([0, 0.6, 0], np.float32) - eye)
    right = unit(np.cross(ahead, np.array([0, 1, 0], np.float32)))
    steps = 0.48 * ((2 * np.arange(side, dtype=np.float32) + 1) / side - 1)
    across, down = (grid.ravel() for grid in np.meshgrid(steps, steps))
    return eye[:, None], unit(ahead[:, None] + np.outer(right, across) + np.outer(np.cross(ahead, right), down))


def cast(eye: Array, rays: Array, solids: Sequence[tuple[Solid, complex]]) -> tuple[NDArray[np.intp], Array]:
    """The surface that each ray meets, and the light on it. Each solid stands at its own x + iz."""
    placed = [(each, np.array([[at.real], [0], [at.imag]], np.float32)) for each, at in solids]
    to_floor = np.where(rays[1] < 0, eye[1] / np.abs(rays[1]), np.inf)
    to_side, to_back = (_HALF_ROOM - np.sign(rays[::2]) * eye[::2]) / np.abs(rays[::2])
    to_solids = [each.distance(eye - at, rays) for each, at in placed]
    distances = np.stack([to_floor, np.minimum(to_side, to_back), np.full_like(to_floor, np.inf), *to_solids])
    surface, point = distances.argmin(0), eye + distances.min(0) * rays
    surface[(surface == WALL) & (point[1] > _WALL_HEIGHT)] = SKY

    light = np.where(surface == WALL, np.where(to_back < to_side, 0.9, 0.68), 1).astype(np.float32)
    ground = point.compress(surface == FLOOR, 1)  # indexing would give columns, which are five times slower here
    shaded = np.any([np.isfinite(each.distance(ground - at, _SUN)) for each, at in placed], 0)
    light[surface == FLOOR] = np.where(shaded, 0.6, 0.95)
    for number, (each, at) in enumerate(placed, FIRST_SOLID):
        facing = (each.normal(point[:, surface == number] - at) * _SUN).sum(0)
        light[surface == number] = 0.5 + 0.5 * facing.clip(min=0)
    return surface, light
