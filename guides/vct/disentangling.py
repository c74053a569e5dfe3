"""The terms that pull VCT's concepts apart."""

from collections.abc import Callable

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from probvc.neighbours import communities
from probvc.nn.vct.concepts import Concepts

_BINS, _REACH = 12, 2.0  # of a token's soft histogram, in its standard deviations
_TOGETHER = 0.03  # nats; two tokens that share less are taken to be independent
_POWER = 6


def disentangling_loss(
    concepts: Concepts,
    donors: Concepts,
    slots: Int[Tensor, " n"],
    *,
    redraw: Callable[[Concepts], Tensor],
    tokenizer: Callable[[Tensor], Concepts],
    sharpness: float,
    least_move: float,
) -> Tensor:
    """VCT's Eq. 1 and 2: swap one token of each image, redraw it, and tell from the new tokens which one it was.

    Args:
        concepts: C, the tokens of some images.
        donors: The tokens of as many other images.
        slots: l, the token that each image takes from its donor.
        redraw: From concept tokens to the image tokens of their picture.
        tokenizer: V_T.
        sharpness: The length to which the distances are scaled before they serve as logits.
        least_move: A swap that moves its token by no more than this shows nothing, and is left out of the mean.
    """
    swapped = torch.where(one_hot(slots, concepts.shape[1])[..., None].bool(), donors, concepts)
    before, after = tokenizer(redraw(torch.cat([concepts, swapped]))).chunk(2)
    distances = ((before - after).square().sum(-1) + 1e-8).sqrt()
    losses = cross_entropy(sharpness * normalize(distances, dim=-1), slots, reduction="none")
    kept = (swapped - concepts).flatten(1).norm(dim=1) > least_move
    return (losses * kept).sum() / kept.sum().clamp(min=1)


def spread(concepts: Concepts, noise: float) -> Tensor:
    """About the log of each token's range, in units of the noise, summed. It silences tokens that are not needed.

    The variance would be blind to a blend of two factors. A blend has longer tails, which this high moment sees.
    """
    moment = ((concepts - concepts.mean(0)) / noise).pow(_POWER).mean(0) + 1e-12
    return 0.5 * moment.pow(2 / _POWER).log1p().sum()


class Dependence(nn.Module):
    """What the tokens tell about each other, from a running histogram of each pair's standardised values."""

    joint: Tensor
    centres: Tensor
    others: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("joint", torch.full((count, _BINS, count, _BINS), _BINS**-2))
        self.register_buffer("centres", torch.linspace(-_REACH, _REACH, _BINS), persistent=False)
        self.register_buffer("others", 1 - torch.eye(count), persistent=False)

    def forward(self, values: Float[Tensor, "n concepts"]) -> Tensor:
        """The share of each token's variance that each other one predicts, summed (Schmidhuber, 1992).

        The sine of a hue does not predict the mean of its cosine, so a factor may still take both.
        """
        means = (self.joint @ self.centres) / (self.joint.sum(-1) + 0.01) * self.others[:, None]
        predicted = self._shares(values.detach()).flatten(1) @ means.flatten(0, 1)
        return (predicted * values).sum(1).mean()

    @torch.no_grad()
    def follow(self, values: Float[Tensor, "n concepts"]) -> None:
        shares = self._shares(values).flatten(1)
        histogram = (shares.T @ shares / len(values)).view_as(self.joint)
        self.joint.lerp_(histogram.where(values.isfinite().all(), self.joint), 0.04)

    def information(self) -> Float[Tensor, "concepts concepts"]:
        """The mutual information of each two tokens, in nats."""
        apart = self.joint.sum(1, keepdim=True) * self.joint.sum(3, keepdim=True)
        return torch.xlogy(self.joint, self.joint / apart.clamp(min=1e-30)).sum((1, 3)) * self.others

    def labels(self, active: Bool[Tensor, " concepts"]) -> list[int]:
        """A label for each token, shared by those that depend on each other, as the sine and cosine of a hue do."""
        return communities((self.information() * active * active[:, None]).cpu().numpy(), _TOGETHER).tolist()

    def _shares(self, values: Tensor) -> Float[Tensor, "n concepts bins"]:
        distances = (values[..., None] - self.centres) / (0.6 * (self.centres[1] - self.centres[0]))
        return (-0.5 * distances.square()).clamp(min=-30).softmax(-1)  # smaller exponentials are slow
