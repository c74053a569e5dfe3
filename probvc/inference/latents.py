"""The likeliest latents of any guide, and the images that any model draws: from those, or from its prior."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial, singledispatch
from typing import Any

import torch
from pyro import poutine
from pyro.distributions import Delta
from pyro.poutine.messenger import Messenger
from pyro.poutine.trace_struct import Trace
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from probvc.errors import InputError, whole_number
from probvc.inference.arguments import Callee, guide_or_run, model_or_run, need_keyword, pair_or_run, unwrapped
from probvc.models.images import Images, as_images
from probvc.models.program import Model


class Modes(Messenger):
    """Give each latent the mode of its distribution instead of a sample."""

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and not site_is_subsample(msg):
            mode = msg["fn"].mean if isinstance(msg["fn"], Delta) else msg["fn"].mode
            msg["value"] = mode.nan_to_num()  # a Bernoulli at exactly one half has NaN


@torch.no_grad()
def trace_modes(program: Callable[[], Any]) -> Trace:
    return poutine.trace(Modes()(program)).get_trace()


@singledispatch
def likeliest_of(model: object, guide: Callable[[], Any], x: Tensor, pixel_mask: Tensor | None = None) -> Trace:
    """From a `guide` that has its images already. A kind of model that can improve on the modes registers its way."""
    return trace_modes(guide)


@torch.no_grad()
def trace_likeliest(guide: Callee, x: Images, pixel_mask: Tensor | None = None) -> Trace:
    """The guide's trace at the likeliest latents: the mode of each given those before it, and any ascent from there."""
    x, model = as_images(x, unwrapped(guide), pixel_mask), getattr(unwrapped(guide), "model", None)
    trace = likeliest_of(model, partial(guide, x, **mask_option(pixel_mask, guide)), x, pixel_mask)
    for name, site in observed(trace).items():
        if site["value"].numel() == x.numel():
            raise InputError(f"this guide observes the images at {name!r}, as a model does; pass the guide instead")
    return trace


def mask_option(pixel_mask: Tensor | None, *programs: Callee) -> dict[str, Tensor]:
    """The keyword arguments that pass on any `pixel_mask`, which all of these programs must then take."""
    if pixel_mask is None:
        return {}
    for program in programs:
        need_keyword(program, "pixel_mask", "leave out hidden pixels")
    return {"pixel_mask": pixel_mask}


@guide_or_run
def likeliest(guide: Callee, x: Images, *, pixel_mask: Tensor | None = None) -> dict[str, Tensor]:
    """The likeliest value of each latent site, in its plate shape, ready for `poutine.condition`.

    Args:
        guide: Any guide. Each site takes its mode, given those before it; RICH's nodes then climb the model's joint.
        x: Images [n, 3, H, W] in [0, 1].
        pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.

    Returns:
        Each site's value by its name, such as `part_pose` [n, objects, parts, 5].
    """
    return latents(trace_likeliest(guide, x, pixel_mask))


def latents(trace: Trace) -> dict[str, Any]:
    sites = trace.iter_stochastic_nodes()
    return {name: site["value"] for name, site in sites if name != "image" and not site_is_subsample(site)}


def observed(trace: Trace) -> dict[str, Any]:
    """The sites that hold data. Pyro counts factors and deterministic sites as observed too."""
    sites: dict[str, Any] = {name: trace.nodes[name] for name in trace.observation_nodes}
    return {name: site for name, site in sites.items() if not site["infer"].keys() & {"is_auxiliary", "_deterministic"}}


@pair_or_run
@torch.no_grad()
def reconstruct(model: Callee, guide: Callee, x: Images, *, pixel_mask: Tensor | None = None) -> Tensor:
    """The images that the likeliest latents render to. With `pixel_mask`, hidden pixels are filled in.

    Args:
        model: A model, or any Pyro program with its arguments.
        guide: Its guide.
        x: Images [n, 3, H, W] in [0, 1].
        pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.

    Returns:
        Images [n, 3, H, W] in [0, 1].
    """
    found = likeliest(guide, x, pixel_mask=pixel_mask)
    options = {"shape": x.shape[2:]} if takes_any_shape(unwrapped(guide)) else {}
    return rendering(poutine.condition(model, found), len(x), **options)


def rendering(model: Callee, count: int, **options: Any) -> Tensor:
    """Run any model without data, and return its images [count, 3, H, W] without their pixel noise."""
    need_keyword(model, "batch_size", "run without images")
    sites: Any = poutine.trace(model).get_trace(batch_size=count, **options).nodes
    returned = sites["_RETURN"]["value"]  # VCT returns its images, since it may observe codes or a list of pixels
    if hasattr(returned, "image"):
        return returned.image.flatten(0, -4).clamp(0, 1)
    if "concepts" not in sites and "image" not in sites:
        raise InputError("this model has no site named image, so there is nothing to draw")
    mean: Tensor = returned if "concepts" in sites else sites["image"]["fn"].mean
    if isinstance(returned, Tensor) and returned.shape == mean.shape:  # a likelihood such as Cauchy's has no mean
        mean = mean.where(mean.isfinite(), returned)
    return mean.flatten(0, -4).clamp(0, 1)


def takes_any_shape(program: object) -> bool:
    """Whether this is a model, or a guide of one, that takes images as they are rather than as squares of one size."""
    model = getattr(program, "model", program)
    return isinstance(model, Model) and model.config.input_size is None


@model_or_run
@torch.no_grad()
def generate(model: Callee, count: int) -> Tensor:
    """Scenes from the prior, without pixel noise.

    Args:
        model: A model, or a handler around one.
        count: How many.

    Returns:
        Images [count, 3, H, W] in [0, 1].
    """
    count = whole_number(count, "count")
    with exact_samples(model):
        return rendering(heeding_factors(unwrapped(model), model, count), count)


@singledispatch
def heeding_factors(model: object, program: Callee, count: int) -> Callee:
    """Running a `program` forward ignores its `model`'s factors. A kind of model that has some registers its way."""
    return program


def exact_samples(model: Callee) -> AbstractContextManager[None]:
    """`Model.exact_samples`, for a program that may be a plain function."""
    model = unwrapped(model)
    return model.exact_samples() if isinstance(model, Model) else nullcontext()
