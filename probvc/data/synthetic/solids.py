"""Ray casting for four convex solids that stand on the floor at the origin, with y up."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Span = tuple[Array, Array]
"""The distances at which rays enter and leave a region; a ray that misses it leaves before it enters."""


class Solid(ABC):
    """Points and directions are [3, rays], or [3, 1] for one that all rays share."""

    @abstractmethod
    def distance(self, origin: Array, direction: Array) -> Array:
        """How far each ray travels before it hits the solid; infinite if it never does."""

    @abstractmethod
    def normal(self, point: Array) -> Array:
        """The outward unit normal at points of the surface."""


@dataclass(frozen=True)
class Cube(Solid):
    side: float

    def distance(self, origin: Array, direction: Array) -> Array:
        limits = (-self.side / 2, self.side / 2), (0, self.side), (-self.side / 2, self.side / 2)
        return _entry(*(_slab(origin[axis], direction[axis], *limits[axis]) for axis in range(3)))

    def normal(self, point: Array) -> Array:
        offset = point - _at_height(self.side / 2)
        return unit(offset * (np.abs(offset) == np.abs(offset).max(0)))


@dataclass(frozen=True)
class Cylinder(Solid):
    radius: float
    height: float

    def distance(self, origin: Array, direction: Array) -> Array:
        return _entry(_ball(origin[::2], direction[::2], self.radius), _slab(origin[1], direction[1], 0, self.height))

    def normal(self, point: Array) -> Array:
        return unit(np.where(point[1] > self.height - 1e-4, _at_height(1), point - point[1] * _at_height(1)))


@dataclass(frozen=True)
class Capsule(Solid):
    """Two balls, and the tube between them. With `height` twice `radius` it is a sphere."""

    radius: float
    height: float

    def distance(self, origin: Array, direction: Array) -> Array:
        ends = self.radius, self.height - self.radius
        balls = (_entry(_ball(origin - _at_height(end), direction, self.radius)) for end in ends)
        tube = _entry(_ball(origin[::2], direction[::2], self.radius), _slab(origin[1], direction[1], *ends))
        return np.min([*balls, tube], 0)

    def normal(self, point: Array) -> Array:
        return unit(point - point[1].clip(self.radius, self.height - self.radius) * _at_height(1))


def unit(vectors: Array) -> Array:
    return vectors / np.sqrt(np.square(vectors).sum(0))


def _at_height(height: float) -> Array:
    return np.array([[0], [height], [0]], np.float32)


def _slab(origin: Array, direction: Array, low: float, high: float) -> Span:
    """Where one coordinate lies between `low` and `high`."""
    direction = np.where(direction == 0, np.float32(1e-9), direction)
    first, second = (low - origin) / direction, (high - origin) / direction
    return np.minimum(first, second), np.maximum(first, second)


def _ball(origin: Array, direction: Array, radius: float) -> Span:
    """Where |origin + t direction| <= radius. Given two coordinates in place of three, that is an endless tube."""
    speed = np.square(direction).sum(0)
    closest = -(origin * direction).sum(0) / speed
    gap = (radius**2 - np.square(origin + closest * direction).sum(0)) / speed
    half = np.sign(gap) * np.sqrt(np.abs(gap))
    return closest - half, closest + half


def _entry(*spans: Span) -> Array:
    """Where rays enter the intersection of convex regions."""
    enter, leave = np.max([span[0] for span in spans], 0), np.min([span[1] for span in spans], 0)
    return np.where((enter <= leave) & (leave > 0), enter, np.float32(np.inf))
