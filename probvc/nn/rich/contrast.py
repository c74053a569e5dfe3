"""Contrast: an image less its background, on a scale where faint and bright objects count more nearly alike.

    contrast = compress(stretch_hue((image - background) / unit))

Shadows and shading change brightness more than hue, so differences of hue count double. The compression is an asinh.
"""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.nn.networks import ascending

Planes = Float[Tensor, "*n 3 height width"]

OPPONENTS = torch.nn.functional.normalize(torch.tensor([[1.0, 1, 1], [1, -1, 0], [1, 1, -2]]), dim=1)
"""Brightness, red against green, and yellow against blue: on these axes a diagonal prior can learn "grey"."""

_HUE = 2.0
_KNEE = 1.0  # differences above 1 / _KNEE of the unit are compressed
SLOPE = _KNEE / math.asinh(_KNEE)  # of the compression, at zero
_FAINTEST_UNIT = 0.02
_ROUNDING = 0.001  # the noise that 8 bits leave in any image


def to_contrast(difference: Planes) -> Planes:
    """`difference` is (image - background) / unit."""
    stretched = _stretch_hue(difference, _HUE)
    length = _KNEE * _length(stretched)
    return stretched * (SLOPE * _asinh(length) / length)


def from_contrast(contrast: Planes) -> Planes:
    length = _KNEE * _length(contrast) / SLOPE
    return _stretch_hue(contrast * (length.clamp(max=20).sinh() / length / SLOPE), 1 / _HUE)


def log_jacobian(difference: Planes) -> Float[Tensor, "*n 1 height width"]:
    """Of `to_contrast`. A pixel's colour is scaled by the compression's slope along itself, and its ratio across."""
    length = _KNEE * _length(_stretch_hue(difference, _HUE))
    compression = 2 * (_asinh(length) / length).log() - 0.5 * length.square().log1p()
    return compression + (3 * math.log(SLOPE) + 2 * math.log(_HUE))


def own_unit(difference: Float[Tensor, "n 3 height width"]) -> Float[Tensor, " n"]:
    """The unit in which each image's objects would usually have a contrast of 1."""
    return levels(difference)[0]


def levels(difference: Float[Tensor, "n 3 height width"]) -> tuple[Float[Tensor, " n"], ...]:
    """`own_unit`; the median of all that stands out, which a few bright objects raise less; and the noise."""
    lengths = _ascending_lengths(_stretch_hue(difference, _HUE))
    usual = _usual(lengths)
    return usual, _median_above(lengths, usual[:, None] / 16)[:, 0], _noise(lengths).clamp(min=_ROUNDING)


def usual_difference(difference: Float[Tensor, "n 3 height width"]) -> Float[Tensor, " n"]:
    """How far each image's objects usually are from its background. A few very bright ones do not set it."""
    return _usual(_ascending_lengths(difference))


def _ascending_lengths(difference: Planes) -> Float[Tensor, "n pixels"]:
    step = max(1, round(math.sqrt(difference[0, 0].numel()) / 200))
    return ascending(_length(difference[..., ::step, ::step]).flatten(1))


def _usual(lengths: Float[Tensor, "n pixels"]) -> Float[Tensor, " n"]:
    energy = lengths.square().cumsum(1)
    usual = lengths.gather(1, torch.searchsorted(energy, energy[:, -1:] / 2))
    for _ in range(4):
        usual = _median_above(lengths, usual / 3)
    return torch.maximum(usual[:, 0], 6 * _noise(lengths)).clamp(min=_FAINTEST_UNIT)


def _noise(lengths: Float[Tensor, "n pixels"]) -> Float[Tensor, " n"]:
    return lengths[:, lengths.shape[1] // 5]


def _median_above(lengths: Float[Tensor, "n pixels"], least: Float[Tensor, "n 1"]) -> Float[Tensor, "n 1"]:
    return lengths.gather(1, (torch.searchsorted(lengths, least) + lengths.shape[1] - 1) // 2)


def _asinh(x: Tensor) -> Tensor:
    """For x ≥ 0. torch's own is not vectorised on a CPU, and takes several times as long."""
    return (x + x.square() / (1 + (1 + x.square()).sqrt())).log1p()


def _length(planes: Planes) -> Tensor:
    return (planes.square().sum(-3, keepdim=True) + 1e-12).sqrt()


def _stretch_hue(planes: Planes, factor: float) -> Planes:
    return planes.mean(-3, keepdim=True).lerp(planes, factor)
