"""The likelihood of a real image, given the contrast that its objects draw."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from pyro.distributions import Independent, TorchDistribution
from torch import Tensor

from probvc.config.base import Family
from probvc.distributions import ImageNormal, OverImages
from probvc.errors import InputError
from probvc.models.noise import noise
from probvc.nn.rich.backgrounds import Backdrop
from probvc.nn.rich.contrast import log_jacobian, to_contrast

_FINE, _BROAD = 0.4, 3.0  # the noise's deviation in the finest and the broadest waves, as multiples of sigma
_SOLVER_STEPS = 40  # of conjugate gradients, each of which cuts the error by a quarter or more
_BLUR = 3.0  # in pixels: the scale that divides the two


class CorrelatedNormal(OverImages):
    """A Gaussian over images [..., 3, height, width] whose noise is stronger in broad waves than in fine ones.

    Neighbouring pixels err together: shadows, haze and texture are all broad. With independent noise, a large object
    has so much evidence that tiling it with several nodes pays. Here an object's evidence lies mostly at its edge.
    The covariance is diagonal in the cosine basis, so the density is exact.
    """

    def __init__(self, loc: Tensor, sigma: float) -> None:
        self.loc, self.sigma = loc, sigma
        self.down, self.across = (_cosines(side, loc.dtype, loc.device) for side in loc.shape[-2:])
        self.spectrum = sigma * _spectrum(*loc.shape[-2:], loc.dtype, loc.device)
        super().__init__(loc.shape)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "CorrelatedNormal":
        return CorrelatedNormal(self.loc.expand(*batch_shape, -1, -1, -1), self.sigma)

    def marginal(self, visible: Tensor) -> OverImages:
        return PartlySeen(self, visible) if type(self) is CorrelatedNormal else super().marginal(visible)

    @property
    def mean(self) -> Tensor:
        return self.loc

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        waves = self.spectrum * self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + self.down.T @ waves @ self.across

    def whitened(self, value: Tensor) -> Tensor:
        """The error at each pixel, on the scale where it would be independent and standard normal."""
        return self.down.T @ (self.down @ (value - self.loc) @ self.across.T / self.spectrum) @ self.across

    def log_prob(self, value: Tensor) -> Tensor:
        """Fine waves all have one deviation, so they are summed as pixels, and only the broad ones are found."""
        error, fine = value - self.loc, _FINE * self.sigma
        highest = math.sqrt(-2 * math.log(100 * torch.finfo(error.dtype).eps)) / _BLUR  # radians a pixel
        rows, columns = (math.ceil(side * highest / math.pi) for side in error.shape[-2:])
        waves = self.down[:rows] @ (error @ self.across[:columns].T)
        excused = (waves.square() * (1 - (fine / self.spectrum[:rows, :columns]) ** 2)).sum((-3, -2, -1))
        normaliser = 3 * (self.spectrum * math.sqrt(2 * math.pi)).log().sum()
        return -0.5 * (error.square().sum((-3, -2, -1)) - excused) / fine**2 - normaliser


class PartlySeen(OverImages):
    """The marginal of a `CorrelatedNormal`'s `visible` pixels, but for a constant.

    The hidden pixels are integrated out at their conditional mean. That leaves the determinant of their precision,
    which depends on no latent. The product of its diagonal is never smaller, so bounds on the likelihood still hold.
    """

    def __init__(self, whole: CorrelatedNormal, visible: Tensor) -> None:
        self.whole, self.visible = whole, visible
        super().__init__(whole.shape())

    def expand(self, batch_shape: Any, _instance: Any = None) -> "PartlySeen":
        return PartlySeen(self.whole.expand(batch_shape), self.visible)

    @property
    def mean(self) -> Tensor:
        return self.whole.mean

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.whole.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        whole, hidden = self.whole, ~self.visible
        with torch.no_grad():  # the density is flat in the hidden pixels there, so they need no gradient
            expected = whole.loc + self._hidden_error((value - whole.loc).where(self.visible, 0))
        diagonal = whole.down.square().T @ whole.spectrum**-2 @ whole.across.square()
        volume = 1.5 * ((2 * math.pi / diagonal).log() * hidden).sum((-3, -2, -1))
        return whole.log_prob(value.where(self.visible, expected)) + volume

    def _hidden_error(self, error: Tensor) -> Tensor:
        """The likeliest error in the hidden pixels, given that in the others, by conjugate gradients."""
        down, across, spectrum = self.whole.down, self.whole.across, self.whole.spectrum

        def precision(image: Tensor) -> Tensor:
            return (down.T @ (down @ image @ across.T / spectrum**2) @ across).where(~self.visible, 0)

        def dot(a: Tensor, b: Tensor) -> Tensor:
            return (a * b).sum((-2, -1), keepdim=True)

        solution, residual = torch.zeros_like(error), -precision(error)
        direction, size = residual, dot(residual, residual)
        for _ in range(_SOLVER_STEPS):
            change = precision(direction)
            step = size / (dot(direction, change) + 1e-20)
            solution, residual = solution + step * direction, residual - step * change
            size, before = dot(residual, residual), size
            direction = residual + size / (before + 1e-20) * direction
        return solution


class CorrelatedHeavyTails(CorrelatedNormal):
    """The same filter over white noise of another family, so that a few pixels may be far off."""

    def __init__(self, loc: Tensor, sigma: float, family: Family) -> None:
        super().__init__(loc, sigma)
        self.family, self.white = family, noise(family, loc.new_zeros(()), 1.0)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "CorrelatedHeavyTails":
        return CorrelatedHeavyTails(self.loc.expand(*batch_shape, -1, -1, -1), self.sigma, self.family)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        waves = self.down @ self.white.rsample(self._extended_shape(sample_shape)) @ self.across.T
        return self.loc + self.down.T @ (self.spectrum * waves) @ self.across

    def log_prob(self, value: Tensor) -> Tensor:
        return self.white.log_prob(self.whitened(value)).sum((-3, -2, -1)) - 3 * self.spectrum.log().sum()


def pixel_costs(likelihood: Any, value: Tensor) -> Tensor:
    """How many nats less likely each number of `value` is than no error at all."""
    if isinstance(likelihood, CorrelatedHeavyTails):
        white = likelihood.whitened(value)
        return likelihood.white.log_prob(torch.zeros_like(white)) - likelihood.white.log_prob(white)
    if isinstance(likelihood, CorrelatedNormal):
        return 0.5 * likelihood.whitened(value).square()
    if isinstance(likelihood, ImageNormal):
        return 0.5 * ((value - likelihood.loc) / likelihood.sigma).square()
    if not isinstance(likelihood, Independent) or (pixels := likelihood.base_dist).event_shape:
        raise InputError(f"a {type(likelihood).__name__} does not say which pixels are unlikely")
    return pixels.log_prob(pixels.mode) - pixels.log_prob(value)


class OnBackground(OverImages):
    """The image whose contrast with what lies `behind` is drawn from `contrast`. Only `visible` pixels are scored."""

    def __init__(self, contrast: TorchDistribution, behind: Backdrop, visible: Tensor | None = None) -> None:
        self.contrast, self.behind, self.visible = contrast, behind, visible
        self.has_rsample = contrast.has_rsample
        batch_shape = torch.Size(np.broadcast_shapes(contrast.batch_shape, *(each.shape[:-3] for each in behind)))
        super().__init__(batch_shape + contrast.event_shape)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "OnBackground":
        return OnBackground(self.contrast.expand(batch_shape), self.behind, self.visible)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.behind.with_contrast(self.contrast.expand(self.batch_shape).sample(sample_shape)).detach()

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.behind.with_contrast(self.contrast.expand(self.batch_shape).rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        difference = (value - self.behind.image) / self.behind.unit
        stretch = log_jacobian(difference) - 3 * self.behind.unit.log()
        stretch = stretch if self.visible is None else stretch * self.visible
        return self.contrast.log_prob(to_contrast(difference)) + stretch.sum((-3, -2, -1))


@lru_cache(maxsize=8)
def _cosines(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The orthonormal DCT-II of `count` points."""
    with torch.inference_mode(False):  # or the cache could not serve a later gradient
        steps = torch.arange(count, dtype=torch.float64)
        waves = torch.cos(math.pi / count * steps[:, None] * (steps + 0.5))
        return (waves / waves.norm(dim=1, keepdim=True)).to(device, dtype)


@lru_cache(maxsize=4)
def _spectrum(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The noise's deviation in each of those waves, as a multiple of sigma."""
    with torch.inference_mode(False):
        rows, columns = (math.pi / side * torch.arange(side, dtype=dtype, device=device) for side in (height, width))
        broad = torch.exp(-0.5 * _BLUR**2 * (rows[:, None] ** 2 + columns**2))
        return 1 / (broad / _BROAD + (1 - broad) / _FINE)
