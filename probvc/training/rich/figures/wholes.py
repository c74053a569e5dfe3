"""Whether the things in some views gather into larger objects, as leaves do into plants, and how large those are."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from probvc.config import RICHConfig
from probvc.config.rich import MOST_PARTS
from probvc.nn.rich.figures import FigureNet
from probvc.nn.rich.tiles import OBJECT_WIDTH
from probvc.training.rich.figures.proposals import iou, proposals
from probvc.training.rich.figures.views import View

_GAP = 0.2 * OBJECT_WIDTH  # things are in one cluster if their boxes meet once they are so much wider each way
_FEWEST, _MOST_OF_A_VIEW = 4, 0.9  # a whole has so many things, and fits in this share of a view's side
_GATHERED = 0.6  # the share of the things that must lie in wholes


def with_tree(config: RICHConfig, net: FigureNet, views: Sequence[View]) -> RICHConfig:
    """`config`, with whatever it leaves open about its two levels estimated."""
    if config.things in (None, "objects"):
        return config
    count, width, side = np.vstack([np.zeros((0, 3)), *(_clusters(net, view) for view in views)]).T
    is_whole = (count >= _FEWEST) & (width < _MOST_OF_A_VIEW * side)
    if config.things == "either" and not count[is_whole].sum() > _GATHERED * count.sum():
        return replace(config, things="objects")
    if not is_whole.any():
        return replace(config, things="parts")
    size = round(float(np.clip(OBJECT_WIDTH / np.median(width[is_whole]), 0.1, 1)), 3)
    most = min(MOST_PARTS, math.ceil(1.5 * count[is_whole].max()))
    return replace(config, things="parts", part_size=config.part_size or size, most_parts=config.most_parts or most)


def _clusters(net: FigureNet, view: View) -> np.ndarray:
    """For each, its number of things, its width, and the view's side."""
    found = proposals(net.read(view.x))
    boxes = found.boxes[found.sureness > 0.3]
    wider = boxes + _GAP * np.array([-1, -1, 1, 1])
    count, cluster = connected_components(iou(wider[:, None], wider) > 0, directed=False)
    own = [boxes[cluster == number] for number in range(count)]
    widths = [np.sqrt((each[:, 2:].max(0) - each[:, :2].min(0)).prod()) for each in own]
    return np.column_stack([[*map(len, own)], widths, np.full(count, math.sqrt(view.marked.size))])
