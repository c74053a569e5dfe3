"""The objects of a label image as polygons. They follow the pixels' edges, so filling one gives its mask back."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.ndimage import find_objects


def polygons_in(labels: NDArray[Any], count: int) -> Iterator[shapely.Geometry]:
    """A polygon, or a multipolygon, for each of the objects 1 to `count`. It is empty if no pixel of it shows."""
    for number, box in enumerate(find_objects(labels, count)[:count], start=1):
        if box is None:
            yield shapely.Polygon()
            continue
        rows, edges = np.nonzero(np.diff(labels[box] == number, prepend=False, append=False))
        top, edges = rows[::2] + box[0].start, edges + box[1].start
        runs = shapely.box(edges[::2], top, edges[1::2], top + 1)
        yield shapely.orient_polygons(shapely.simplify(shapely.union_all(runs), 0))


def rings_of(polygon: shapely.Geometry) -> list[NDArray[np.int64]]:
    """The corners [corners, 2] of its outer edges and of its holes, as x and y. The first is not repeated."""
    rings = shapely.get_rings(shapely.get_parts(polygon))
    return [shapely.get_coordinates(ring)[:-1].astype(np.int64) for ring in rings]
