"""Pictures of a tiled RICH: outlines drawn over images of any shape, and its templates."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image, ImageDraw
from torch import Tensor

from probvc.inference.latents import reconstruct, trace_likeliest
from probvc.inference.rich.outlines import Outlines
from probvc.inference.rich.traces import tree_of
from probvc.models.rich import RICHModel
from probvc.nn.rich.contrast import from_contrast
from probvc.nn.rich.tiles import resample
from probvc.plots.grids import LEAST_SHARE, image_grid, to_picture

_SIDE = 320


def outlined(picture: Image.Image, labels: Tensor) -> Image.Image:
    """`picture`, with a line of its own colour just inside each region of `labels` [height, width]."""
    own, pixels = labels.cpu().numpy(), np.array(picture)
    reach = max(1, round(max(own.shape) / 400))
    padded, (height, width) = np.pad(own, reach), own.shape
    corners = (0, reach), (2 * reach, reach), (reach, 0), (reach, 2 * reach)
    edge = (own > 0) & np.any([padded[top : top + height, left : left + width] != own for top, left in corners], 0)
    pixels[edge] = 60 + 195 * colormaps["hsv"](own[edge] * 0.381966 % 1)[:, :3]  # the golden angle parts neighbours
    return Image.fromarray(pixels)


@torch.no_grad()
def parse_sheet(model: RICHModel, guide: Callable[..., Any], batches: Iterable[Tensor]) -> Image.Image:
    """Three rows: the images of these batches, their objects' outlines, and what those render to."""
    columns = []
    for x in batches:
        shape = x.shape[2], x.shape[3]
        labels = Outlines(model, tree_of(trace_likeliest(guide, x))["part"], shape).labels()
        shown = max(1, round(shape[0] * _SIDE / max(shape))), max(1, round(shape[1] * _SIDE / max(shape)))
        labels = torch.nn.functional.interpolate(labels[:, None].float(), shown, mode="nearest-exact")[:, 0].long()
        for image, own, drawn in zip(resample(x, shown), labels, reconstruct(model, guide, x), strict=True):
            columns.append([to_picture(image), outlined(to_picture(image), own), to_picture(resample(drawn, shown))])
    return image_grid(zip(*columns, strict=True), _SIDE)


@torch.no_grad()
def patch_pictures(model: RICHModel) -> list[Image.Image]:
    """Each active template, with its mean appearance, on the usual background's mean colour."""
    level, scenery = model.levels[0], model.scenery
    shares = level.prior(model.scene_prior().mean[None, None]).kind_logits.flatten().softmax(0)
    addr, usual = torch.eye(len(shares)).to(shares), scenery.scene_logits.argmax()
    behind = scenery.mean[usual, :, 0] + scenery.scenes[usual, 0].flatten(1).median(1).values
    contrast = resample(model.patches(addr, level.appearance.what_prior(addr).mean)[:, :3], (96, 96))
    pictures = []
    for template in (shares >= min(LEAST_SHARE, float(shares.max()))).nonzero()[:, 0].tolist():
        pictures.append(to_picture(behind[:, None, None] + scenery.usual_unit * from_contrast(contrast[template])))
        ImageDraw.Draw(pictures[-1]).text((3, 1), str(template), "white", stroke_width=1, stroke_fill="black")
    return pictures
