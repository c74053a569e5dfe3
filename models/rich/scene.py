"""A batch of scene graphs, and ways to walk them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from probvc.nn.rich.frames import color_at
from probvc.nn.rich.nodes import Nodes, alive
from probvc.nn.rich.templates import mean_color


class _Drawn:
    """A field that holds a picture, or what draws it when it is first read. Most traces never read it."""

    def __set__(self, scene: "Scene", image: Tensor | Callable[[], Tensor]) -> None:
        vars(scene)["image"] = torch.set_grad_enabled(torch.is_grad_enabled())(image) if callable(image) else image

    def __get__(self, scene: "Scene | None", owner: type) -> Tensor:
        if scene is None:  # a dataclass asks its class for a default
            raise AttributeError("image")
        if callable(image := vars(scene)["image"]):
            image = vars(scene)["image"] = image()
        return image


@dataclass(frozen=True)
class Scene:
    """A batch of scene graphs: the nodes of each level, by its name, and their rendering [..., n, 3, H, W]."""

    nodes: dict[str, Nodes]
    image: _Drawn = _Drawn()
    background: Tensor | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"image": self.image}

    def contrast(self, parts: Nodes) -> Tensor:
        """The mean colours [n, objects, parts, 3] of this scene's `flat_parts`, less the background's behind each."""
        color, points = mean_color(parts.what), parts.frame[..., :2].flatten(1, 2)
        return color if self.background is None else color - color_at(self.background, points).view_as(color)


def walk(tree: dict[str, Nodes]) -> Iterator[tuple[str, Nodes, Tensor]]:
    """Each level's name and nodes, from the top, and whether each node and all its ancestors are present."""
    return zip(tree, tree.values(), alive(nodes.pres for nodes in tree.values()), strict=True)


def objects_and_parts(tree: dict[str, Nodes]) -> tuple[Nodes, Nodes]:
    """A tree of any depth as two levels. Groups are dissolved, and a part with no object stands in for one."""
    *above, parts = tree.values()
    if not above:
        parts = _remap(parts, lambda field, events: field.unsqueeze(-1 - events))
        return parts, replace(parts, pres=torch.ones_like(parts.pres))
    objects = replace(above[-1], pres=alive(level.pres for level in above)[-1])
    objects, parts = (_remap(each, lambda field, n: field.flatten(-len(tree) - n, -2 - n)) for each in (objects, parts))
    return objects, parts


def flat_parts(tree: dict[str, Nodes]) -> Nodes:
    """The parts [n, objects, parts] of `objects_and_parts`, each present only if all above it are."""
    objects, parts = objects_and_parts(tree)
    return replace(parts, pres=alive([objects.pres, parts.pres])[-1])


def in_a_row(tree: dict[str, Nodes], level: str) -> Nodes:
    """One level of a tiled model as [..., n, nodes], each present only if any parent is."""
    if len(tree) == 1:
        return tree[level]
    nodes = tree[level] if level == "object" else replace(tree[level], pres=tree["object"].pres * tree[level].pres)
    return _remap(nodes, lambda field, events: field.flatten(-2 - events, -1 - events))


def _remap(nodes: Nodes, change: Callable[[Tensor, int], Tensor]) -> Nodes:
    """Change each field, given how many of its dimensions follow the plates'."""
    fields = {name: field for name, field in vars(nodes).items() if field is not None}
    return Nodes(**{name: change(field, int(name not in ("pres", "depth"))) for name, field in fields.items()})
