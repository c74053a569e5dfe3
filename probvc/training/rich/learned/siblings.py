"""Learn, from how a tiled model's nodes recur together, which kinds are parts of one object."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from probvc.guides.rich.siblings import Siblings, touching

_SURE = 0.8  # well above one half, since a wrong join loses an object
_FEWEST = 5  # touching pairs


def find_siblings(scenes: Iterable[Mapping[str, Any]], kinds: int) -> Siblings | None:
    """Two nodes of one kind in one image are siblings with some probability s, and then they touch.

    Otherwise they touch with a chance c. So a share t = s + (1 - s) c of such pairs touch, and those that do are
    siblings with probability s / t. Unlike nodes are never siblings: two boxers touch as often as any parts do.
    """
    pairs, met, by_size = np.zeros((3, kinds, kinds))
    for scene in scenes:
        kind = np.eye(kinds)[[node["kind"] for node in scene["objects"]]]
        width, height = np.reshape([node["box"][2:] for node in scene["objects"]], (-1, 2)).T
        reach = np.pi / 4 * np.add.outer(width, width) * np.add.outer(height, height)
        once, ends = np.tri(len(kind), k=-1), kind[touching(scene["objects"])]
        pairs += kind.T @ once @ kind
        by_size += kind.T @ (once * (reach / (scene["width"] * scene["height"])).clip(max=1)) @ kind
        met += ends[:, 0].T @ ends[:, 1]
    crowding = max(1, met.sum() / (by_size.sum() + 1e-9))  # all kinds may gather, as the cells of a colony do
    touch, chance = (np.diag(each / pairs.clip(min=1)) for each in (met, crowding * by_size))
    sure = (chance < 1) & (touch - chance > _SURE * touch * (1 - chance))
    found = np.flatnonzero(sure & (np.diag(met) >= _FEWEST))
    return Siblings(tuple(found.tolist())) if len(found) else None
