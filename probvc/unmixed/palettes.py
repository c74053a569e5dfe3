"""Pairs of images with the same colours, which mostly show one thing in two poses. No label is used to find them."""

import functools
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from probvc.nn.vct.concepts import Concepts
from probvc.nn.vct.image_tokenizers import Images

LENGTH = 128
_LEVELS, _GREYS = 12, 64  # bins for each channel, and finer ones for the brightness
_MATES = 16


class Pool(NamedTuple):
    """The images that the concepts are learned from."""

    tokens: Float[Tensor, "n 1 features"]
    mates: Int[Tensor, "n mates"]
    """For each, the rows of others with nearly its colours."""


def palettes(x: Images) -> Float[Tensor, "n length"]:
    """Each image's log histogram of colours, in which a rare colour counts too, shortened by a random projection."""
    red, green, blue = (x.flatten(2) * _LEVELS).long().clamp(0, _LEVELS - 1).unbind(1)
    grey = (x.mean(1).flatten(1) * _GREYS).long().clamp(0, _GREYS - 1)
    bins = torch.cat([_GREYS + (red * _LEVELS + green) * _LEVELS + blue, grey], 1)
    counts = x.new_zeros(len(x), _GREYS + _LEVELS**3).scatter_add_(1, bins, x.new_ones(bins.shape))
    return normalize(counts.log1p()) @ _projection().to(x)


def mates(palettes: Float[Tensor, "n length"]) -> Int[Tensor, "n mates"]:
    """For each image, the others whose palettes are nearest. A lone image is its own."""
    from sklearn.neighbors import NearestNeighbors

    if len(palettes) == 1:
        return torch.zeros(1, 1, dtype=torch.long)
    search = NearestNeighbors(n_neighbors=min(_MATES, len(palettes) - 1)).fit(palettes.cpu().numpy())
    return torch.from_numpy(search.kneighbors(return_distance=False))


def changes(concepts: Concepts, of_mates: Concepts, scale: float) -> Tensor:
    """Σ_k log(1 + |C_k - C'_k| / scale), which is least where a few tokens change much and the rest not at all."""
    distances = ((concepts - of_mates).square() + (scale / 16) ** 2).sqrt()  # smooth at zero
    return (distances / scale).log1p().sum((1, 2)).mean()


@functools.cache
def _projection() -> Float[Tensor, "bins length"]:
    return torch.randn(_GREYS + _LEVELS**3, LENGTH, generator=torch.Generator().manual_seed(0))
