"""The RICH paper's 3D scenes (section 4.1), rebuilt from its description. Not DeepMind's Shapes3D: see `room`."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probvc.data.source import Objects, Pixels
from probvc.data.synthetic.generated import OBJECT_COUNTS, GeneratedSource, point
from probvc.data.synthetic.mujoco_renderer import Solid, View, render, segment

# Each part's shape, its centre (x, y, height), its radius and half of its height. A unit is about 20 pixels.
TYPES = (
    (("sphere", (0, 0, 0.6), 0.6, 0.6),),
    (("box", (0, 0, 0.48), 0.48, 0.48),),
    (("cylinder", (0, 0, 0.62), 0.46, 0.62),),
    (("box", (0, 0, 0.44), 0.44, 0.44), ("sphere", (0, 0, 1.32), 0.44, 0.44)),
    (("cylinder", (0, 0, 0.45), 0.5, 0.45), ("box", (0, 0, 1.25), 0.35, 0.35)),
    (("sphere", (-0.48, 0, 0.48), 0.48, 0.48), ("cylinder", (0.42, 0, 0.55), 0.42, 0.55)),
    (("box", (-0.42, 0, 0.38), 0.38, 0.38), ("box", (0.42, 0, 0.38), 0.38, 0.38), ("sphere", (0, 0, 1.2), 0.44, 0.44)),
    (("cylinder", (0, 0, 0.4), 0.5, 0.4), ("sphere", (0, 0, 1.2), 0.42, 0.42), ("sphere", (0, 0, 1.98), 0.38, 0.38)),
    (("sphere", (0, -0.78, 0.4), 0.4, 0.4), ("cylinder", (0, 0, 0.6), 0.4, 0.6), ("sphere", (0, 0.78, 0.4), 0.4, 0.4)),
    (
        ("box", (0, -0.42, 0.42), 0.42, 0.42),
        ("cylinder", (0, -0.42, 1.29), 0.38, 0.45),
        ("sphere", (0, 0.44, 0.44), 0.44, 0.44),
    ),
)
VIEWS = [View(azimuth=15 + 108 * step % 360, elevation=18 + 5 * step) for step in range(10)]
_HALF_FLOOR = 1.9  # objects' centres lie within this of the middle, along each axis
_CLEARANCE = 0.3  # the least gap between two objects' footprints


class _Scene(NamedTuple):
    kinds: list[int]
    solids: list[Solid]
    owners: list[int]  # the object of each solid
    view: View


class Shapes3D(GeneratedSource):
    """Ten types of object, made of spheres, boxes and cylinders, seen from ten places."""

    def __init__(self, split: str | None, size: int | None, counts: Sequence[int] = OBJECT_COUNTS) -> None:
        super().__init__(split, size, counts)
        self._shown = functools.lru_cache(64)(self._segment)

    def pixels(self, index: int) -> Pixels:
        scene = self._scene(index)
        return render(scene.solids, scene.view)

    def objects(self, index: int) -> Objects:
        """Every part with a visible pixel counts, at its own centre, and so does its object, at its parts' mean."""
        scene, shown = self._scene(index), set(np.unique(self._shown(index)).tolist())
        centres, objects = [scene.view.project(solid.centre) for solid in scene.solids], []
        for number, kind in enumerate(scene.kinds):
            own = [at for at, owner in enumerate(scene.owners) if owner == number]
            if parts := [{**point(centres[at]), "shape": scene.solids[at].shape} for at in own if at in shown]:
                objects.append({**point(sum(centres[at] for at in own) / len(own)), "type": kind, "parts": parts})
        return objects

    def mask(self, index: int) -> NDArray[np.uint8]:
        owner = np.array([*self._scene(index).owners, -1])[self._shown(index)]
        return np.searchsorted(np.union1d(owner, -1), owner).astype(np.uint8)

    def _segment(self, index: int) -> NDArray[np.int32]:
        scene = self._scene(index)
        return segment(scene.solids, scene.view)

    def _scene(self, index: int) -> _Scene:
        _, rng, count = self.begin(index)
        kinds, scales = rng.integers(len(TYPES), size=count).tolist(), rng.uniform(0.9, 1.1, count)
        owners = [number for number, kind in enumerate(kinds) for _ in TYPES[kind]]
        designs = [part for kind in kinds for part in TYPES[kind]]
        parts = zip(designs, scales[owners], self.colors(len(owners), rng), strict=True)
        solids = [
            Solid(shape, scale * np.array(centre), scale * radius, scale * half, color)
            for (shape, centre, radius, half), scale, color in parts
        ]
        view = VIEWS[rng.integers(len(VIEWS))]
        while True:  # each object stands anywhere in a quadrant of the floor of its own
            quadrants = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])[rng.permutation(4)[:count]]
            places = np.pad(quadrants * rng.uniform(0, _HALF_FLOOR, (count, 2)), ((0, 0), (0, 1)))
            placed = [solid._replace(centre=solid.centre + places[owners[at]]) for at, solid in enumerate(solids)]
            pairs = itertools.combinations(zip(placed, owners, strict=True), 2)
            if all(first == second or _apart(a, b) for (a, first), (b, second) in pairs):
                return _Scene(kinds, placed, owners, view)


def _apart(a: Solid, b: Solid) -> bool:
    return max(abs(a.centre[0] - b.centre[0]), abs(a.centre[1] - b.centre[1])) > a.radius + b.radius + _CLEARANCE
