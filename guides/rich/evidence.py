"""What an image says about each latent before any prior is heard."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import torch
from torch import Tensor

from probvc.distributions import Estimate
from probvc.models.rich import ChildPrior, Level, RICHModel
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.tiles import Shape

Nested = TypeVar("Nested")


class NodeEvidence(NamedTuple):
    """What the image says about the nodes of one level, in its plate shape. The guide weighs it against the priors."""

    pres_logit: Tensor
    """Added to the prior's log odds, as `addr_logits` are to a leaf's."""
    placement: Estimate
    """The node's frame in the image's coordinates, then its depth; or, for a cell of tiles, its pose."""
    what: Estimate | None = None
    """None until the encoder has glimpsed the node."""
    log_extent: Estimate | None = None
    """An inner node's half width and half height, in the image's units."""
    addr_logits: Tensor | None = None
    turn_scores: Tensor | None = None
    """How well a leaf fits at each further turn."""
    color: Tensor | None = None
    """The colour by which a leaf was found, which tells its pixels from those of a neighbour in its glimpse."""


class BackgroundEvidence(NamedTuple):
    """What a robust fit says about a tiled model's background."""

    addr_logits: Tensor
    switch_logits: Tensor
    what: Tensor
    what_scale: Tensor
    contrast: Tensor


class Evidence(NamedTuple):
    """What a batch of images says, in the shapes of the model's plates."""

    scene_what: Estimate
    levels: list[NodeEvidence]
    background_what: Estimate | None = None
    crowded: Tensor | None = None
    """[images, levels]: whether some parent had a further child than its slots could hold."""
    contrast: Tensor | None = None
    """[images, 3, H, W]: what a tiled model's nodes must explain, and glimpses are cut from."""
    background: BackgroundEvidence | None = None
    pixels: Tensor | None = None
    """[images, 3, H, W]: what `RICHGuide.posterior` is shown. The guide fills it in."""

    @property
    def shape(self) -> Shape | None:
        """Of the image that tiles cover."""
        return None if self.contrast is None else (self.contrast.shape[-2], self.contrast.shape[-1])


class Encoder(Protocol):
    """The deterministic half of `RICHGuide`, as a torch module. The guide calls the last two at each level."""

    def __call__(self, x: Tensor, visible: Tensor | None, model: RICHModel) -> Evidence:
        """Read images [n, 3, H, W] at the model's scale, of which the pixels `visible` [n, 1, H, W] count."""

    def locate(self, level: Level, prior: ChildPrior, seen: NodeEvidence, parent: Tensor) -> Estimate:
        """The evidence for the poses of a level's nodes, given the sampled frames [..., 4] of their parents."""

    def glimpse(self, model: RICHModel, evidence: Evidence, seen: NodeEvidence, placed: Nodes) -> NodeEvidence:
        """`seen`, with the evidence for the appearance of nodes that have now been `placed`."""


def map_nested(function: Callable[[Any], Any], nested: Nested, kind: type = Tensor) -> Nested:
    """Apply `function` to each thing of this `kind` in some nested lists and named tuples."""
    if isinstance(nested, kind):
        return function(nested)
    if not isinstance(nested, list | tuple):
        return nested
    mapped = [map_nested(function, each, kind) for each in nested]
    return cast(Nested, mapped if isinstance(nested, list) else type(nested)(*mapped))


def take(nested: Nested, index: Tensor) -> Nested:
    """`field[row, index[row]]` for each row of every tensor."""
    rows = torch.arange(len(index), device=index.device).view(-1, *[1] * (index.dim() - 1))
    return map_nested(lambda field: field[rows, index], nested)
