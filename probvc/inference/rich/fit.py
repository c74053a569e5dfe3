"""Measure how well the model, at the likeliest parse, explains an image."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import torch
from jaxtyping import Float
from pyro import poutine
from pyro.poutine.trace_struct import Trace
from torch import Tensor
from torch.nn.functional import avg_pool2d

from probvc.guides.rich.typical import Misfit
from probvc.inference.rich.ascent import background_in
from probvc.inference.rich.traces import chances_of, tree_of
from probvc.models.rich import RICHModel
from probvc.models.rich.canvas import Tiled
from probvc.models.rich.scene import in_a_row
from probvc.nn.rich.tiles import DISC, USUAL_HALF
from probvc.nn.rich.windows import Boxes, Present, close_pairs

_BLOCK = 4  # pixels are averaged in blocks of this side, since no node draws a fine texture
_NOISE_MEAN = 1.5  # the mean energy of blocks of pure noise, over their median
_COARSEST, _HAZE = 16, 0.01  # the most energy of noise in blocks: times that between neighbours, and for each pixel
_ONE_OBJECT = 100  # about the energy of one faint object, so that a blank image has little unexplained


class Fit(NamedTuple):
    """Sums over an image, which therefore add up over its tiles. Energies are squared contrasts."""

    pixels: float
    energy: float
    unexplained: float
    drawn: float
    noise: float
    """The energy that the pixel noise alone would have."""
    nodes: float = 0
    area: float = 0
    overlap: float = 0
    log_width: float = 0
    light: float = 0
    """The mean square of the light's latents, for each pixel."""

    @classmethod
    def total(cls, fits: Iterable["Fit"]) -> "Fit":
        return cls(*map(sum, zip(*fits, strict=True)))

    @property
    def misfit(self) -> Misfit:
        log_width = self.log_width / max(self.nodes, 1)
        return Misfit(
            unexplained=math.log(0.03 + self.unexplained / (self.energy + _ONE_OBJECT)),
            overlap=self.overlap / (self.nodes + 4),
            large=log_width,
            small=-log_width,
            noise=math.log(0.02 + self.noise / self.pixels * self.area / (self.drawn + 1)),
            background=math.log(0.1 + self.light / self.pixels),
        )


@torch.no_grad()
def tiled_fits(model: RICHModel, trace: Trace, x: Tensor) -> list[Fit]:
    """From a trace of a tiled model's guide on the images `x`, whatever threshold it was run with."""
    x = model.observed(x).x
    canvas, shape, chances = cast(Tiled, model.canvas), (x.shape[2], x.shape[3]), chances_of(trace)
    contrast = canvas.left_for_nodes(x, background_in(model, trace, shape))
    likely = {name: replace(each, pres=(chances[name] > 0.5).to(x)) for name, each in tree_of(trace).items()}
    drawn = model.patches.render(nodes := in_a_row(likely, canvas.things), shape)[:, : contrast.shape[1]]
    sites: Any = trace.nodes
    light = sites["background_what"]["value"] if "background_what" in sites else contrast.new_zeros(len(contrast), 1)
    boxes = Present.of(nodes).boxes(nodes)
    area, log_width = math.pi * (DISC * boxes.half).prod(1), (boxes.half / USUAL_HALF).log().mean(1)
    if model.config.figure:  # it is meant for things of many sizes
        log_width = torch.zeros_like(area)
    of_nodes = torch.stack([torch.ones_like(area), area, _overlaps(boxes), log_width], 1)
    sums = of_nodes.new_zeros(len(contrast), 4).index_add(0, boxes.image, of_nodes)
    oddness = light.flatten(1).square().mean(1) * contrast[0, 0].numel()
    return [Fit(*row) for row in torch.column_stack([_energies(contrast, drawn), sums, oddness]).tolist()]


@torch.no_grad()
def tree_fits(model: RICHModel, trace: Trace, x: Tensor) -> list[Fit]:
    """From a trace of a tree's guide on the images `x`. Its priors are learned, so only the pixels are judged."""
    scene = poutine.replay(model.forward, trace)(batch_size=len(x))
    behind = 0 if scene.background is None else scene.background
    sums = _energies(x - behind, scene.image - behind)
    # The usual pixel is background, so its energy counts as unexplained even where nodes have been laid over it.
    ground = ((x - behind).square().sum(1).flatten(1).median(1).values - _HAZE) * sums[:, 0] - sums[:, 4]
    sums[:, 2] = sums[:, 2].maximum(ground)
    return [Fit(*row) for row in sums.tolist()]


def _energies(seen: Tensor, drawn: Tensor) -> Float[Tensor, "n 5"]:
    """The first fields of `Fit`."""
    coarse_seen, coarse_drawn = avg_pool2d(seen, _BLOCK), avg_pool2d(drawn, _BLOCK)
    energy, error, own = (
        _BLOCK**2 * each.square().sum(1).flatten(1) for each in (coarse_seen, coarse_seen - coarse_drawn, coarse_drawn)
    )
    steps = seen[..., ::_BLOCK, :-1:_BLOCK] - seen[..., ::_BLOCK, 1::_BLOCK]
    pixels = seen.new_full((len(seen),), seen[0, 0].numel())
    noise = pixels * steps.square().sum(1).flatten(1).median(1).values
    # The usual block's error is excused as noise, but not that of a smooth background of the wrong colour.
    excused = (_NOISE_MEAN * error.shape[1] * error.median(1).values).minimum(_COARSEST * noise + _HAZE * pixels)
    unexplained = (error.sum(1) - excused).relu()
    return torch.stack([pixels, energy.sum(1), unexplained, own.sum(1), noise], 1)


def _overlaps(boxes: Boxes) -> Float[Tensor, " nodes"]:
    """For each node, how deep it lies in later ones: 0 where their ellipses touch, and 1 where their centres meet."""
    a, b = close_pairs(boxes)
    apart = ((boxes.centre[a] - boxes.centre[b]) / (DISC * (boxes.half[a] + boxes.half[b]))).norm(dim=1)
    return apart.new_zeros(len(boxes.image)).index_add(0, a, (1 - apart).relu())
