"""Posterior draws for ArviZ, through both its 0.x and its 1.x interface."""

import warnings
from typing import Any

import torch
from pyro.poutine.trace_struct import Trace
from torch import Tensor

from probvc import memory
from probvc.inference.latents import exact_samples, latents
from probvc.inference.likelihood import Callee, check_samples, particle_dim, weighed_draws
from probvc.models.images import Images, as_images

_PLATES = {"images": "scene", "groups": "group", "objects": "object", "parts": "part"}
_EVENTS = {"pose": "pose", "addr": "template", "ratio": "side"}
_LABELS = {"pose": ["x", "y", "log_scale", "angle", "depth"], "side": ["width", "height"]}


@torch.no_grad()
def to_arviz(model: Callee, guide: Callee, x: Images, samples: int = 100) -> Any:
    """Draws from the guide, as an `InferenceData` (ArviZ 0.x) or a `DataTree` (1.x).

    `posterior` has each latent site over the dimensions `scene`, `object` and `part`; `sample_stats` has each
    draw's `log_weight`. The draws are independent, so R-hat and MCMC's ESS look perfect for any guide: judge it
    by `importance(...).pareto_k` instead.

    Args:
        model: A model, or any Pyro program with its arguments.
        guide: Its guide.
        x: Images [n, 3, H, W] in [0, 1].
        samples: Draws from the guide for each image.

    Returns:
        One chain of `samples` draws.
    """
    x = as_images(x, model)
    check_samples(samples, len(x))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0 on import
        import arviz

    draws: dict[str, list[Tensor]] = {}
    dims: dict[str, list[str]] = {"log_weight": ["scene"]}
    log_weights = []
    with exact_samples(model):
        for trace, weights in weighed_draws(model, guide, x, {}, samples, particle_dim(model, x)):
            log_weights.append(weights)
            for name in latents(trace):
                value, dims[name] = _named(trace, name)
                draws.setdefault(name, []).append(value)
            memory.require(2 * samples * sum(chunks[0][0].nbytes for chunks in draws.values()), f"{samples} samples")

    def one_chain(chunks: list[Tensor]) -> Any:
        return torch.cat(chunks)[None].cpu().numpy()

    posterior = {name: one_chain(chunks) for name, chunks in draws.items()}
    groups: dict[str, Any] = {"posterior": posterior, "sample_stats": {"log_weight": one_chain(log_weights)}}
    coords = {name: labels for name, labels in _LABELS.items() if any(name in each for each in dims.values())}
    # Given the other version's arguments, 0.x silently makes one variable named "posterior".
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, coords=coords, dims=dims)
    return arviz.from_dict(groups, coords=coords, dims=dims)


def _named(trace: Trace, name: str) -> tuple[Tensor, list[str]]:
    """A site's value without the dimensions of plates that it is not in, and the names of those that remain."""
    site: Any = trace.nodes[name]
    value, event_shape = site["value"], site["fn"].event_shape
    plates = sorted(site["cond_indep_stack"], key=lambda plate: plate.dim)  # the particles come first
    value = value.reshape(*(plate.size for plate in plates), *event_shape)
    event = [_EVENTS.get(name.rpartition("_")[2], f"{name}_dim")] if event_shape else []
    return value, [_PLATES.get(plate.name, plate.name) for plate in plates[1:]] + event
