"""RICH's pictures: parses drawn over their images, and the templates."""

from collections.abc import Callable
from typing import Any

import torch
from matplotlib import colormaps
from PIL import Image, ImageDraw
from torch import Tensor

from probvc.inference.parsing import DIAMETER, Pixels, reconstruct, trace_likeliest
from probvc.models import RICHModel
from probvc.nn.frames import compose
from probvc.nn.render import Nodes
from probvc.nn.templates import to_mask
from probvc.plots.grids import image_grid, to_picture

_IN_USE = 0.002  # the share of parts below which a template is not shown


def overlay(picture: Image.Image, tree: dict[str, Nodes], index: int) -> Image.Image:
    """Image `index`'s objects as white boxes, and its parts as boxes in their template's colour."""
    picture = picture.copy()
    pen, pixels = ImageDraw.Draw(picture), Pixels(picture.height, picture.width)
    objects, parts = tree["object"], tree["part"]
    assert objects.box is not None and parts.addr is not None

    def draw_box(frame: Tensor, half: Tensor | float, color: Any) -> None:
        corners = frame.new_tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half
        points = pixels.point(compose(frame, torch.nn.functional.pad(corners, (0, 2)))[:, :2])
        pen.polygon(points.flatten().tolist(), outline=color, width=max(1, round(pixels.unit / 128)))

    for cell, slot in (objects.pres * parts.pres)[index].nonzero().tolist():
        template = int(parts.addr[index, cell, slot].argmax())
        draw_box(parts.frame[index, cell, slot], DIAMETER / 2, _template_color(template))
    for cell, _ in objects.pres[index].nonzero().tolist():
        draw_box(objects.frame[index, cell, 0], objects.box[index, cell, 0], "white")
    return picture


def parse_grid(model: RICHModel, guide: Callable[..., Any], x: Tensor) -> Image.Image:
    """Three rows: the images, their likeliest parses, and what those render to."""
    tree: Any = trace_likeliest(guide, x).nodes["_RETURN"]["value"]
    side = 192
    # Drawn large and dimmed, so that the lines come out smooth and stand out.
    dimmed = (to_picture(0.55 * image).resize((2 * side, 2 * side), Image.Resampling.BICUBIC) for image in x)
    parses = [overlay(picture, tree, index) for index, picture in enumerate(dimmed)]
    return image_grid([x, parses, reconstruct(model, guide, x)], side)


@torch.no_grad()
def template_grid(model: RICHModel) -> Image.Image:
    """The templates in use, each with its number and in the colour of its boxes."""
    logits = torch.nn.functional.interpolate(model.memory.templates()[:, :1], 96, mode="bilinear")
    pictures = []
    for template in (model.memory.usage >= min(_IN_USE, model.memory.usage.max().item())).nonzero()[:, 0].tolist():
        color = logits.new_tensor(_template_color(template))[:, None, None] / 255
        pictures.append(to_picture(to_mask(logits[template]) * color))
        ImageDraw.Draw(pictures[-1]).text((3, 1), str(template), "white")
    return image_grid(pictures[start : start + 12] for start in range(0, len(pictures), 12))


def _template_color(template: int) -> tuple[int, ...]:
    hue = template * 0.381966 % 1  # the golden angle keeps any few templates apart
    return tuple(round(90 + 165 * channel) for channel in colormaps["hsv"](hue)[:3])
