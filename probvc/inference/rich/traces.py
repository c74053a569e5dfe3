"""Get the likeliest tree out of a RICH guide."""

from functools import partial
from typing import Any

import torch
from pyro.poutine.trace_struct import Trace
from torch import Tensor

from probvc.errors import InputError
from probvc.guides.rich import TreeGuide
from probvc.guides.rich.evidence import Evidence
from probvc.inference.rich.ascent import ascend
from probvc.models.program import overridden
from probvc.nn.rich.nodes import Nodes


def trace_evidence(guide: TreeGuide, evidence: Evidence, x: Tensor, threshold: float = 0.5) -> Trace:
    """`trace_likeliest`, for images `x` that `guide.read` has already read."""
    return ascend(guide.model, partial(guide.sample_tree, evidence), x, threshold=threshold)


@torch.no_grad()
def trace_ascended(guide: TreeGuide, x: Tensor, threshold: float = 0.5) -> Trace:
    """`trace_likeliest`, but the images are read only once, unless a subclass has a `forward` of its own."""
    if overridden(guide, "forward"):
        return ascend(guide.model, partial(guide.forward, x), x, threshold=threshold)
    return trace_evidence(guide, guide.read(x), x, threshold)


def tree_of(trace: Trace) -> dict[str, Nodes]:
    """What a RICH guide returned, whatever handlers it was wrapped in."""
    tree = trace.nodes["_RETURN"]["value"]
    if not isinstance(tree, dict) or not isinstance(tree.get("part"), Nodes):
        raise InputError("a parse needs the guide of a RICH run, and this one returns no tree of objects and parts")
    return tree


def chances_of(trace: Trace) -> dict[str, Tensor]:
    """The probability of each level's presences."""
    sites: Any = trace.nodes
    return {name: sites[f"{name}_pres"]["fn"].probs for name in tree_of(trace)}
