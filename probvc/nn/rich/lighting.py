"""Uneven light: a polynomial in x and y, too smooth to hold an object, and its robust fit to an image."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.config.rich import Polarity
from probvc.nn.networks import ascending, ticks
from probvc.nn.rich.tiles import Shape

_DEGREE = 4
_ORDERS = torch.tensor([(i, j) for i in range(_DEGREE + 1) for j in range(_DEGREE + 1 - i)])
TERMS = len(_ORDERS)
POINTS = 2000  # about so many pixels are fitted
_SIGNS = {"brighter": 1, "darker": -1, "either": 0}

Weights = Float[Tensor, "*n 3 terms"]


def light(weights: Weights, shape: Shape) -> Float[Tensor, "*n 3 height width"]:
    down, across = _polynomials(shape, weights)
    return (down * weights[..., None, :]) @ across.T


def polynomials(
    rows: Float[Tensor, " *rows"], columns: Float[Tensor, " *columns"]
) -> tuple[Float[Tensor, "*rows terms"], Float[Tensor, "*columns terms"]]:
    """The two factors of each term, at places from -1 to 1."""
    down, across = (
        torch.special.legendre_polynomial_p(places[..., None], orders.to(places))
        for places, orders in zip((rows, columns), _ORDERS.T, strict=True)
    )
    return down, across


def fit_light(x: Float[Tensor, "n 3 height width"], polarity: Polarity) -> Weights:
    """Reweighted least squares, which gives objects no weight even where they cover most of the image.

    Given the objects' `polarity`, it starts from the other end of the brightness, and leans that way.
    """
    shape, sign = (x.shape[2], x.shape[3]), _SIGNS[polarity]
    rows, columns = (slice(min(step // 2, side - 1), None, step) for side in shape for step in [_step(shape)])
    down, across = _polynomials(shape, x)
    basis, pixels = (down[rows, None] * across[columns]).flatten(0, 1), x[:, :, rows, columns].flatten(2)
    if sign:
        start = pixels.mean(1, keepdim=True).argsort()[..., [int(len(basis) * (0.5 - 0.38 * sign))]]
        fitted = pixels.gather(2, start.expand(-1, 3, -1))
    else:
        fitted = pixels.median(2, keepdim=True).values
    terms, roughness = basis.T.contiguous(), _ORDERS.sum(1).square().diag().to(x)
    products = (basis[:, :, None] * basis[:, None]).flatten(1)
    for stiffness in [1e-2] * 3 + [2e-4] * 7:  # the broadest shapes are fitted first
        error = pixels - fitted
        distance = error.square().sum(1, keepdim=True).sqrt()
        tolerance = 2 * _quantile(distance, 0.2 if sign else 0.4) + 0.004
        # On the side away from the objects, a distance counts for a third.
        distance = distance / (1 + 2 * (-sign * error.sum(1, keepdim=True)).sign().relu())
        trust = 1 / (1 + (distance / tolerance).square().square())
        gram = (trust @ products).view(-1, TERMS, TERMS) + stiffness * trust.sum(2, keepdim=True) * roughness
        weights = torch.linalg.solve(gram, ((trust * pixels) @ basis).mT).mT
        fitted = weights.contiguous() @ terms
    return weights


def _quantile(values: Tensor, share: float) -> Tensor:
    """`torch.quantile` along the last dimension, which is kept."""
    ordered, place = ascending(values), share * (values.shape[-1] - 1)
    return ordered[..., math.floor(place), None].lerp(ordered[..., math.ceil(place), None], place % 1)


def _step(shape: Shape) -> int:
    return max(1, int(math.sqrt(math.prod(shape) / POINTS)))


def _polynomials(shape: Shape, like: Tensor) -> tuple[Float[Tensor, "height terms"], Float[Tensor, "width terms"]]:
    return polynomials(ticks(shape[0], like), ticks(shape[1], like))
