"""The RICH paper's 2D scenes (section 4.1), rebuilt from its description."""

import math

import numpy as np
from numpy.typing import NDArray

from probvc.data.synthetic.sprites import PATCH, Part, SpriteScenes

_AXIS = np.arange(PATCH, dtype=np.float32) + 0.5
_SIDES = {"triangle": 3, "square": 4}

# `size` is a circle's diameter or a polygon's side. Later parts are drawn over earlier ones.
TYPES: tuple[tuple[Part, ...], ...] = (
    (Part("circle", 0, 26),),
    (Part("triangle", 0, 26),),
    (Part("square", 0, 24),),
    (Part("circle", -10, 22), Part("triangle", 7, 23, math.pi)),
    (Part("square", -10, 20), Part("square", 10, 18, math.pi / 4)),
    (Part("square", -9, 22), Part("circle", 9, 17)),
    (Part("circle", 6j, 24), Part("circle", -12 - 8j, 17), Part("circle", 12 - 8j, 17)),
    (Part("triangle", -14, 19), Part("square", 0, 18), Part("triangle", 14, 19, math.pi)),
    (Part("square", -8j, 20), Part("circle", -10 + 9j, 17), Part("circle", 10 + 9j, 17)),
    (Part("triangle", -8j, 22, math.pi / 2), Part("square", -9 + 7j, 18), Part("circle", 9 + 7j, 18)),
)


class Shapes2D(SpriteScenes):
    """Ten types of object, made of circles, triangles and squares, at any rotation."""

    types = TYPES
    max_angle = math.pi
    jitter = 0.6

    def coverage(self, part: Part, split: str, rng: np.random.Generator) -> NDArray[np.float32]:
        x, y = _AXIS - part.centre.real, _AXIS[:, None] - part.centre.imag
        if part.shape == "circle":
            outside = np.sqrt(x**2 + y**2) - part.size / 2
        else:
            sides = _SIDES[part.shape]
            normals = [part.angle + 2 * math.pi * side / sides for side in range(sides)]
            outside = np.maximum.reduce([x * math.cos(normal) + y * math.sin(normal) for normal in normals])
            outside -= part.size / 2 / math.tan(math.pi / sides)
        return np.asarray((0.5 - outside).clip(0, 1), np.float32)
