"""A tree of objects and parts in a source image's pixels: as masks, and as the records of `scenes.jsonl`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch
from numpy.typing import NDArray
from pyro.poutine.trace_struct import Trace
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import pad

from probvc.data.source import letterbox_margins
from probvc.inference.rich.counts import count
from probvc.inference.rich.traces import tree_of
from probvc.models.rich import RICHModel
from probvc.models.rich.scene import flat_parts, objects_and_parts, walk
from probvc.nn.rich.frames import wrap
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.render import owners
from probvc.nn.rich.templates import SPREAD, mean_color

DIAMETER = 2 * math.sqrt(2) * SPREAD
"""A part's `size` over its frame's: the diameter of a disc whose foreground is spread as widely as the part's."""


@dataclass(frozen=True)
class Pixels:
    """Converts the model's coordinates, in which the padded image is [-1, 1]², to a source image's pixels."""

    height: int
    width: int

    @property
    def unit(self) -> float:
        return max(self.height, self.width) / 2

    def point(self, position: Tensor) -> Tensor:
        return (position + 1) * self.unit - position.new_tensor(letterbox_margins(self.height, self.width))


def masks_of(model: RICHModel, tree: dict[str, Nodes]) -> tuple[Tensor, ...]:
    """The objects' labels, then the parts'."""
    objects, parts = objects_and_parts(tree)[0], flat_parts(tree)
    owner = owners(list(tree.values()), model.memory, model.config.image_size)
    numbers = objects.pres.cumsum(1).expand_as(parts.pres).flatten(1), parts.pres.flatten(1).cumsum(1)
    return tuple(pad(each.long(), (1, 0)).gather(1, owner.flatten(1) + 1).view_as(owner) for each in numbers)


def records(trace: Trace, sources: Sequence[Pixels]) -> list[dict[str, Any]]:
    """Describe the trees in a guide's trace."""
    sites: Any = trace.nodes
    tree = tree_of(trace)
    return tree_records(tree, {name: sites[f"{name}_pres"]["fn"].probs for name in tree}, sources)


def tree_records(tree: dict[str, Nodes], probs: dict[str, Tensor], sources: Sequence[Pixels]) -> list[dict[str, Any]]:
    """Describe trees whose nodes are present with these `probs`. A level's nodes come in the order of their cells."""
    scenes: list[dict[str, Any]] = [{"width": each.width, "height": each.height, "objects": []} for each in sources]
    parents: dict[tuple[int, ...], dict[str, Any]] = {}
    for depth, (name, nodes, alive) in enumerate(walk(tree), start=1):
        places = [tuple(place[: depth + 1]) for place in alive.nonzero().tolist()]
        found = _describe(nodes, probs[name], alive > 0, [sources[place[0]] for place in places])
        for place, node in zip(places, found, strict=True):
            scene, parent = scenes[place[0]], parents.get(place[:-1])
            if name == "group":
                parents[place] = {"group": len(scene.setdefault("groups", []))}
                scene["groups"].append(node)
            elif name == "object":
                parents[place] = node | (parent or {}) | {"parts": []}
                scene["objects"].append(parents[place])
            elif parent is not None:
                parent["parts"].append(node)
            else:  # a model without objects lists each part as one
                place_alone = {key: value for key, value in node.items() if key not in ("template", "color")}
                scene["objects"].append(place_alone | {"parts": [node]})
    for scene in scenes:
        for each in scene["objects"]:  # its kind is the template of its largest part
            each["kind"] = max(each["parts"], key=itemgetter("size"), default={"template": 0})["template"]
        scene["count"] = count(scene["objects"])
    return scenes


def add_boxes(objects: list[dict[str, Any]], labels: NDArray[Any]) -> None:
    """Give each of an image's objects the `box` of as much of it as shows in `labels` [height, width]."""
    for each, span in zip(objects, ndimage.find_objects(labels, len(objects)), strict=True):
        if span is None:
            each["box"] = [each["x"], each["y"], 0, 0]
        else:
            each["box"] = [span[1].start, span[0].start, span[1].stop - span[1].start, span[0].stop - span[0].start]


def _describe(nodes: Nodes, probability: Tensor, alive: Tensor, sources: list[Pixels]) -> Iterator[dict[str, Any]]:
    """The nodes that are `alive`, each in the pixels of its own source."""
    frame = nodes.frame[alive].cpu()
    extent = frame[:, 2].exp() * (DIAMETER if nodes.box is None else 2 * nodes.box[alive].amax(-1).cpu())
    numbers = torch.stack([extent, wrap(frame[:, 3]), nodes.depth[alive].cpu(), probability[alive].cpu()], 1).tolist()
    looks: list[dict[str, Any]] = [{}] * len(frame)
    if nodes.addr is not None:
        pairs = zip(nodes.addr[alive].argmax(-1).tolist(), mean_color(nodes.what[alive]).tolist(), strict=True)
        looks = [{"template": template, "color": [round(each, 3) for each in color]} for template, color in pairs]
    for position, (size, angle, depth, chance), look, pixels in zip(frame[:, :2], numbers, looks, sources, strict=True):
        x, y = pixels.point(position).tolist()
        place = {"x": round(x, 2), "y": round(y, 2), "size": round(size * pixels.unit, 2), "angle": round(angle, 3)}
        yield place | {"depth": round(depth, 3), "probability": round(chance, 4)} | look
