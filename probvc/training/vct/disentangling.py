"""The terms that pull VCT's concepts apart."""

import math
from collections.abc import Callable

import torch
from jaxtyping import Int
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from probvc.nn.vct.concepts import Concepts
from probvc.nn.vct.unmixing import histogram

_BINS, _BINS_PER_NOISE = 192, 2


def disentangling_loss(
    concepts: Concepts,
    donors: Concepts,
    slots: Int[Tensor, " n"],
    *,
    redraw: Callable[[Concepts], Tensor],
    tokenizer: Callable[[Tensor], Concepts],
    sharpness: float,
    least_move: float,
    mean_of_kept: bool = False,
) -> Tensor:
    """VCT's Eq. 1 and 2: swap one token of each image, redraw it, and tell from the new tokens which one it was.

    Args:
        concepts: C, the tokens of some images.
        donors: The tokens of as many other images.
        slots: l, the token that each image takes from its donor.
        redraw: From concept tokens to the image tokens of their picture.
        tokenizer: V_T.
        sharpness: The length to which the distances are scaled before they serve as logits.
        least_move: A swap that moves its token by no more than this shows nothing, and is dropped.
        mean_of_kept: Leave the dropped swaps out of the mean, rather than count them as 0.
    """
    swapped = torch.where(one_hot(slots, concepts.shape[1])[..., None].bool(), donors, concepts)
    before, after = tokenizer(redraw(torch.cat([concepts, swapped]))).chunk(2)
    distances = ((before - after).square().sum(-1) + 1e-8).sqrt()
    losses = cross_entropy(sharpness * normalize(distances, dim=-1), slots, reduction="none")
    kept = (swapped - concepts).flatten(1).norm(dim=1) > least_move
    return (losses * kept).sum() / (kept.sum().clamp(min=1) if mean_of_kept else len(kept))


def token_information(concepts: Concepts, noisy: Concepts, earlier: Concepts, noise: float) -> Tensor:
    """The nats that noisy tokens hold about their images, summed over the tokens, give or take a constant.

    A token's density is estimated by a kernel around its value for each of these and the `earlier` images. Unlike a
    Gaussian prior, this charges a ring of hues for whatever rides on its radius.
    """
    centres, points = (each.transpose(0, 1) / noise for each in (torch.cat([concepts, earlier]), noisy))
    lengths = centres.square().sum(-1)[:, None] + points.square().sum(-1)[..., None]
    kernels = torch.baddbmm(-0.5 * lengths, points, centres.mT).clamp(min=-30)  # smaller exponentials are slow
    return -(kernels.logsumexp(-1) - math.log(centres.shape[1])).mean(1).sum()


def binned_information(concepts: Concepts, noisy: Concepts, earlier: Concepts, noise: float) -> Tensor:
    """As `token_information`, for each number of each token alone. Its density is a histogram, which is far quicker."""
    bins = torch.arange(_BINS).to(noisy)

    def places(tokens: Tensor) -> Tensor:
        return (tokens.flatten(1).T * (_BINS_PER_NOISE / noise) + _BINS / 2).clamp(0, _BINS - 1.001)

    kernel = (-0.5 * ((bins - bins[:, None]) / _BINS_PER_NOISE).square()).clamp(min=-30).exp()
    log_density = (histogram(places(torch.cat([concepts.detach(), earlier])), _BINS) @ kernel + 1e-4).log()
    below = (at := places(noisy)).long()
    return -log_density.gather(1, below).lerp(log_density.gather(1, below + 1), at - below).mean(1).sum()
