"""The likeliest tree of an image, as latents, as a picture, and as the records of `scenes.jsonl`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from pyro import poutine
from pyro.poutine.trace_struct import Trace
from torch import Tensor

from probvc.errors import InputError
from probvc.guides.rich.evidence import Evidence
from probvc.inference.kinds import TreeGuide, is_tiled, need_trees
from probvc.inference.latents import _Modes, trace_likeliest
from probvc.inference.rich.display import Parse, Parses
from probvc.inference.rich.matching.trees import Pixels, masks_of, records
from probvc.inference.rich.outlines import Outlines
from probvc.models.images import Images, as_images
from probvc.nn.rich.nodes import Nodes


class Masks(NamedTuple):
    """[images, H, W] each: 0 for the background, and 1, 2, ... for an image's nodes as `parse` lists them."""

    objects: Tensor
    parts: Tensor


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


def parse(guide: Callable[..., Any], x: Images) -> list[dict[str, Any]]:
    """RICH's likeliest parse of each image, as in a line of `scenes.jsonl`, in the pixels of `x`.

    A notebook shows the list, or any one of its parses, as a picture.
    """
    x = as_images(x, guide)
    trace = trace_likeliest(guide, x)
    if is_tiled(guide):
        return Parses(map(Parse, outlines_of(guide, trace, x).records(presence_of(trace), x), x))
    return Parses(map(Parse, records(tree_of(trace), trace, [Pixels(*x.shape[-2:])] * len(x)), x))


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
    return Masks(*masks_of(guide.model, tree_of(trace)))
