"""Which nodes are parts of one object, in a tiled run of format 2. No other run has any."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from probvc.neighbours import point_tree

Records = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Siblings:
    """The kinds whose nodes touch each other far more often than chance would have them, as a cell's lobes do."""

    kinds: tuple[int, ...]

    def families(self, nodes: Records) -> list[list[int]]:
        """The numbers of each object's parts. A doubtful node stays alone, so that a threshold splits no object."""
        sets = DisjointSet(range(len(nodes)))
        for kind in self.kinds:
            alike = [at for at, node in enumerate(nodes) if node["kind"] == kind and node["probability"] >= 0.5]
            for a, b in touching([nodes[at] for at in alike]):
                sets.merge(alike[a], alike[b])
        return sorted(map(sorted, sets.subsets()))


def touching(nodes: Records) -> NDArray[np.intp]:
    """The pairs [pairs, 2] whose boxes' ellipses meet."""
    corner, sides = np.reshape([node["box"] for node in nodes], (-1, 2, 2)).swapaxes(0, 1)
    centre = corner + sides / 2
    pairs = point_tree(centre).query_pairs(sides.max(initial=0), output_type="ndarray")
    apart = np.diff(centre[pairs], axis=1)[:, 0] / (sides[pairs].mean(1) + 1e-9)
    return pairs[np.linalg.norm(apart, axis=1) < 1]
