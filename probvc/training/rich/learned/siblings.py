"""Learn, from how a tiled model's nodes recur together, which kinds are parts of one object."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from probvc.guides.rich.siblings import Siblings, touching

_SURE = 0.8  # above one half, since things also gather without being one, as nuclei do in a colony
_FEWEST = 5  # touching pairs


def find_siblings(scenes: Iterable[Mapping[str, Any]], kinds: int) -> Siblings | None:
    """Two nodes of an image are siblings with a probability s that depends on their kinds, and then they touch.

    Otherwise they lie anywhere, and touch with the chance c that their sizes give. So a share t = s + (1 - s) c of
    such pairs touch, and those that do are siblings with probability s / t.
    """
    pairs, met, by_chance = np.zeros((3, kinds, kinds))
    for scene in scenes:
        kind = np.eye(kinds)[[node["kind"] for node in scene["objects"]]]
        width, height = np.reshape([node["box"][2:] for node in scene["objects"]], (-1, 2)).T
        reach = np.pi / 4 * np.add.outer(width, width) * np.add.outer(height, height)
        others, ends = 1 - np.eye(len(kind)), kind[touching(scene["objects"])]
        pairs += kind.T @ others @ kind
        by_chance += kind.T @ (others * (reach / (scene["width"] * scene["height"])).clip(max=1)) @ kind
        met += ends[:, 0].T @ ends[:, 1] + ends[:, 1].T @ ends[:, 0]
    enough = met >= _FEWEST * (1 + np.eye(kinds))  # a pair of one kind is counted from both ends
    touch, chance = met / pairs.clip(min=1), by_chance / pairs.clip(min=1)
    found = np.argwhere(np.triu(enough & (touch - chance > _SURE * touch * (1 - chance))))
    return Siblings(tuple((a, b) for a, b in found.tolist())) if len(found) else None
