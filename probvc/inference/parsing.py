"""The likeliest tree of an image, as latents, as a picture, and as the records of `scenes.jsonl`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pyro import poutine
from pyro.distributions import Delta
from pyro.poutine.messenger import Messenger
from pyro.poutine.trace_struct import Trace
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from probvc.data.source import letterbox_margins
from probvc.nn.frames import wrap
from probvc.nn.render import Nodes
from probvc.nn.templates import SPREAD, mean_color

DIAMETER = 2 * math.sqrt(2) * SPREAD
"""A part's `size` over its frame's: the diameter of a disc whose ink is spread as widely as the part's."""


class _Modes(Messenger):
    """Give each latent the mode of its distribution instead of a sample."""

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and not site_is_subsample(msg):
            mode = msg["fn"].mean if isinstance(msg["fn"], Delta) else msg["fn"].mode
            msg["value"] = mode.nan_to_num()  # a Bernoulli at exactly one half has NaN


@dataclass(frozen=True)
class Pixels:
    """Converts the model's coordinates, in which the padded image is [-1, 1]², to a source image's pixels."""

    height: int
    width: int

    @property
    def unit(self) -> float:
        return max(self.height, self.width) / 2

    def point(self, position: Tensor) -> Tensor:
        return (position + 1) * self.unit - position.new_tensor(letterbox_margins(self.height, self.width))


@torch.no_grad()
def trace_likeliest(guide: Callable[..., Any], x: Tensor, **options: Any) -> Trace:
    """Run the guide, taking the mode of each latent given those before it."""
    return poutine.trace(_Modes()(guide)).get_trace(x, **options)


def likeliest(guide: Callable[..., Any], x: Tensor, *, pixel_mask: Tensor | None = None) -> dict[str, Tensor]:
    """The likeliest value of each latent site, in its plate shape, ready for `poutine.condition`."""
    trace = trace_likeliest(guide, x, **({} if pixel_mask is None else {"pixel_mask": pixel_mask}))
    return latents(trace)


def latents(trace: Trace) -> dict[str, Any]:
    sites = trace.iter_stochastic_nodes()
    return {name: site["value"] for name, site in sites if name != "image" and not site_is_subsample(site)}


@torch.no_grad()
def reconstruct(
    model: Callable[..., Any], guide: Callable[..., Any], x: Tensor, *, pixel_mask: Tensor | None = None
) -> Tensor:
    """The images that the likeliest latents render to. With `pixel_mask`, hidden pixels are filled in."""
    return rendering(poutine.condition(model, likeliest(guide, x, pixel_mask=pixel_mask)), len(x))


def rendering(model: Callable[..., Any], count: int) -> Tensor:
    """Run any model without data, and return its images [count, 3, H, W] without their pixel noise."""
    sites: Any = poutine.trace(model).get_trace(batch_size=count).nodes
    mean: Tensor = sites["image"]["fn"].mean if "image" in sites else sites["_RETURN"]["value"]  # VCT observes codes
    return mean.flatten(0, -4).clamp(0, 1)


def parse(guide: Callable[..., Any], x: Tensor) -> list[dict[str, Any]]:
    """RICH's likeliest parse of each image, as in a line of `scenes.jsonl`, in the pixels of `x`."""
    return records(trace_likeliest(guide, x), [Pixels(*x.shape[-2:])] * len(x))


def records(trace: Trace, sources: Sequence[Pixels]) -> list[dict[str, Any]]:
    """Describe the trees in a guide's trace. Objects, and the parts in each, come in the order of their cells."""
    sites: Any = trace.nodes
    objects, parts = (sites["_RETURN"]["value"][name] for name in ("object", "part"))

    def describe(level: str, nodes: Nodes, at: tuple[int, int, int], extent: float) -> dict[str, Any]:
        frame, pixels = nodes.frame[at], sources[at[0]]
        x, y = pixels.point(frame[:2]).tolist()
        return {
            "x": round(x, 2),
            "y": round(y, 2),
            "size": round(extent * math.exp(frame[2]) * pixels.unit, 2),
            "angle": round(float(wrap(frame[3])), 3),
            "depth": round(float(nodes.depth[at]), 3),
            "probability": round(float(sites[f"{level}_pres"]["fn"].probs[at]), 4),
        }

    scenes: list[dict[str, Any]] = [{"width": each.width, "height": each.height, "objects": []} for each in sources]
    for image, cell, _ in objects.pres.nonzero().tolist():
        found = describe("object", objects, (image, cell, 0), 2 * float(objects.box[image, cell].max()))
        found["parts"] = [
            {
                **describe("part", parts, (image, cell, slot), DIAMETER),
                "template": int(parts.addr[image, cell, slot].argmax()),
                "color": [round(channel, 3) for channel in mean_color(parts.what[image, cell, slot]).tolist()],
            }
            for slot in parts.pres[image, cell].nonzero()[:, 0].tolist()
        ]
        scenes[image]["objects"].append(found)
    return scenes
