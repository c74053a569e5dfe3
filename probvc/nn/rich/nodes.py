"""The nodes of one level of a tree, and which of them are alive."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True)
class Nodes:
    """The nodes of one level. Each field has the level's plate shape, then the dimension noted below."""

    pres: Tensor
    """Whether the edge from the parent is present."""
    frame: Tensor
    """[4]: x, y, log size and angle in the image's coordinates, where the image is the square [-1, 1]².

    In a tiled model they are in the model's pixels, from the top left corner.
    """
    depth: Tensor
    """Among siblings, smaller is nearer."""
    what: Tensor
    """[what]: the appearance latent."""
    box: Tensor | None = None
    """[2]: an inner or tiled node's half width and half height, in its own frame."""
    addr: Tensor | None = None
    """[templates]: a leaf's one-hot address."""


Pose = Float[Tensor, "*batch 5"]
"""Unconstrained (x, y, log scale, angle, depth) of a child, relative to its cell."""


def alive(presences: Iterable[Tensor]) -> list[Tensor]:
    """For each level from the top, whether a node and all its ancestors are present: the running product."""
    return list(itertools.accumulate(presences, torch.mul))
