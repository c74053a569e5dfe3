"""The importance-weighted likelihood of each image, with its diagnostics.

Pyro's own helpers weigh a whole batch at once, which is a far looser bound than weighing each image.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from pyro import poutine
from pyro.ops.stats import fit_generalized_pareto
from pyro.poutine.trace_struct import Trace
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

from probvc import memory
from probvc.errors import InputError, need, whole_number
from probvc.guides.base import Guide
from probvc.inference.arguments import Callee, pair_or_run, unwrapped
from probvc.inference.latents import exact_samples, mask_option, observed, takes_any_shape
from probvc.machine import forked_rng
from probvc.models.images import Images, as_images, visible_pixels
from probvc.models.program import Model

MOST_SAMPLES = 100_000  # for each image; so many already take minutes
_RENDERS = 128  # images drawn at once, which is what bounds the memory
_SHORTEST_TAIL = 5


@dataclass(frozen=True)
class Importance:
    """Log weights log p(x, z) - log q(z | x), and what follows from them for each image.

    Args:
        log_weights: [samples, images], as `importance` gives them.
    """

    log_weights: Float[Tensor, "samples images"]

    def __post_init__(self) -> None:
        need(self.log_weights, Tensor, "log_weights must be a tensor")
        if self.log_weights.dim() != 2 or not len(self.log_weights):
            raise InputError(f"log_weights must have shape [samples, images], not {list(self.log_weights.shape)}")

    @property
    def nll(self) -> Float[Tensor, " images"]:
        """In nats. On average an upper bound on -log p(x), which tightens with more samples."""
        return math.log(len(self.log_weights)) - self.log_weights.logsumexp(0)

    @property
    def elbo(self) -> Float[Tensor, " images"]:
        """In nats: the mean log weight."""
        return self.log_weights.mean(0)

    @property
    def ess(self) -> Float[Tensor, " images"]:
        """The effective sample size, from 1 (one sample has all the weight) to the number of samples."""
        return 1 / self.log_weights.softmax(0).square().sum(0)

    @property
    def pareto_k(self) -> Float[Tensor, " images"]:
        """The shape of the weights' tail (Vehtari et al., 2024). Above 0.7, `nll` is a bound but not an estimate.

        It is infinite with 20 samples or fewer, or where the largest weights dwarf the rest beyond measure.
        """
        count = len(self.log_weights)
        length = math.ceil(min(0.2 * count, 3 * math.sqrt(count)))
        if length < _SHORTEST_TAIL:
            return torch.full_like(self.elbo, math.inf)
        largest = self.log_weights.topk(length + 1, dim=0).values.cpu()
        weights = (largest - largest[0]).exp()
        return self.log_weights.new_tensor([_tail_shape(tail) for tail in (weights[:-1] - weights[-1]).T])


@pair_or_run
def nll(
    model: Callee, guide: Callee, x: Images, samples: int = 50, *, pixel_mask: Tensor | None = None
) -> Float[Tensor, " images"]:
    """The importance-weighted negative log-likelihood of each image, in nats.

    Args:
        model: A model, or any Pyro program with its arguments.
        guide: Its guide.
        x: Images [n, 3, H, W] in [0, 1].
        samples: Draws from the guide for each image.
        pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.

    Returns:
        [n]; on average an upper bound on -log p(x).
    """
    return importance(model, guide, x, samples, pixel_mask=pixel_mask).nll


@pair_or_run
@torch.no_grad()
def importance(
    model: Callee, guide: Callee, x: Images, samples: int = 50, *, pixel_mask: Tensor | None = None
) -> Importance:
    """Weigh `samples` hard draws from the guide for each image. Memory does not grow with `samples`.

    The guide may be any Pyro program with the model's arguments, plates and sites.

    Args:
        model: A model, or any Pyro program with its arguments.
        guide: Its guide.
        x: Images [n, 3, H, W] in [0, 1].
        samples: Draws from the guide for each image.
        pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.

    Returns:
        The log weights [samples, n], with the bounds and diagnostics that follow from them.

    Example:
        >>> import probvc
        >>> run, x = probvc.load("rich-shapes2d"), probvc.data.load("shapes2d", "test").images(range(2))
        >>> importance(run, x, samples=3).log_weights.shape
        torch.Size([3, 2])
    """
    if isinstance(inner := unwrapped(guide), Guide) and inner.point_mass:
        raise InputError(f"a {type(inner).__name__} is a point mass, which gives no bound on the likelihood")
    x = as_images(x, unwrapped(model), pixel_mask)
    pixel_mask = visible_pixels(pixel_mask, x)
    samples = check_samples(samples, len(x))
    # A conditioned model, or a guide with parameters for each image, must see its batch whole.
    divisible = isinstance(model, Model) and isinstance(guide, Guide)
    step = max(1, renders_at_once(model, x) // samples) if divisible else len(x)
    # Filled in place: small tensors kept between the large ones would stop the allocator from reusing its memory.
    log_weights = x.new_empty(samples, len(x), dtype=torch.float64)
    with exact_samples(model):
        dim = particle_dim(model, x[:step] if pixel_mask is None else x[:step].where(pixel_mask[:step], 0))
        for start in range(0, len(x), step):
            images = x[start : start + step]
            options = mask_option(None if pixel_mask is None else pixel_mask[start : start + step], model, guide)
            done = 0
            for _, _, each in weighed_draws(model, guide, images, options, samples, dim, as_bound=True):
                log_weights[done : done + len(each), start : start + step] = each
                done += len(each)
    return Importance(log_weights)


def nll_floor(sigma: float, size: int) -> float:
    """The NLL of a perfect reconstruction that costs nothing to describe. Compare models by their excess over it."""
    return 3 * size**2 * math.log(sigma * math.sqrt(2 * math.pi))


def particle_dim(model: Callee, x: Tensor) -> int | None:
    """The first plate dimension that the model leaves free. Without a plate named "images" it gets no particles."""
    with forked_rng(x.device):
        sites = poutine.trace(model).get_trace(x).nodes
    plates = [plate for site in sites.values() for plate in site.get("cond_indep_stack", ())]
    return min(plate.dim or 0 for plate in plates) - 1 if any(plate.name == "images" for plate in plates) else None


def check_samples(samples: int, images: int) -> int:
    """`samples` as an `int`, if so many can be drawn for each of these images."""
    samples = whole_number(samples, "samples", most=MOST_SAMPLES)
    memory.require(16 * samples * images, f"{samples} samples of {images} images")
    return samples


def weighed_draws(
    model: Callee,
    guide: Callee,
    x: Tensor,
    options: dict[str, Tensor],
    samples: int,
    dim: int | None,
    as_bound: bool = False,
) -> Iterator[tuple[Trace, Trace, Tensor]]:
    """A few of the draws at a time, plated along `dim`: both traces, and the log weights [draws, images]."""
    chunk = draws_at_once(model, x, dim)
    for done in range(0, samples, chunk):
        count = min(chunk, samples - done)
        with particles(count, dim):
            q = poutine.trace(guide).get_trace(x, **options)
            p = poutine.trace(poutine.replay(model, q)).get_trace(x, **options)
        _refuse_mismatch(p, q)
        if as_bound:
            _refuse_point_masses(p, q)
        if dim is None and len(x) > 1:
            _refuse_shared_sites(p, len(x))
        yield p, q, _log_weights(p, q, x.new_zeros(count, len(x), dtype=torch.float64))


def draws_at_once(model: Callee, x: Tensor, dim: int | None) -> int:
    return 1 if dim is None else max(1, renders_at_once(model, x) // len(x))


def particles(count: int, dim: int | None) -> AbstractContextManager[Any]:
    return nullcontext() if dim is None else pyro.plate("particles", count, dim=dim)


def _refuse_mismatch(p: Trace, q: Trace) -> None:
    """p(x, z) / q(z | x) is an importance weight only if the guide draws nothing but the model's latents."""
    for name in observed(q):
        raise InputError(
            f"the guide observes {name!r}, as only a model may. Pass the model first; to hold a latent fixed, "
            "condition both, and hide it in the guide with poutine.block"
        )
    drawn: dict[str, Any] = dict(prune_subsample_sites(q).iter_stochastic_nodes())
    for name, site in drawn.items():
        if name not in p and not site["infer"].get("is_auxiliary"):
            raise InputError(f"the guide draws {name!r}, which the model lacks, so it is the guide of another model")
        if name in p and p.nodes[name]["is_observed"]:
            raise InputError(
                f"the model holds {name!r} fixed, but the guide draws it; condition the guide too, and hide that site "
                "with poutine.block"
            )


def _refuse_shared_sites(p: Trace, images: int) -> None:
    """Each image has a weight of its own only if every site's outermost dimension is a plate over the images."""
    sites: dict[str, Any] = dict(prune_subsample_sites(p).nodes)
    for name, site in sites.items():
        if site["type"] == "sample" and not site["infer"].get("_deterministic"):
            outermost = min(site["cond_indep_stack"], key=lambda plate: plate.dim, default=None)
            if outermost is None or outermost.size != images or len(site["fn"].batch_shape) > -outermost.dim:
                raise InputError(f"{name} is not in a plate over the images, so they have no likelihoods of their own")


def renders_at_once(model: Callee, x: Tensor) -> int:
    """How many images like `x` may be drawn at once."""
    if isinstance(model, Model) and takes_any_shape(model):
        return _RENDERS * 64**2 // max(x[0, 0].numel(), math.prod(model.seen_as((x.shape[2], x.shape[3]))))
    return _RENDERS


def _refuse_point_masses(p: Trace, q: Trace) -> None:
    """A point mass on a continuous latent has no density. An autoguide's stands for an auxiliary draw, which has."""
    sites: dict[str, Any] = dict(q.iter_stochastic_nodes())
    if any(site["infer"].get("is_auxiliary") for site in sites.values()):
        return
    for name in filter(p.__contains__, sites):
        discrete = isinstance(_base(p.nodes[name]["fn"]), dist.Bernoulli | dist.OneHotCategorical | dist.Categorical)
        if isinstance(_base(sites[name]["fn"]), dist.Delta) and not discrete:
            raise InputError(f"the guide's {name} is a point mass, which gives no bound on the likelihood")


def _base(distribution: Any) -> Any:
    return _base(distribution.base_dist) if hasattr(distribution, "base_dist") else distribution


def _log_weights(p: Trace, q: Trace, total: Tensor) -> Tensor:
    for trace, sign in ((prune_subsample_sites(p), 1), (prune_subsample_sites(q), -1)):
        trace.compute_log_prob()
        sites: dict[str, Any] = trace.nodes
        for name, site in sites.items():
            # A latent that the guide leaves out is drawn from its prior, which then cancels.
            if site["type"] == "sample" and (site["is_observed"] or name in q):
                if site["infer"].get("_deterministic"):
                    continue
                if not getattr(site["fn"], "hard", True):
                    raise InputError(
                        f"{site['name']} is a relaxed sample, which gives no bound; set model.mode = 'hard'"
                    )
                total += sign * site["log_prob"].double().reshape(*total.shape, -1).sum(-1)
    return total


def _tail_shape(excess: Tensor) -> float:
    if not excess.any():  # equal weights: the guide is exact
        return -math.inf
    if excess.sort().values[int(len(excess) / 4 + 0.5) - 1] < 1e-250:  # the fit divides by this quartile
        return math.inf
    return float(fit_generalized_pareto(excess)[0])
