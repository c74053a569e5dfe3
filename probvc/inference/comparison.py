"""Compare two models by their likelihoods of the same images."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.errors import InputError, described


class Comparison(NamedTuple):
    """How two models differ on the same images, in nats an image.

    Attributes:
        difference: The mean of the first's NLL less the second's. It is positive if the second is the better.
        standard_error: Of that mean, over the images.
    """

    difference: float
    standard_error: float


def compare(first: Float[Tensor, " images"], second: Float[Tensor, " images"]) -> Comparison:
    """Compare two models image by image, which cancels how hard each image is for both.

    Args:
        first: One model's `nll` of some held-out images.
        second: Another's, of the same images in the same order.

    Returns:
        The mean difference, and its standard error.

    Example:
        >>> compare(torch.tensor([11.0, 53.0]), torch.tensor([10.0, 50.0]))
        Comparison(difference=2.0, standard_error=1.0)
    """
    first, second = _as_nlls(first), _as_nlls(second)
    if first.shape != second.shape or first.dim() != 1 or len(first) < 2:
        raise InputError(
            f"compare needs two NLLs for each of at least two images, not {list(first.shape)} and {list(second.shape)}"
        )
    differences = first - second
    return Comparison(float(differences.mean()), math.sqrt(differences.var() / len(differences)))


def _as_nlls(values: Any) -> Tensor:
    if not (isinstance(values, Sequence) or hasattr(values, "__array__")):
        raise InputError(f"compare needs the results of nll, not {described(values)}")
    try:
        nlls = torch.as_tensor(values, dtype=torch.float64).detach().cpu()
    except (TypeError, ValueError, RuntimeError):
        raise InputError("compare needs the results of nll, which are numbers") from None
    if not nlls.isfinite().all():
        raise InputError("compare needs finite NLLs, but these hold NaN or infinity")
    return nlls
