"""The likeliest tree of an image, as latents, as a picture, and as the records of `scenes.jsonl`."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from pyro import poutine
from pyro.distributions import Delta
from pyro.poutine.messenger import Messenger
from pyro.poutine.trace_struct import Trace
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.nn.functional import pad

from probvc.data.source import letterbox_margins
from probvc.errors import InputError
from probvc.guides.rich.evidence import Evidence
from probvc.inference.display import Parse, Parses
from probvc.inference.kinds import TreeGuide, is_tiled, need_trees
from probvc.inference.rich.outlines import Outlines
from probvc.models import RICHModel
from probvc.models.images import Images, as_images
from probvc.models.rich import Scene, objects_and_parts, walk
from probvc.nn.frames import wrap
from probvc.nn.render import Nodes, owners
from probvc.nn.templates import SPREAD, mean_color

DIAMETER = 2 * math.sqrt(2) * SPREAD
"""A part's `size` over its frame's: the diameter of a disc whose ink is spread as widely as the part's."""


class _Modes(Messenger):
    """Give each latent the mode of its distribution instead of a sample."""

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and not site_is_subsample(msg):
            mode = msg["fn"].mean if isinstance(msg["fn"], Delta) else msg["fn"].mode
            msg["value"] = mode.nan_to_num()  # a Bernoulli at exactly one half has NaN


class Masks(NamedTuple):
    """[images, H, W] each: 0 for the background, and 1, 2, ... for an image's nodes as `parse` lists them."""

    objects: Tensor
    parts: Tensor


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


@torch.no_grad()
def trace_likeliest(guide: Callable[..., Any], x: Images, **options: Any) -> Trace:
    """Run the guide, taking the mode of each latent given those before it."""
    return poutine.trace(_Modes()(guide)).get_trace(as_images(x, guide, options.get("pixel_mask")), **options)


@torch.no_grad()
def trace_evidence(guide: TreeGuide, evidence: Evidence) -> Trace:
    """`trace_likeliest`, for images that `guide.read` has already read."""
    return poutine.trace(_Modes()(guide.sample_tree)).get_trace(evidence)


def tree_of(trace: Trace) -> dict[str, Nodes]:
    """What a RICH guide returned, whatever handlers it was wrapped in."""
    tree = trace.nodes["_RETURN"]["value"]
    if not isinstance(tree, dict) or not isinstance(tree.get("part"), Nodes):
        raise InputError("a parse needs the guide of a RICH run, and this one returns no tree of objects and parts")
    return tree


def likeliest(guide: Callable[..., Any], x: Images, *, pixel_mask: Tensor | None = None) -> dict[str, Tensor]:
    """The likeliest value of each latent site, in its plate shape, ready for `poutine.condition`."""
    trace = trace_likeliest(guide, x, **({} if pixel_mask is None else {"pixel_mask": pixel_mask}))
    return latents(trace)


def latents(trace: Trace) -> dict[str, Any]:
    sites = trace.iter_stochastic_nodes()
    return {name: site["value"] for name, site in sites if name != "image" and not site_is_subsample(site)}


@torch.no_grad()
def reconstruct(
    model: Callable[..., Any], guide: Callable[..., Any], x: Images, *, pixel_mask: Tensor | None = None
) -> Tensor:
    """The images that the likeliest latents render to. With `pixel_mask`, hidden pixels are filled in."""
    found = likeliest(guide, x, pixel_mask=pixel_mask)
    return rendering(poutine.condition(model, found), len(x), **({"shape": x.shape[2:]} if is_tiled(guide) else {}))


def rendering(model: Callable[..., Any], count: int, **options: Any) -> Tensor:
    """Run any model without data, and return its images [count, 3, H, W] without their pixel noise."""
    sites: Any = poutine.trace(model).get_trace(batch_size=count, **options).nodes
    returned = sites["_RETURN"]["value"]  # VCT returns its images, since it may observe codes or a list of pixels
    if isinstance(returned, Scene):
        return returned.image.flatten(0, -4).clamp(0, 1)
    mean: Tensor = returned if "concepts" in sites else sites["image"]["fn"].mean
    return mean.flatten(0, -4).clamp(0, 1)


def parse(guide: Callable[..., Any], x: Images) -> list[dict[str, Any]]:
    """RICH's likeliest parse of each image, as in a line of `scenes.jsonl`, in the pixels of `x`.

    A notebook shows the list, or any one of its parses, as a picture.
    """
    x = as_images(x, guide)
    trace = trace_likeliest(guide, x)
    if is_tiled(guide):
        return Parses(map(Parse, outlines_of(guide, trace, x).records(presence_of(trace), x), x))
    return Parses(map(Parse, records(trace, [Pixels(*x.shape[-2:])] * len(x)), x))


def outlines_of(guide: Any, trace: Trace, x: Images) -> Outlines:
    """The objects in a trace of a tiled model's guide on the images `x`."""
    return Outlines(guide.model, tree_of(trace)["part"], (x.shape[2], x.shape[3]))


def presence_of(trace: Trace) -> Tensor:
    sites: Any = trace.nodes
    return sites["part_pres"]["fn"].probs


def masks(guide: TreeGuide, x: Images) -> Masks:
    """Which object, and which part, shows in each pixel of the likeliest parse."""
    need_trees(guide, "masks")
    trace = trace_likeliest(guide, x)
    if is_tiled(guide):
        return Masks(*[outlines_of(guide, trace, x).labels()] * 2)
    return masks_of(guide.model, tree_of(trace))


def masks_of(model: RICHModel, tree: dict[str, Nodes]) -> Masks:
    objects, parts = objects_and_parts(tree)
    owner = owners(list(tree.values()), model.memory, model.config.image_size)
    numbers = objects.pres.cumsum(1).expand_as(parts.pres).flatten(1), (objects.pres * parts.pres).flatten(1).cumsum(1)
    return Masks(*(pad(each.long(), (1, 0)).gather(1, owner.flatten(1) + 1).view_as(owner) for each in numbers))


def records(trace: Trace, sources: Sequence[Pixels]) -> list[dict[str, Any]]:
    """Describe the trees in a guide's trace. The nodes of each level come in the order of their cells."""
    sites: Any = trace.nodes
    tree = tree_of(trace)
    scenes: list[dict[str, Any]] = [{"width": each.width, "height": each.height, "objects": []} for each in sources]
    parents: dict[tuple[int, ...], dict[str, Any]] = {}
    for depth, (name, nodes, alive) in enumerate(walk(tree), start=1):
        places = [tuple(place[: depth + 1]) for place in alive.nonzero().tolist()]
        found = _describe(nodes, sites[f"{name}_pres"]["fn"].probs, alive > 0, [sources[place[0]] for place in places])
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
    return scenes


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
