"""Lay images out in rows."""

from collections.abc import Iterable
from colorsys import hsv_to_rgb
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from probvc import memory
from probvc.errors import InputError, described, whole_number
from probvc.models.images import Images, as_images

LEAST_SHARE = 0.002  # of the nodes, below which a template is not shown
_GUTTER = 2
_WILDEST = 16  # an untrained model draws well outside [0, 1], and is shown clipped; beyond this the scale is wrong


def to_picture(image: Tensor) -> Image.Image:
    """An image [3 or 1, H, W] in [0, 1], as a Pillow image."""
    pixels = image.detach().clamp(0, 1).mul(255).round().byte()
    return Image.fromarray(pixels.expand(3, -1, -1).permute(1, 2, 0).cpu().numpy())


def image_grid(rows: Iterable[Iterable[Images | Image.Image]], side: int | None = None) -> Image.Image:
    """One picture from rows of images.

    Args:
        rows: Each is a batch [n, 3, H, W], or a list of images [3 or 1, H, W] or of Pillow images.
        side: Each image is resized to fit a square of this side; by default, the first one's.

    Returns:
        A Pillow image.

    Example:
        >>> import torch
        >>> image_grid([torch.rand(3, 3, 16, 16)]).size
        (52, 16)
    """
    pictures = [[_checked_picture(each) for each in _items(row)] for row in _items(rows)]
    if not pictures or not pictures[0]:
        raise InputError("there are no images: the first row is empty")
    side = max(pictures[0][0].size) if side is None else whole_number(side, "side")
    memory.require(3 * side**2 * len(pictures[0]), f"pictures of {side} pixels a side")
    pictures = [[_fitted(picture, side) for picture in row] for row in pictures]
    across, down = (max(picture.size[axis] for row in pictures for picture in row) + _GUTTER for axis in (0, 1))
    grid = Image.new("RGB", (across * max(map(len, pictures)) - _GUTTER, down * len(pictures) - _GUTTER), "dimgray")
    for y, row in enumerate(pictures):
        for x, picture in enumerate(row):
            grid.paste(picture, (x * across, y * down))
    return grid


def _fitted(picture: Image.Image, side: int) -> Image.Image:
    width, height = (max(1, round(each * side / max(picture.size))) for each in picture.size)
    return picture.resize((width, height), Image.Resampling.BILINEAR)


def _items(row: Any) -> Iterable[Any]:
    if not isinstance(row, Iterable) or isinstance(row, str) or getattr(row, "ndim", None) == 0:
        raise InputError(f"a grid is rows of images, not of {described(row)}; for one batch x, pass [x]")
    return row


def _checked_picture(image: Images | Image.Image) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    if getattr(image, "ndim", None) != 3:
        raise InputError("a grid is rows of images [3 or 1, height, width]; for one batch x, pass [x]")
    if 0 not in image.shape and max(-image.min().item(), image.max().item()) < _WILDEST:
        image = image.clip(0, 1)
    return to_picture(as_images(image[None][:, [0, 0, 0]] if len(image) == 1 else image[None])[0])


def labelled_grid(rows: dict[str, Tensor]) -> Image.Image:
    """`image_grid`, with each row's name beside it. Tiny images are enlarged."""
    side, margin = next(iter(rows.values())).shape[-1], 100
    grid = image_grid([map(to_picture, row) for row in rows.values()], side * -(-64 // side))
    picture = Image.new("RGB", (margin + grid.width, grid.height), "white")
    picture.paste(grid, (margin, 0))
    for number, label in enumerate(rows):
        ImageDraw.Draw(picture).text((4, (number + 0.5) * grid.height / len(rows) - 6), label, fill="black")
    return picture


def label_picture(labels: NDArray[Any]) -> Image.Image:
    """Each pixel's value is its label. Up to 255 labels, a palette also makes them easy to see."""
    if labels.max() > 65535:  # which only a TIFF can hold
        return Image.fromarray(labels.astype(np.int32, copy=False))
    if labels.max() > 255:
        return Image.fromarray(labels.astype(np.uint16))
    picture = Image.fromarray(labels.astype(np.uint8))
    picture.putpalette([0, 0, 0, *(channel for label in range(labels.max()) for channel in label_color(label))], "RGB")
    return picture


def label_color(label: int, darkest: int = 90) -> tuple[int, ...]:
    hue = label * 0.381966 % 1  # the golden angle keeps any few labels apart
    return tuple(round(darkest + (255 - darkest) * channel) for channel in hsv_to_rgb(hue, 1, 1))
