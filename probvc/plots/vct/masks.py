"""Pictures of the objects that VCT's mask model finds."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from probvc.data import Source
from probvc.data.source import Pixels, unletterbox_labels
from probvc.errors import need
from probvc.guides.vct import MaskGuide
from probvc.inference.arguments import guide_or_run
from probvc.inference.batching import first_images
from probvc.models.images import Images, as_images
from probvc.plots.grids import labelled_grid


@guide_or_run
@torch.no_grad()
def token_grid(guide: MaskGuide, x: Images) -> Image.Image:
    """The paper's Fig. 4: rows of the images, their reconstructions, their masks, and each token alone.

    Args:
        guide: The guide of VCT with masks.
        x: Images [n, 3, H, W] in [0, 1].

    Returns:
        A Pillow image.
    """
    need(guide, MaskGuide, "token_grid needs VCT with masks, such as vct-tetris")
    x = as_images(x, guide)
    colours, alphas = guide.model.layers(concepts := guide.encode(x))
    masks = torch.from_numpy(_painted(guide.model.owners(concepts, x).argmax(1).cpu().numpy())).permute(0, 3, 1, 2)
    alone = torch.ones_like(colours).lerp(colours, alphas[:, :, None])
    tokens = {f"token {token}": layer for token, layer in enumerate(alone[:, 1:].unbind(1))}
    return labelled_grid({"image": x, "from tokens": guide.model.decode(concepts), "masks": masks, **tokens})


def overlay(pixels: Pixels, labels: Tensor, scene: dict[str, Any]) -> Image.Image:
    """An image with each token's mask tinted and numbered, from `segment`'s labels and their `record`."""
    tints = 255 * _painted(unletterbox_labels(labels.numpy(), *pixels.shape[:2]))
    picture, zoom = Image.fromarray((0.4 * pixels + 0.6 * tints).astype(np.uint8)), -(-256 // max(pixels.shape))
    picture = picture.resize((zoom * picture.width, zoom * picture.height), Image.Resampling.NEAREST)
    for number, item in enumerate(scene["objects"]):
        if item["area"]:
            pen, place = ImageDraw.Draw(picture), (zoom * item["x"], zoom * item["y"])
            pen.text(place, str(number), "white", anchor="mm", font_size=16, stroke_width=2, stroke_fill="black")
    return picture


def _painted(labels: NDArray[Any]) -> NDArray[np.float64]:
    """Black for the backdrop, and a colour for each token."""
    return colormaps["tab10"]((labels - 1) % 10)[..., :3] * (labels > 0)[..., None]


def draw_objects(guide: MaskGuide, images: Source, folder: Path) -> None:
    token_grid(guide, first_images(images, 8, guide)).save(folder / "tokens.png")
