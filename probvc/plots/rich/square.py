"""Pictures of a square model's trees: parses drawn over their images, faults, and the templates."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from pyro import poutine
from torch import Tensor

from probvc.data.source import letterbox, letterbox_margins
from probvc.inference.latents import latents, rendering, trace_likeliest
from probvc.inference.rich.square.trees import DIAMETER, Pixels
from probvc.inference.rich.traces import tree_of
from probvc.models.rich import RICHModel
from probvc.models.rich.scene import flat_parts, walk
from probvc.nn.networks import shrink
from probvc.nn.rich.frames import compose
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.templates import to_mask
from probvc.plots.grids import LEAST_SHARE, image_grid, label_color, to_picture


def overlay(picture: Image.Image, tree: dict[str, Nodes], index: int) -> Image.Image:
    """Image `index`'s objects as white boxes, and its parts as boxes in their template's colour."""
    picture = picture.copy()
    pen, pixels = ImageDraw.Draw(picture), Pixels(picture.height, picture.width)
    parts = flat_parts(tree)
    assert parts.addr is not None

    def draw_box(frame: Tensor, half: Tensor | float, color: Any) -> None:
        corners = frame.new_tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half
        points = pixels.point(compose(frame, torch.nn.functional.pad(corners, (0, 2)))[:, :2])
        pen.polygon(points.flatten().tolist(), outline=color, width=max(1, round(pixels.unit / 128)))

    for cell, slot in parts.pres[index].nonzero().tolist():
        template = int(parts.addr[index, cell, slot].argmax())
        draw_box(parts.frame[index, cell, slot], DIAMETER / 2, label_color(template))
    for name, nodes, alive in walk(tree):
        if nodes.box is not None:
            shown = alive[index] > 0
            for frame, box in zip(nodes.frame[index][shown], nodes.box[index][shown], strict=True):
                draw_box(frame, box, "white" if name == "object" else "gray")
    return picture


@torch.no_grad()
def tree_sheet(model: RICHModel, guide: Callable[..., Any], x: Tensor, visible: Tensor | None = None) -> Image.Image:
    """Three rows: the images, their likeliest parses, and what those render to."""
    tree = tree_of(trace := trace_likeliest(guide, x, visible))
    x, side = _greyed(x, visible), 192
    # Drawn large and dimmed, so that the lines come out smooth and stand out.
    dimmed = (to_picture(0.55 * image).resize((2 * side, 2 * side), Image.Resampling.BICUBIC) for image in x)
    parses = [overlay(picture, tree, index) for index, picture in enumerate(dimmed)]
    return image_grid([x, parses, rendering(poutine.condition(model, latents(trace)), len(x))], side)


@torch.no_grad()
def object_sheet(model: RICHModel, guide: Callable[..., Any], x: Tensor, visible: Tensor | None) -> Image.Image:
    """A row for each image: the image, what its likeliest parse renders to, and each node of the top level alone."""
    found, top = latents(trace_likeliest(guide, x, visible)), model.levels[0]
    name = f"{top.name}_pres"
    shown = [found[name], *(found[name] * cell for cell in top.cells.apart(x))]
    drawn = [rendering(poutine.condition(model, found | {name: pres}), len(x)) for pres in shown]
    return image_grid(torch.stack([_greyed(x, visible), *drawn], 1))


def _greyed(x: Tensor, visible: Tensor | None) -> Tensor:
    return x if visible is None else x.where(visible, 0.25)


def blame_grid(scored: Iterable[tuple[Image.Image, dict[str, Any]]], side: int = 192) -> Image.Image:
    """Each picture with its surprise, and a ring around what is to blame."""
    tiles = []
    for picture, score in scored:
        tiles.append(Image.fromarray(letterbox(np.asarray(picture), side)))
        pen, text = ImageDraw.Draw(tiles[-1]), f"{score['surprise']:.1f}"
        if blame := score["blame"]:
            padded = np.add((blame["x"], blame["y"]), letterbox_margins(picture.height, picture.width))
            place = padded * side / max(picture.size)
            for radius, color in (side / 7, "black"), (side / 7 - 2, "white"):
                pen.ellipse([*(place - radius), *(place + radius)], outline=color, width=2)
            text += f" {blame['fault']}"
        pen.text((4, 2), text, "white", stroke_width=1, stroke_fill="black")
    return image_grid((tiles[start : start + 8] for start in range(0, len(tiles), 8)), side)


@torch.no_grad()
def mask_pictures(model: RICHModel) -> list[Image.Image]:
    logits = torch.nn.functional.interpolate(model.memory.templates()[:, :1], 96, mode="bilinear")
    pictures = []
    for template in (model.memory.usage >= min(LEAST_SHARE, model.memory.usage.max().item())).nonzero()[:, 0].tolist():
        color = logits.new_tensor(label_color(template))[:, None, None] / 255
        if model.memory.textures is not None:
            color = (0.55 * (1 + shrink(model.memory.texture(), 96)[template])).clamp(0, 1)
        pictures.append(to_picture(to_mask(logits[template]) * color))
        ImageDraw.Draw(pictures[-1]).text((3, 1), str(template), "white")
    return pictures
