"""Divide scenes among the tokens of VCT's mask model."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from probvc.data.source import unletterbox_labels
from probvc.errors import InputError
from probvc.guides.vct import MaskGuide
from probvc.inference.arguments import guide_or_run
from probvc.models.images import Images, as_images


@guide_or_run
@torch.no_grad()
def segment(guide: MaskGuide, x: Images) -> Int[Tensor, "n side side"]:
    """The layer that most probably drew each pixel, given the tokens and the pixel's own colour.

    Args:
        guide: The guide of VCT with masks, such as vct-tetris.
        x: Images [n, 3, H, W] in [0, 1].

    Returns:
        [n, H, W]: 0 for the backdrop, and k + 1 for token k.
    """
    if not isinstance(guide, MaskGuide):
        raise InputError("segment needs VCT with masks, such as vct-tetris; for RICH, call inference.masks")
    x = as_images(x, guide)
    return guide.model.owners(guide.encode(x), x).max(1).indices


def record(labels: Int[Tensor, "side side"], tokens: int, height: int, width: int) -> dict[str, Any]:
    """A line of scenes.jsonl for an image that was `height` x `width`. A token that shows nowhere has no centre."""
    own, objects = unletterbox_labels(labels.numpy(), height, width), []
    for token in range(tokens):
        places = np.argwhere(own == token + 1)
        y, x = (places.mean(0) + 0.5).round(2).tolist() if len(places) else (None, None)
        objects.append({"x": x, "y": y, "area": len(places)})
    return {"width": width, "height": height, "objects": objects}
