"""Rotary positions (Su et al., 2021) in two dimensions: attention that sees only where things lie from each other."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def spiral(count: int, highest: float, still: int = 0) -> Float[Tensor, "2 count"]:
    """Frequencies that cover every direction, up to `highest` radians a unit. The first `still` of them are zero."""
    steps = torch.arange(count - still)
    lengths, angles = highest * (steps + 0.5) / len(steps), steps * _GOLDEN_ANGLE
    return torch.cat([torch.zeros(2, still), lengths * torch.stack([angles.cos(), angles.sin()])], 1)


def turn(vectors: Float[Tensor, "*batch width"], angles: Float[Tensor, "*#batch width//2"]) -> Tensor:
    """Turn each pair of coordinates by its own angle."""
    (x, y), cos, sin = vectors.chunk(2, -1), angles.cos(), angles.sin()
    return torch.cat([x * cos - y * sin, x * sin + y * cos], -1)
