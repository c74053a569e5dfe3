"""The distributions that Pyro lacks, or gets wrong, for RICH's latents.

Pyro's relaxed distributions give finite but wrong densities once their samples saturate. `Presence` and
`Address` therefore pair a relaxed (or straight-through) sample with the *discrete* log-mass and KL. With hard
samples the ELBO is then the discrete model's own; with relaxed samples it is a training surrogate, not a bound.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import constraints, register_kl
from torch.nn.functional import logsigmoid, mse_loss, one_hot

from probvc.errors import InputError, finite_number, need

__all__ = ["Address", "Estimate", "Presence", "ladder", "weight"]

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class _Relaxed(torch.distributions.Distribution):
    """A discrete distribution whose samples are reparameterised relaxations."""

    has_rsample = True
    has_enumerate_support = False

    def __init__(self, logits: Tensor, temperature: float = 1.0, hard: bool = False) -> None:
        need(logits, Tensor, "logits must be a tensor")
        if not isinstance(temperature, Tensor) and finite_number(temperature, "temperature") <= 0:
            raise InputError(f"temperature must be positive, not {temperature}")
        self.temperature, self.hard, self.given_logits = temperature, hard, logits
        super().__init__(logits=logits)  # type: ignore[call-arg]

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.rsample(sample_shape).detach()


class Presence(_Relaxed, dist.Bernoulli):
    """A Bernoulli with a relaxed sample, which `hard` rounds while keeping its gradient.

    Args:
        logits: The log odds of presence, of the batch shape.
        temperature: Of the relaxation; lower is nearer to discrete.
        hard: Round each sample, and keep its gradient.

    Example:
        >>> Presence(torch.tensor([-50.0, 50.0]), hard=True).rsample()
        tensor([0., 1.])
    """

    support = constraints.unit_interval

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Presence":
        return Presence(self.logits.expand(batch_shape), self.temperature, self.hard)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noisy = self.logits + _uniform(self._extended_shape(sample_shape), self.logits).logit()
        soft = torch.sigmoid(noisy / self.temperature)
        return (noisy > 0).to(soft.dtype) + (soft - soft.detach()) if self.hard else soft


class Address(_Relaxed, dist.OneHotCategorical):
    """A one-hot categorical with a Gumbel-softmax sample, which `hard` rounds while keeping its gradient.

    Args:
        logits: [..., templates]. Samples have that shape too.
        temperature: Of the relaxation; lower is nearer to discrete.
        hard: Round each sample, and keep its gradient.
    """

    support = constraints.independent(constraints.unit_interval, 1)  # type: ignore[assignment]

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Address":
        return Address(self.logits.expand(*batch_shape, -1), self.temperature, self.hard)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noisy = self.logits - (-_uniform(self._extended_shape(sample_shape), self.logits).log()).log()
        soft = (noisy / self.temperature).softmax(-1)
        return one_hot(noisy.argmax(-1), noisy.shape[-1]).to(soft.dtype) + (soft - soft.detach()) if self.hard else soft

    def log_prob(self, value: Tensor) -> Tensor:
        return (value * self.logits).sum(-1)


# torch's own versions of these two go through probabilities, and overflow at logits that a learned prior reaches.
@register_kl(Presence, Presence)
def _kl_presence(q: Presence, p: Presence) -> Tensor:
    on = q.logits.sigmoid() * (logsigmoid(q.logits) - logsigmoid(p.logits))
    off = (-q.logits).sigmoid() * (logsigmoid(-q.logits) - logsigmoid(-p.logits))
    return on + off


@register_kl(Address, Address)
def _kl_address(q: Address, p: Address) -> Tensor:
    return (q.probs * (q.logits - p.logits)).sum(-1)


class GaussianMixture(dist.TorchDistribution):
    """Diagonal Gaussians `loc`, `scale` [..., components, dim], mixed by `logits` [..., components].

    Unlike `MixtureSameFamily` its support is plain `real_vector`, which NUTS and the autoguides need.
    """

    arg_constraints = {"logits": constraints.real_vector}
    support = constraints.real_vector

    def __init__(self, logits: Tensor, loc: Tensor, scale: Tensor) -> None:
        self.logits, self.loc, self.scale = logits.log_softmax(-1), loc, scale
        super().__init__(torch.Size(logits.shape[:-1]), torch.Size(loc.shape[-1:]))

    def expand(self, batch_shape: Any, _instance: Any = None) -> "GaussianMixture":
        return GaussianMixture(self.logits.expand(*batch_shape, -1), self.loc, self.scale)

    @property
    def mean(self) -> Tensor:
        return (self.logits.exp()[..., None] * self.loc).sum(-2)

    @property
    def mode(self) -> Tensor:
        """The centre of the tallest component, which is the mode if the components lie apart."""
        tallest = (self.logits - self.scale.log().sum(-1)).argmax(-1)
        return (torch.nn.functional.one_hot(tallest, self.logits.shape[-1])[..., None] * self.loc).sum(-2)

    @property
    def variance(self) -> Tensor:
        spread = self.scale**2 + (self.loc - self.mean[..., None, :]) ** 2
        return (self.logits.exp()[..., None] * spread).sum(-2)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        chosen = dist.OneHotCategorical(logits=self.logits).sample(sample_shape)[..., None]
        return torch.normal((chosen * self.loc).sum(-2), (chosen * self.scale).sum(-2)).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        return self.log_joint(value).logsumexp(-1)

    def log_joint(self, value: Tensor) -> Tensor:
        """log p(value, component), for each component."""
        standard = (value[..., None, :] - self.loc) / self.scale
        normaliser = (self.scale.log() + _LOG_SQRT_2PI).sum(-1)
        return self.logits - normaliser - 0.5 * standard.square().sum(-1)


class OverImages(dist.TorchDistribution):
    """A reparameterised distribution over images [..., channels, height, width]."""

    arg_constraints = {}
    support = constraints.independent(constraints.real, 3)
    has_rsample = True

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__(torch.Size(shape[:-3]), torch.Size(shape[-3:]), validate_args=False)

    def marginal(self, visible: Tensor) -> "OverImages":
        """The distribution of the pixels `visible` [..., 1, height, width], whatever the others hold."""
        raise InputError(f"pixel_mask needs independent or Gaussian noise, not a {type(self).__name__}")


class ImageNormal(OverImages):
    """N(loc, sigma² I) over images [..., channels, height, width], scoring only the pixels in `visible`.

    It equals `Normal(loc, sigma).mask(visible).to_event(3)`, in a third of the passes over the pixels.
    """

    def __init__(self, loc: Tensor, sigma: float, visible: Tensor | None = None) -> None:
        self.loc, self.sigma, self.visible = loc, sigma, visible
        super().__init__(loc.shape)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "ImageNormal":
        return ImageNormal(self.loc.expand(*batch_shape, -1, -1, -1), self.sigma, self.visible)

    def marginal(self, visible: Tensor) -> OverImages:
        return ImageNormal(self.loc, self.sigma, visible) if type(self) is ImageNormal else super().marginal(visible)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.loc + self.sigma * self.loc.new_empty(self._extended_shape(sample_shape)).normal_()

    def log_prob(self, value: Tensor) -> Tensor:
        count: Tensor | int = math.prod(self.event_shape)
        if self.visible is not None:
            value = value.where(self.visible, self.loc.detach())  # whatever is hidden, even NaN, then costs nothing
            count = self.visible.expand(value.shape).flatten(-3).sum(-1).to(value.dtype)
        loc, value = torch.broadcast_tensors(self.loc, value)
        squared_error = mse_loss(loc, value, reduction="none").flatten(-3).sum(-1)
        return -0.5 * squared_error / self.sigma**2 - count * (math.log(self.sigma) + _LOG_SQRT_2PI)


class Either(dist.TorchDistribution):
    """The reparameterised `posterior` where `present` is true, and `prior` elsewhere, over vectors.

    The prior's samples carry no gradient, and need none: the prior then cancels out of every weight.
    """

    arg_constraints = {}
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, present: Tensor, posterior: dist.TorchDistribution, prior: dist.TorchDistribution) -> None:
        shape = torch.Size(torch.broadcast_shapes(present.shape, posterior.batch_shape, prior.batch_shape))
        self.present, self.posterior, self.prior = present, posterior.expand(shape), prior.expand(shape)
        super().__init__(shape, posterior.event_shape)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Either":
        return Either(self.present.expand(batch_shape), self.posterior, self.prior)

    @property
    def mean(self) -> Tensor:
        return torch.where(self.present[..., None], self.posterior.mean, self.prior.mean)

    mode = mean

    @property
    def variance(self) -> Tensor:
        return torch.where(self.present[..., None], self.posterior.variance, self.prior.variance)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        posterior, prior = self.posterior.rsample(sample_shape), self.prior.sample(sample_shape)
        return torch.where(self.present[..., None], posterior, prior)

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.where(self.present, self.posterior.log_prob(value), self.prior.log_prob(value))


class Estimate(NamedTuple):
    """What the image says about a Gaussian latent. Low precision says little.

    Attributes:
        loc: [..., dim], where the image alone would put it.
        log_precision: [..., dim], the log of one over its variance.
    """

    loc: Tensor
    log_precision: Tensor


def ladder(prior: dist.TorchDistribution, estimate: Estimate) -> dist.Independent:
    """The precision-weighted combination of a prior and an estimate (Ladder VAE; Sønderby et al., 2016).

    For a Gaussian prior this is Bayes' rule. Any other prior enters through its mean and variance.

    Args:
        prior: Over vectors [..., dim].
        estimate: What the image says about them.

    Returns:
        A diagonal Gaussian with event shape [dim].

    Example:
        >>> ladder(dist.Normal(torch.zeros(1), 1.0).to_event(1), Estimate(torch.ones(1), torch.zeros(1))).mean
        tensor([0.5000])
    """
    need(prior, torch.distributions.Distribution, "ladder needs the prior first, as a distribution")
    need(estimate, Estimate, "ladder needs an Estimate second")
    precision = estimate.log_precision.exp()
    variance = 1 / (1 / prior.variance + precision)
    loc = prior.mean + variance * precision * (estimate.loc - prior.mean)
    return dist.Normal(loc, variance.sqrt()).to_event(1)


class weight(Messenger):  # lower case, like Pyro's own handlers
    """Multiply the log-density of the sample sites inside by `factor`: `poutine.scale`, but it accepts zeros.

    Args:
        factor: It must broadcast with the batch shape of each site, as a parent's presence does.
    """

    def __init__(self, factor: Tensor) -> None:
        super().__init__()
        self.factor = factor

    def _pyro_sample(self, msg: Any) -> None:
        msg["scale"] = self.factor * msg["scale"]


def logits_of(discrete: Any) -> Tensor:
    """Of any Bernoulli or categorical. Ours keep theirs unnormalised, so that none is rounded twice."""
    return discrete.given_logits if isinstance(discrete, _Relaxed) else discrete.logits


def _uniform(shape: torch.Size, like: Tensor) -> Tensor:
    return torch.rand(shape, dtype=like.dtype, device=like.device).clamp(1e-7, 1 - 1e-7)
