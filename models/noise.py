"""Pixel noise: the families that `config.likelihood` names, and what a model needs of any `likelihood`."""

from contextlib import suppress
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from probvc.config.base import Family, ImageConfig
from probvc.distributions import ImageNormal, OverImages
from probvc.errors import InputError

DEGREES_OF_FREEDOM = 4.0


def noise(family: Family, loc: Tensor, scale: float) -> dist.TorchDistribution:
    """Independent noise on each number of `loc`."""
    if family == "student":
        return dist.StudentT(loc.new_tensor(DEGREES_OF_FREEDOM), loc, scale)
    return dist.Laplace(loc, scale) if family == "laplace" else dist.Normal(loc, scale)


def pixel_noise(config: ImageConfig, image: Tensor, scale: float | None = None) -> dist.TorchDistribution:
    """The independent noise that `config` names, around images [..., 3, H, W]. By default its `scale` is sigma."""
    if config.likelihood == "gaussian":
        return ImageNormal(image, scale or config.sigma)
    return noise(config.likelihood, image, scale or config.sigma).to_event(3)


def over_images(likelihood: Any, image: Tensor) -> dist.TorchDistribution:
    """`likelihood`, if it is a distribution over whole images like `image`."""
    if (shape := getattr(likelihood, "event_shape", None)) != image.shape[-3:]:
        given = f"a {type(likelihood).__name__}" if shape is None else f"one with the event shape {list(shape)}"
        raise InputError(
            f"likelihood must return a distribution over images {list(image.shape[-3:])}, as .to_event(3) makes, "
            f"not {given}"
        )
    return likelihood


def noiseless(likelihood: dist.TorchDistribution, image: Tensor) -> Tensor:
    """What pictures show of a `likelihood` around `image`: its mean, or where it has none, as a Cauchy, `image`."""
    with suppress(NotImplementedError):
        return mean if (mean := likelihood.mean) is image else mean.where(mean.isfinite(), image)
    return image


def only_visible(likelihood: dist.TorchDistribution, visible: Tensor | None) -> dist.TorchDistribution:
    """The marginal of the pixels `visible` [..., 1, H, W]."""
    if visible is None:
        return likelihood
    if isinstance(likelihood, OverImages):
        return likelihood.marginal(visible)
    if not isinstance(likelihood, dist.Independent) or likelihood.base_dist.event_shape:
        raise InputError(f"pixel_mask needs independent pixels, and the likelihood is a {type(likelihood).__name__}")
    return _Visible(likelihood.base_dist, visible).to_event(3)


class _Visible(dist.MaskedDistribution):
    """Hidden values may be NaN, which a plain mask would let into the gradient."""

    support = constraints.real

    def __init__(self, base_dist: Any, mask: Tensor) -> None:
        super().__init__(base_dist, mask)
        self.visible, self._validate_args = mask, False

    def expand(self, batch_shape: Any, _instance: Any = None) -> "_Visible":
        return _Visible(self.base_dist.expand(batch_shape), self.visible)

    def log_prob(self, value: Tensor) -> Tensor:
        return super().log_prob(value.where(self.visible, 0.5))


class OnePixel(dist.TorchDistribution):
    """A distribution over images [3, 1, 1], as one over colours [3]."""

    arg_constraints = {}
    support = constraints.real_vector

    def __init__(self, images: dist.TorchDistribution) -> None:
        self.images = images
        super().__init__(images.batch_shape, torch.Size([3]))

    def expand(self, batch_shape: Any, _instance: Any = None) -> "OnePixel":
        return OnePixel(self.images.expand(batch_shape))

    @property
    def mean(self) -> Tensor:
        return self.images.mean[..., 0, 0]

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.images.sample(sample_shape)[..., 0, 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self.images.log_prob(value[..., None, None])
