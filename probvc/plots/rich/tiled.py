"""Pictures of a tiled RICH: outlines drawn over images of any shape, and its templates."""

from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pyro import poutine
from torch import Tensor

from probvc.distributions import logits_of
from probvc.inference.latents import latents, rendering, trace_likeliest
from probvc.inference.rich.parsing import outlines_in
from probvc.inference.rich.traces import chances_of, tree_of
from probvc.models.rich import RICHModel
from probvc.models.rich.canvas import Tiled
from probvc.nn.rich.contrast import from_contrast
from probvc.nn.rich.tiles import resample
from probvc.plots.grids import LEAST_SHARE, image_grid, label_color, to_picture

_SIDE = 320
_ROWS_AT_ONCE = 512


def outlined(picture: Image.Image, labels: Tensor | NDArray[Any], width: int = 1) -> Image.Image:
    """Draw on `picture` a line of its own colour just inside each region of `labels` [height, width]."""
    regions = labels.cpu().numpy() if isinstance(labels, Tensor) else labels
    for top in range(0, len(regions), _ROWS_AT_ONCE):
        above = min(top, width)
        own = regions[top - above : top + _ROWS_AT_ONCE + width]
        padded, (rows, columns) = np.pad(own, width), own.shape
        corners = (0, width), (2 * width, width), (width, 0), (width, 2 * width)
        edge = (own > 0) & np.any([padded[y : y + rows, x : x + columns] != own for y, x in corners], 0)
        lines = np.zeros((rows, columns, 4), np.uint8)
        shown, places = np.unique(own[edge], return_inverse=True)
        lines[edge] = np.reshape([(*label_color(label, 60), 255) for label in shown.tolist()], (-1, 4))[places]
        layer = Image.fromarray(lines[above : above + _ROWS_AT_ONCE])
        picture.paste(layer, (0, top), layer)
    return picture


@torch.no_grad()
def parse_sheet(model: RICHModel, guide: Callable[..., Any], batches: Iterable[Tensor]) -> Image.Image:
    """Three rows: the images of these batches, their nodes' outlines, and what those render to."""
    columns = []
    for x in batches:
        shape, trace = (x.shape[2], x.shape[3]), trace_likeliest(guide, x)
        labels = torch.from_numpy(outlines_in(model, tree_of(trace), chances_of(trace), x).labels())
        rendered = rendering(poutine.condition(model, latents(trace)), len(x), shape=shape)
        shown = max(1, round(shape[0] * _SIDE / max(shape))), max(1, round(shape[1] * _SIDE / max(shape)))
        labels = torch.nn.functional.interpolate(labels[:, None].float(), shown, mode="nearest-exact")[:, 0].long()
        for image, own, drawn in zip(resample(x, shown), labels, rendered, strict=True):
            columns.append([to_picture(image), outlined(to_picture(image), own), to_picture(resample(drawn, shown))])
    return image_grid(zip(*columns, strict=True), _SIDE)


@torch.no_grad()
def patch_pictures(model: RICHModel) -> list[Image.Image]:
    """Each active template, with its mean appearance, on the usual background's mean colour."""
    level = next(each for each in model.levels if each.name == cast(Tiled, model.canvas).things)
    usual = model.scene_prior().mean if level is model.levels[0] else model.standard_normal(model.patches.what_dim).mean
    child = level.prior(usual.view(*[1] * -model.images_dim, -1))
    shares = logits_of(model.addr_prior(level, child)).flatten().softmax(0)
    addr = torch.eye(len(shares)).to(shares)
    what = model.what_prior(level, child, addr).mean.reshape(-1, model.patches.what_dim).expand(len(addr), -1)
    drawn = resample(model.patches(addr, what)[:, :3].expand(-1, 3, -1, -1), (96, 96))
    if not model.config.figure:
        backgrounds, scene = model.backgrounds, model.backgrounds.scene_logits.argmax()
        behind = backgrounds.mean[scene, :, 0] + backgrounds.scenes[scene, 0].flatten(1).median(1).values
        drawn = behind[:, None, None] + backgrounds.usual_unit * from_contrast(drawn)
    pictures = []
    for template in (shares >= min(LEAST_SHARE, float(shares.max()))).nonzero()[:, 0].tolist():
        pictures.append(to_picture(drawn[template]))
        ImageDraw.Draw(pictures[-1]).text((3, 1), str(template), "white", stroke_width=1, stroke_fill="black")
    return pictures
