"""Score codes against labelled factors, whichever method made them."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from probvc import metrics
from probvc.metrics.disentanglement import FewImagesWarning, varying_factors

_MOST_IMAGES, _MIG_IMAGES = 15_000, 10_000


def is_full_grid(factors: NDArray[np.int64] | None) -> bool:
    """Whether every combination of two or more factors is there, and as often as any other."""
    if factors is None or np.ma.is_masked(factors):
        return False
    ranks = [np.unique(factor, return_inverse=True)[1] for factor in factors.T[varying_factors(factors)]]
    sizes = [int(rank.max()) + 1 for rank in ranks]
    if len(sizes) < 2 or len(factors) % (cells := math.prod(sizes)):
        return False
    return not np.ptp(np.bincount(np.ravel_multi_index(ranks, sizes), minlength=cells))


def protocol(split: str | None) -> str:
    """Where the scored images were drawn from, as the output says it."""
    return f"{split} split" if split else "whole set"


def draw(count: int, limit: int) -> tuple[NDArray[np.intp], int]:
    """Which images to score, and a seed for the scores. A file is often sorted, so its first are no fair sample."""
    seed = int(torch.randint(2**31, ()))
    return torch.randperm(count).numpy()[: min(limit, _MOST_IMAGES)], seed


def factor_scores(codes: NDArray[Any], factors: NDArray[Any], seed: int) -> dict[str, float]:
    """FactorVAE, BetaVAE and MIG for images in a random order, each beside its chance level.

    That is the score of the same codes once they are dealt to the wrong images. Few images raise it, up to 1.
    """

    def scores(codes: NDArray[Any]) -> dict[str, float]:
        return {
            "factorvae": metrics.factorvae(codes, factors, seed=seed),
            "betavae": metrics.betavae(codes, factors, seed=seed),
            "mig": metrics.mig(codes[:_MIG_IMAGES], factors[:_MIG_IMAGES]),
        }

    with warnings.catch_warnings(action="ignore", category=FewImagesWarning):
        found, chance = scores(codes), scores(np.random.default_rng([seed, 2]).permutation(codes))
    return {key: value for name in found for key, value in ((name, found[name]), (f"{name}_chance", chance[name]))}


def dci_scores(codes: NDArray[Any], factors: NDArray[Any], seed: int) -> dict[str, float]:
    names = "dci", "dci_completeness", "dci_informativeness"
    return dict(zip(names, metrics.dci(codes, factors, seed=seed), strict=True))
