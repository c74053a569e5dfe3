"""RICH's public pictures, for either guide, and the figures of its runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from probvc.data import Source
from probvc.errors import InputError, need
from probvc.guides.rich import RICHGuide
from probvc.inference.arguments import model_or_run, pair_or_run
from probvc.inference.batching import first_images, whole_images
from probvc.inference.latents import generate
from probvc.inference.rich.generation import generate_objects
from probvc.models.images import Images, as_images, visible_pixels
from probvc.models.rich import RICHModel
from probvc.nn.rich.tiles import middle
from probvc.plots.grids import image_grid
from probvc.plots.rich.square import mask_pictures, object_sheet, tree_sheet
from probvc.plots.rich.tiled import parse_sheet, patch_pictures

_MOST_WIDTHS = 16  # of objects, across an image in a run's figures


@pair_or_run
def parse_grid(
    model: RICHModel, guide: Callable[..., Any], x: Images, *, pixel_mask: Tensor | None = None
) -> Image.Image:
    """Three rows: the images, their likeliest parses, and what those render to.

    Args:
        model: A RICH model.
        guide: Its guide.
        x: Images [n, 3, H, W] in [0, 1].
        pixel_mask: For a tree: [H, W] or [n, H, W], true where a pixel is seen. The others are shown grey.

    Returns:
        A Pillow image with a column for each image.
    """
    need(model, RICHModel, "parse_grid needs the model of a RICH run")
    x = as_images(x, guide, pixel_mask)
    if not model.config.tiled:
        return tree_sheet(model, guide, x, visible_pixels(pixel_mask, x))
    if pixel_mask is not None:
        raise InputError("parse_grid takes a pixel_mask only for a tree; reconstruct and parse take one for any model")
    return parse_sheet(model, guide, [x])


@pair_or_run
def object_grid(
    model: RICHModel, guide: Callable[..., Any], x: Images, *, pixel_mask: Tensor | None = None
) -> Image.Image:
    """Each object's own reconstruction, which shows whatever of it other objects or a mask hide (Fig. 3).

    Args:
        model: A RICH model that is a tree.
        guide: Its guide.
        x: Images [n, 3, H, W] in [0, 1].
        pixel_mask: [H, W] or [n, H, W], true where a pixel is seen. The others are shown grey.

    Returns:
        A Pillow image with a row for each image: the image, its reconstruction, and then each cell of the top level.
    """
    need(model, RICHModel, "object_grid needs the model of a RICH run")
    if model.config.tiled:
        raise InputError("object_grid needs a tree, since a tiled model has too many cells; use parse_grid")
    x = as_images(x, guide, pixel_mask)
    return object_sheet(model, guide, x, visible_pixels(pixel_mask, x))


@model_or_run
def template_grid(model: RICHModel) -> Image.Image:
    """The active templates, each with its number and in the colour of its boxes, or else in its own texture.

    Args:
        model: A RICH model.

    Returns:
        A Pillow image.
    """
    need(model, RICHModel, "template_grid needs the model of a RICH run")
    pictures = template_pictures(model)
    return image_grid(pictures[start : start + 12] for start in range(0, len(pictures), 12))


def template_pictures(model: RICHModel) -> list[Image.Image]:
    return patch_pictures(model) if model.config.tiled else mask_pictures(model)


def draw_outlines(guide: RICHGuide, images: Source, folder: Path) -> None:
    """The figures of a tiled run, whose samples are exact only outside training."""
    model, side = guide.model, round(_MOST_WIDTHS * guide.model.config.object_size)
    shown = whole_images(images, 6, guide)
    shown = shown if model.config.scenes else [middle(x, side) for x in shown]  # a fixed scene is known only whole
    parse_sheet(model, guide.eval(), shown).save(folder / "parses.png")
    guide.train()
    template_grid(model).save(folder / "templates.png")
    image_grid([generate(model, 4)], 256).save(folder / "samples.png")


def draw_trees(guide: RICHGuide, images: Source, folder: Path) -> None:
    """The figures of a run of a square model."""
    model = guide.model
    parse_grid(model, guide, first_images(images, 8, guide)).save(folder / "parses.png")
    template_grid(model).save(folder / "templates.png")
    objects = [generate_objects(model, 8).image] if "object" in model.config.levels else []
    image_grid([generate(model, 8), *objects]).save(folder / "samples.png")
