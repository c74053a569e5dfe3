"""RICH's pictures: parses drawn over their images, masks, faults, and the templates."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pyro import poutine
from torch import Tensor

from probvc.data.source import letterbox, letterbox_margins
from probvc.errors import InputError
from probvc.inference.latents import latents, rendering, trace_likeliest
from probvc.inference.rich.matching.trees import DIAMETER, Pixels
from probvc.inference.rich.parsing import tree_of
from probvc.models.images import Images, as_images
from probvc.models.rich import RICHModel, objects_and_parts, walk
from probvc.nn.networks import shrink
from probvc.nn.rich.frames import compose
from probvc.nn.rich.matching.templates import to_mask
from probvc.nn.rich.nodes import Nodes
from probvc.plots.grids import image_grid, to_picture
from probvc.plots.rich.learned import parse_sheet, patch_pictures

_IN_USE = 0.002  # the share of parts below which a template is not shown


def overlay(picture: Image.Image, tree: dict[str, Nodes], index: int) -> Image.Image:
    """Image `index`'s objects as white boxes, and its parts as boxes in their template's colour."""
    picture = picture.copy()
    pen, pixels = ImageDraw.Draw(picture), Pixels(picture.height, picture.width)
    objects, parts = objects_and_parts(tree)
    assert parts.addr is not None

    def draw_box(frame: Tensor, half: Tensor | float, color: Any) -> None:
        corners = frame.new_tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half
        points = pixels.point(compose(frame, torch.nn.functional.pad(corners, (0, 2)))[:, :2])
        pen.polygon(points.flatten().tolist(), outline=color, width=max(1, round(pixels.unit / 128)))

    for cell, slot in (objects.pres * parts.pres)[index].nonzero().tolist():
        template = int(parts.addr[index, cell, slot].argmax())
        draw_box(parts.frame[index, cell, slot], DIAMETER / 2, _template_color(template))
    for name, nodes, alive in walk(tree):
        if nodes.box is not None:
            shown = alive[index] > 0
            for frame, box in zip(nodes.frame[index][shown], nodes.box[index][shown], strict=True):
                draw_box(frame, box, "white" if name == "object" else "gray")
    return picture


@torch.no_grad()
def parse_grid(model: RICHModel, guide: Callable[..., Any], x: Images) -> Image.Image:
    """Three rows: the images, their likeliest parses, and what those render to."""
    x = as_images(x, guide)
    if model.config.tiled:
        return parse_sheet(model, guide, [x])
    tree = tree_of(trace := trace_likeliest(guide, x))
    side = 192
    # Drawn large and dimmed, so that the lines come out smooth and stand out.
    dimmed = (to_picture(0.55 * image).resize((2 * side, 2 * side), Image.Resampling.BICUBIC) for image in x)
    parses = [overlay(picture, tree, index) for index, picture in enumerate(dimmed)]
    return image_grid([x, parses, rendering(poutine.condition(model, latents(trace)), len(x))], side)


def label_picture(labels: NDArray[Any]) -> Image.Image:
    """Each pixel's value is its label. Up to 255 labels, a palette also makes them easy to see."""
    if labels.max() > 255:
        return Image.fromarray(labels.astype(np.uint16))
    picture = Image.fromarray(labels.astype(np.uint8))
    picture.putpalette(
        [0, 0, 0, *(channel for label in range(labels.max()) for channel in _template_color(label))], "RGB"
    )
    return picture


def blame_grid(scored: Iterable[tuple[Image.Image, dict[str, Any]]], side: int = 192) -> Image.Image:
    """Each picture with its surprise, and a ring around what is to blame."""
    tiles = []
    for picture, score in scored:
        tiles.append(Image.fromarray(letterbox(np.asarray(picture), side)))
        pen, text = ImageDraw.Draw(tiles[-1]), f"{score['surprise']:.1f}"
        if blame := score["blame"]:
            place = (
                np.add((blame["x"], blame["y"]), letterbox_margins(picture.height, picture.width))
                * side
                / max(picture.size)
            )
            for radius, color in (side / 7, "black"), (side / 7 - 2, "white"):
                pen.ellipse([*(place - radius), *(place + radius)], outline=color, width=2)
            text += f" {blame['fault']}"
        pen.text((4, 2), text, "white", stroke_width=1, stroke_fill="black")
    return image_grid((tiles[start : start + 8] for start in range(0, len(tiles), 8)), side)


def template_grid(model: RICHModel) -> Image.Image:
    """The templates in use, each with its number and in the colour of its boxes, or else in its own texture."""
    if not isinstance(model, RICHModel):
        raise InputError(f"template_grid needs the model of a RICH run, not a {type(model).__name__}")
    pictures = template_pictures(model)
    return image_grid(pictures[start : start + 12] for start in range(0, len(pictures), 12))


@torch.no_grad()
def template_pictures(model: RICHModel) -> list[Image.Image]:
    if model.config.tiled:
        return patch_pictures(model)
    logits = torch.nn.functional.interpolate(model.memory.templates()[:, :1], 96, mode="bilinear")
    pictures = []
    for template in (model.memory.usage >= min(_IN_USE, model.memory.usage.max().item())).nonzero()[:, 0].tolist():
        color = logits.new_tensor(_template_color(template))[:, None, None] / 255
        if model.memory.textures is not None:
            color = (0.55 * (1 + shrink(model.memory.texture(), 96)[template])).clamp(0, 1)
        pictures.append(to_picture(to_mask(logits[template]) * color))
        ImageDraw.Draw(pictures[-1]).text((3, 1), str(template), "white")
    return pictures


def _template_color(template: int) -> tuple[int, ...]:
    hue = template * 0.381966 % 1  # the golden angle keeps any few templates apart
    return tuple(round(90 + 165 * channel) for channel in colormaps["hsv"](hue)[:3])
