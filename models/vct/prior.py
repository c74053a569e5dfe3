"""The prior over VCT's concept tokens."""

import pyro.distributions as dist
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from probvc.config import VCTConfig
from probvc.distributions import GaussianMixture
from probvc.nn.codebook import Components

_COMPONENTS = 12


class ConceptPrior(nn.Module):
    """Each token has a mixture of its own, so that it can be a class as well as an amount.

    The components are learned in units of the token's running `centre` and `variance`, which change far in training.
    """

    centre: Tensor
    variance: Tensor

    def __init__(self, config: VCTConfig) -> None:
        super().__init__()
        self.noise = config.noise
        self.components = Components(config.concepts * _COMPONENTS, config.token_width)
        self.logits = nn.Parameter(torch.zeros(config.concepts, _COMPONENTS))
        self.register_buffer("centre", torch.zeros(config.concepts, config.token_width))
        self.register_buffer("variance", torch.ones(config.concepts, config.token_width))

    def forward(self) -> dist.TorchDistribution:
        unit, shape = self.deviation()[:, None], (*self.logits.shape, -1)
        loc, scale = self.components.loc.view(shape), self.components.scale().view(shape)
        scale = ((unit * scale) ** 2 + self.noise**2).sqrt()
        return GaussianMixture(self.logits, self.centre[:, None] + 1.6 * unit * loc, scale)

    def deviation(self) -> Float[Tensor, "concepts width"]:
        """Of the noisy tokens."""
        return (self.variance + self.noise**2 + 1e-12).sqrt()

    def active(self) -> Bool[Tensor, " concepts"]:
        """Which tokens stand out from the training noise."""
        return self.variance.sum(-1) >= (self.noise / 2) ** 2

    @torch.no_grad()
    def follow(self, concepts: Float[Tensor, "n concepts width"]) -> None:
        """Move `centre` and `variance` toward those of a training batch."""
        finite = concepts.isfinite().all()
        self.variance.lerp_((concepts - self.centre).square().mean(0).where(finite, self.variance), 0.05)
        self.centre.lerp_(concepts.mean(0).where(finite, self.centre), 0.2)
