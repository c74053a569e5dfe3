"""What an image says about each latent before any prior is heard."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from torch import Tensor
from torch.utils._pytree import tree_map_only

from probvc.distributions import Estimate
from probvc.nn.rich.tiles import Shape

Nested = TypeVar("Nested")


class NodeEvidence(NamedTuple):
    """What the image says about the nodes of one level."""

    pres_logit: Tensor
    placement: Estimate
    """The node's frame in the image's coordinates, then its depth; or, for a cell of tiles, its pose."""
    what: Estimate | None = None
    """None until the encoder has glimpsed the node."""
    log_extent: Estimate | None = None
    """An inner node's half width and half height, in the image's units."""
    addr_logits: Tensor | None = None
    turn_scores: Tensor | None = None
    """How well a leaf fits at each further turn."""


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

    @property
    def shape(self) -> Shape | None:
        """Of the image that tiles cover."""
        return None if self.contrast is None else (self.contrast.shape[-2], self.contrast.shape[-1])


def map_tensors(function: Callable[[Tensor], Tensor], nested: Nested) -> Nested:
    """Apply `function` to every tensor in some nested tuples and lists."""
    return tree_map_only(Tensor, function, nested)
