"""Concept tokens that are shared out between streams of the image's features, and their Gaussian prior."""

import dataclasses
import math

import pyro.distributions as dist
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from probvc.config import VCTConfig
from probvc.nn.networks import lattice
from probvc.nn.vct.concepts import Concepts, ConceptTokenizer, Lift, standardised
from probvc.nn.vct.image_tokenizers import Tokens


class StreamTokenizer(ConceptTokenizer):
    """`prototypes` is [streams, concepts per stream, hidden]. Each row of it queries its own run of the features."""

    usable: Tensor
    gain: Tensor

    def __init__(self, config: VCTConfig, streams: tuple[int, ...]) -> None:
        hidden = config.hidden
        super().__init__(dataclasses.replace(config, token_width=hidden), 1)
        del self.embedding
        self.streams, self.prototypes = streams, nn.Parameter(self.prototypes.data.view(len(streams), -1, hidden))
        self.embeddings = nn.ModuleList(nn.Identity() if n == hidden else nn.Linear(n, hidden) for n in streams)
        self.narrow = nn.Linear(hidden, config.token_width) if config.narrow else None
        self.register_buffer("usable", _usable(config, len(streams)), persistent=False)
        self.register_buffer("gain", torch.ones(config.concepts, 1))
        if config.fourier_bands and config.retired != "published":
            places = lattice(config.grid, self.gain)
            phases = (math.pi * places[..., None] * torch.linspace(1, config.grid / 2, config.fourier_bands)).flatten(1)
            self.fourier = torch.cat([places, phases.sin(), phases.cos()], -1)

    def forward(self, tokens: Tokens) -> Concepts:
        concepts = super().forward(tokens).flatten(1, 2)
        return (concepts if self.narrow is None else self.narrow(standardised(concepts)) * self.usable) * self.gain

    def _embedded(self, tokens: Tokens) -> Tensor:
        streams = zip(self.embeddings, tokens.split(self.streams, -1), strict=True)
        return self._placed(torch.stack([embed(stream) for embed, stream in streams], 1))


class StreamLift(Lift):
    usable: Tensor

    def __init__(self, config: VCTConfig, streams: int) -> None:
        super().__init__(config, config.hidden)
        self.register_buffer("usable", _usable(config, streams), persistent=False)

    def forward(self, concepts: Concepts) -> Float[Tensor, "n concepts hidden"]:
        return super().forward(concepts * self.usable)


class PowerPrior(nn.Module):
    """N(0, power + noise²) for each token, where `power` is its mean square."""

    power: Tensor
    centre: Tensor

    def __init__(self, config: VCTConfig, variances: tuple[int, ...]) -> None:
        super().__init__()
        self.noise = config.noise
        self.register_buffer("power", torch.ones(config.concepts, config.token_width))
        self.register_buffer("token_variance", torch.ones(variances))
        self.register_buffer("centre", torch.zeros_like(self.power), persistent=False)

    def forward(self) -> dist.Independent:
        return dist.Normal(0.0, self.deviation()).to_event(1)

    def deviation(self) -> Tensor:
        return (self.power + self.noise**2 + 1e-12).sqrt()

    def active(self) -> Bool[Tensor, " concepts"]:
        return self.power.sum(-1) >= (self.noise / 2) ** 2


class StoredGroups(nn.Module):
    group_of: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("group_of", torch.arange(count))

    def labels(self, active: Tensor) -> list[int]:
        return self.group_of.tolist()


def _usable(config: VCTConfig, streams: int) -> Bool[Tensor, "concepts width"]:
    """Only the tokens of the first stream have more than one number."""
    usable = torch.ones(streams, config.concepts // streams, config.token_width, dtype=torch.bool)
    usable[1:, :, 1:] = False
    return usable.flatten(0, 1)
