"""The likeliest latents of any guide, and the images that any model draws from them."""

from collections.abc import Callable
from typing import Any

import torch
from pyro import poutine
from pyro.distributions import Delta
from pyro.poutine.messenger import Messenger
from pyro.poutine.trace_struct import Trace
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from probvc.inference.kinds import is_tiled
from probvc.models.images import Images, as_images
from probvc.models.rich import Scene


class _Modes(Messenger):
    """Give each latent the mode of its distribution instead of a sample."""

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and not site_is_subsample(msg):
            mode = msg["fn"].mean if isinstance(msg["fn"], Delta) else msg["fn"].mode
            msg["value"] = mode.nan_to_num()  # a Bernoulli at exactly one half has NaN


@torch.no_grad()
def trace_likeliest(guide: Callable[..., Any], x: Images, **options: Any) -> Trace:
    """Run the guide, taking the mode of each latent given those before it."""
    return poutine.trace(_Modes()(guide)).get_trace(as_images(x, guide, options.get("pixel_mask")), **options)


def likeliest(guide: Callable[..., Any], x: Images, *, pixel_mask: Tensor | None = None) -> dict[str, Tensor]:
    """The likeliest value of each latent site, in its plate shape, ready for `poutine.condition`."""
    trace = trace_likeliest(guide, x, **({} if pixel_mask is None else {"pixel_mask": pixel_mask}))
    return latents(trace)


def latents(trace: Trace) -> dict[str, Any]:
    sites = trace.iter_stochastic_nodes()
    return {name: site["value"] for name, site in sites if name != "image" and not site_is_subsample(site)}


@torch.no_grad()
def reconstruct(
    model: Callable[..., Any], guide: Callable[..., Any], x: Images, *, pixel_mask: Tensor | None = None
) -> Tensor:
    """The images that the likeliest latents render to. With `pixel_mask`, hidden pixels are filled in."""
    found = likeliest(guide, x, pixel_mask=pixel_mask)
    return rendering(poutine.condition(model, found), len(x), **({"shape": x.shape[2:]} if is_tiled(guide) else {}))


def rendering(model: Callable[..., Any], count: int, **options: Any) -> Tensor:
    """Run any model without data, and return its images [count, 3, H, W] without their pixel noise."""
    sites: Any = poutine.trace(model).get_trace(batch_size=count, **options).nodes
    returned = sites["_RETURN"]["value"]  # VCT returns its images, since it may observe codes or a list of pixels
    if isinstance(returned, Scene):
        return returned.image.flatten(0, -4).clamp(0, 1)
    mean: Tensor = returned if "concepts" in sites else sites["image"]["fn"].mean
    return mean.flatten(0, -4).clamp(0, 1)
