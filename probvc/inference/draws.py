"""Draws for ArviZ, through both its 0.x and its 1.x interface."""

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from pyro import poutine
from pyro.poutine.trace_struct import Trace
from torch import Tensor

from probvc import memory
from probvc.errors import whole_number
from probvc.inference.arguments import Callee, pair_or_run, unwrapped
from probvc.inference.latents import exact_samples, latents, observed, takes_any_shape
from probvc.inference.likelihood import check_samples, draws_at_once, particle_dim, particles, weighed_draws
from probvc.models.images import Images, as_images

_PLATES = {"groups": "group", "objects": "object", "parts": "part"}
_EVENTS = {
    "node_pose": ["pose"],
    "node_addr": ["template"],
    "node_ratio": ["side"],
    "background_switch": ["row", "column"],
    "image": ["channel", "row", "column"],
}
_LABELS = {
    "pose": ["x", "y", "log_scale", "angle", "depth"],
    "side": ["width", "height"],
    "channel": ["red", "green", "blue"],
}


@pair_or_run
@torch.no_grad()
def to_arviz(model: Callee, guide: Callee, x: Images, samples: int = 100, *, predictions: int = 20) -> Any:
    """Draws from the guide and from the model, as an `InferenceData` (ArviZ 0.x) or a `DataTree` (1.x).

    `posterior` and `prior` have each latent site over the dimensions `scene`, `object` and `part`, with NaN in a draw
    whose node is absent. `log_likelihood` has log p(x | z) for each scene, and `sample_stats` each draw's
    `log_weight`. The draws are independent, so R-hat and MCMC's ESS look perfect for any guide: judge it by
    `importance(...).pareto_k` instead.

    Args:
        model: A model, or any Pyro program with its arguments.
        guide: Its guide.
        x: Images [n, 3, H, W] in [0, 1], which become `observed_data`.
        samples: Draws from the guide, and from the prior, for each image.
        predictions: So many of the draws get an image in `posterior_predictive`, since images are large.

    Returns:
        One chain of `samples` draws.
    """
    x = as_images(x, unwrapped(model))
    samples, predictions = check_samples(samples, len(x)), whole_number(predictions, "predictions", least=0)
    with exact_samples(model):
        draws = _Draws(len(x), samples, dim := particle_dim(model, x))
        for p, q, log_weights in weighed_draws(model, guide, x, {}, samples, dim):
            draws.add_latents("posterior", q)
            draws.add_images(p, min(predictions, samples))
            draws.groups["sample_stats"]["log_weight"].append(log_weights)
        for done in range(0, samples, chunk := draws_at_once(model, x, dim)):
            with particles(min(chunk, samples - done), dim):
                prior = poutine.trace(model).get_trace(x)
            draws.add_latents("prior", prior)

    groups: dict[str, Any] = {
        group: {name: _one_chain(each) for name, each in sites.items()} for group, sites in draws.groups.items()
    }
    groups["observed_data"] = {name: value.cpu().numpy() for name, value in draws.data.items()}
    return arviz_data(groups, draws.dims, model)


def arviz_data(groups: dict[str, Any], dims: dict[str, list[str]], model: Callee) -> Any:
    """From arrays [chains, draws, ...] by group and site, and the names of each site's further dimensions."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0 on import
        import arviz

    labels = _LABELS | ({"pose": ["x", "y", "log_scale", "log_aspect", "depth"]} if takes_any_shape(model) else {})
    coords = {name: each for name, each in labels.items() if any(name in own for own in dims.values())}
    # One `dims` serves every group, but a site's log-likelihood has fewer dimensions than its values.
    per_scene: dict[str, Any] = {
        group: groups.pop(group) for group in ("log_likelihood", "sample_stats") if group in groups
    }
    scene = {name: ["scene"] for sites in per_scene.values() for name in sites}
    # Given the other version's arguments, 0.x silently makes one variable named "posterior".
    if arviz.__version__.startswith("0."):
        result = arviz.from_dict(**groups, coords=coords, dims=dims)
        result.extend(arviz.from_dict(**per_scene, dims=scene))
    else:
        result = arviz.from_dict(groups, coords=coords, dims=dims)
        result.update(arviz.from_dict(per_scene, dims=scene).children)
    return result


class _Draws:
    """Chunks of draws [draws, scenes, ...], by group and site, and the names of each site's dimensions."""

    def __init__(self, scenes: int, samples: int, particle_dim: int | None) -> None:
        self.scenes, self.samples, self.plated = scenes, samples, particle_dim is not None
        self.groups: dict[str, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
        self.dims: dict[str, list[str]] = {}
        self.data: dict[str, Tensor] = {}

    def add_latents(self, group: str, trace: Trace) -> None:
        sites: Any = trace.nodes
        values = {name: site["value"] for name, site in sites.items() if site["type"] == "sample"}
        for name in latents(trace):
            self.groups[group][name].append(self._named(sites[name], only_present(sites[name], values)))
        size = sum(chunks[0][0].nbytes for chunks in self.groups[group].values())
        memory.require(4 * self.samples * size, f"{self.samples} samples")

    def add_images(self, trace: Trace, predictions: int) -> None:
        """From a trace of the model, given draws from the guide."""
        for name, site in observed(trace).items():
            data = self._named(site, site["value"])
            self.data[name] = data[0]
            log_prob = site["fn"].log_prob(site["value"])
            self.groups["log_likelihood"][name].append(log_prob.reshape(len(data), self.scenes, -1).double().sum(-1))
            if predictions and (missing := predictions - sum(map(len, self.groups["posterior_predictive"][name]))):
                memory.require(2 * predictions * data[0].nbytes, f"{predictions} predictions")
                self.groups["posterior_predictive"][name].append(self._named(site, site["fn"].sample())[:missing])

    def _named(self, site: Any, value: Tensor) -> Tensor:
        """`value` without the dimensions of plates that its site is not in. Notes the names of those that remain."""
        plates = sorted(site["cond_indep_stack"], key=lambda plate: plate.dim)
        self.dims[site["name"]] = dims_of(site, self.plated)
        value = value.expand(torch.broadcast_shapes(value.shape, site["fn"].shape()))
        return value.reshape(*[1] * (not self.plated), *(plate.size for plate in plates), *site["fn"].event_shape)


def only_present(site: Any, values: Mapping[str, Tensor]) -> Tensor:
    """A site's entry in `values`, with NaN where its node is absent."""
    value = values[name := site["name"]]
    # A presence is absent only with its parent. Its own zeros are what its mean needs.
    for pres in (f"{_PLATES.get(plate.name)}_pres" for plate in site["cond_indep_stack"]):
        if pres != name and pres in values:
            value = value.where(values[pres][(..., *[None] * site["fn"].event_dim)] > 0, torch.nan)
    return value


def dims_of(site: Any, plated: bool) -> list[str]:
    """The names of a site's dimensions, without that of the draws, which is its first if they are `plated`."""
    plates = sorted(site["cond_indep_stack"], key=lambda plate: plate.dim)
    dims = [_PLATES.get(plate.name, plate.name) for plate in plates[plated:]]
    if dims and (dims[0] == "images" or not plated):
        dims[0] = "scene"
    return dims + _event_dims(site["name"], site["fn"].event_shape)


def _event_dims(name: str, shape: torch.Size) -> list[str]:
    known = _EVENTS.get(name) or _EVENTS.get(re.sub("^(group|object|part)_", "node_", name), [])
    if len(known) == len(shape) and all(
        len(_LABELS.get(dim, range(n))) == n for dim, n in zip(known, shape, strict=True)
    ):
        return known
    return [f"{name}_dim_{axis}" if axis else f"{name}_dim" for axis in range(len(shape))]


def _one_chain(chunks: list[Tensor]) -> Any:
    return torch.cat(chunks)[None].cpu().numpy()
