"""Whether a generated object is one of the types in the data."""

import itertools
from collections.abc import Hashable, Sequence

Layout = Sequence[tuple[Hashable, complex]]
"""Each part's shape, and its centre as x + iy."""


def same_type(parts: Layout, design: Layout, tolerance: float = 0.25) -> bool:
    """Whether `parts` has the shapes of `design`, with the distance between each two within `tolerance` of its own.

    >>> same_type([("disc", 0), ("box", 11j)], [("box", 5), ("disc", 15)])
    True
    """
    pairs = list(itertools.combinations(range(len(design)), 2))
    return any(
        [shape for shape, _ in order] == [shape for shape, _ in design]
        and all(
            abs(abs(order[i][1] - order[j][1]) / abs(design[i][1] - design[j][1]) - 1) <= tolerance for i, j in pairs
        )
        for order in itertools.permutations(parts)
    )
