"""A batch of scene graphs, and ways to walk them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import torch
from torch import Tensor

from probvc.nn.rich.nodes import Nodes


@dataclass(frozen=True)
class Scene:
    """A batch of scene graphs: the nodes of each level, by its name, and their rendering [..., n, 3, H, W]."""

    nodes: dict[str, Nodes]
    image: Tensor
    background: Tensor | None = None


def walk(tree: dict[str, Nodes]) -> Iterator[tuple[str, Nodes, Tensor]]:
    """Each level's name and nodes, from the top, and whether each node and all its ancestors are present."""
    return zip(tree, tree.values(), accumulate((nodes.pres for nodes in tree.values()), torch.mul), strict=True)


def objects_and_parts(tree: dict[str, Nodes]) -> tuple[Nodes, Nodes]:
    """A tree of any depth as two levels. Groups are dissolved, and a part with no object stands in for one."""
    *above, parts = tree.values()
    if not above:
        parts = _remap(parts, lambda field, events: field.unsqueeze(-1 - events))
        return parts, replace(parts, pres=torch.ones_like(parts.pres))
    objects = replace(above[-1], pres=math.prod((level.pres for level in above[:-1]), start=above[-1].pres))
    objects, parts = (_remap(each, lambda field, n: field.flatten(-len(tree) - n, -2 - n)) for each in (objects, parts))
    return objects, parts


def _remap(nodes: Nodes, change: Callable[[Tensor, int], Tensor]) -> Nodes:
    """Change each field, given how many of its dimensions follow the plates'."""
    fields = {name: field for name, field in vars(nodes).items() if field is not None}
    return Nodes(**{name: change(field, int(name not in ("pres", "depth"))) for name, field in fields.items()})
