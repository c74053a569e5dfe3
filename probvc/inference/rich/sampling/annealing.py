"""Annealed importance sampling (Neal, 2001) from the guide to the posterior, and back (Grosse et al., 2015)."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from probvc.errors import InputError, need, whole_number
from probvc.inference.arguments import Callee, pair_or_run, unwrapped
from probvc.inference.rich.sampling.chains import targets
from probvc.inference.rich.sampling.kernel import Kernel
from probvc.inference.rich.sampling.target import State, Target
from probvc.models.images import Images, as_images

_TUNING = 8  # sweeps of other chains, which set the step sizes: a chain that tuned its own would give no bound
_LOGITS = -5.0, 5.0  # of the first and the last β between 0 and 1


@pair_or_run
@torch.no_grad()
def annealed_nll(
    model: Callee,
    guide: Callee,
    x: Images,
    steps: int = 200,
    *,
    chains: int = 4,
    pixel_mask: Tensor | None = None,
    latents: Mapping[str, Tensor] | None = None,
) -> Tensor:
    """Bound RICH's negative log-likelihood by annealing, from above or from below. Both bounds tighten with `steps`.

    Args:
        model: A RICH model or a subclass, which may be conditioned.
        guide: Its guide, or better the result of `refine`.
        x: Images [n, 3, H, W] in [0, 1].
        steps: The densities on the way between guide and posterior. Each but the last gets one sweep of `mcmc`'s moves.
        chains: For each image. They run as a batch.
        pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.
        latents: Those from which the model itself drew `x`, as `simulate` gives them. They are an exact draw from the
            posterior, so the chains can start there and run backwards.

    Returns:
        [n] nats. On average an upper bound on -log p(x), as `nll` is; or with `latents`, a lower bound.
    """
    x = as_images(x, unwrapped(model), pixel_mask)
    steps, chains, done = whole_number(steps, "steps"), whole_number(chains, "chains"), 0
    betas = [0.0, *torch.linspace(*_LOGITS, steps - 1, dtype=torch.double).sigmoid().tolist(), 1.0]
    bounds = []
    for target in targets(model, guide, x, pixel_mask, chains):
        if unguided := target.free.keys() - target.guided.keys():
            raise InputError(f"annealing starts from the guide, which does not draw {', '.join(sorted(unguided))}")
        with target.running():
            kernel, pilot = Kernel(target), target(target.guide({}).values)
            start = None if latents is None else _exact_start(latents, pilot, slice(done, done + len(target.x)), len(x))
            done += len(target.x)
            for _ in range(_TUNING * (steps > 1)):
                pilot = kernel(pilot, adapt=True)
            if start is None:
                log_weights = _anneal(kernel, target.start(), betas)
                bounds.append(math.log(chains) - log_weights.logsumexp(0))
            else:
                log_weights = _anneal(kernel, target(start), betas[::-1])
                bounds.append(log_weights.logsumexp(0) - math.log(chains))
    return torch.cat(bounds)


def _anneal(kernel: Kernel, state: State, betas: list[float]) -> Tensor:
    """Each chain's log weight, Σ (β' - β) log(p / r). Its exponential estimates p(x), or backwards 1 / p(x)."""
    target: Target = kernel.target
    log_weight = torch.zeros_like(state.log_density)
    for before, beta in zip(betas, betas[1:], strict=False):
        target.beta = 1.0
        log_r = target.log_start(state := target(state.values))
        log_weight += (beta - before) * (state.log_density - log_r)
        if 0 < beta < 1:
            target.beta = beta
            state = kernel(state._replace(log_density=log_r.lerp(state.log_density, beta)))
    return log_weight


def _exact_start(latents: Mapping[str, Tensor], like: State, images: slice, count: int) -> dict[str, Tensor]:
    """The `latents` of some `images`, for every chain."""
    need(latents, Mapping, "latents must hold each site's value by its name")
    for name, value in like.values.items():
        if getattr(latents.get(name), "shape", None) != (shape := (count, *value.shape[2:])):
            raise InputError(f"latents must hold {name}, of shape {list(shape)}, as simulate gives it")
    return {name: latents[name][images].to(value).expand_as(value) for name, value in like.values.items()}
