"""New scenes and objects from the learned priors (RICH, Fig. 4)."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from probvc import memory
from probvc.config import RICHConfig
from probvc.config.base import ImageConfig
from probvc.inference.latents import rendering
from probvc.inference.likelihood import exact_samples
from probvc.models.program import Program


@torch.no_grad()
def generate(model: Callable[..., Any], count: int) -> Tensor:
    """`count` scenes from the prior, as images [count, 3, H, W] without pixel noise."""
    check_room(model, count)
    with exact_samples(model):
        return rendering(model, count)


def check_room(model: Any, count: int) -> None:
    if isinstance(model, Program):  # the images, their pixel noise, and at least as much again to draw them
        size = 4 * 12 * count * pixels_of(model.config)
        memory.require(size, f"{count} images at once", next(model.parameters()).device)


def pixels_of(config: ImageConfig) -> int:
    """In one generated image."""
    return math.prod(config.usual_shape if isinstance(config, RICHConfig) else [config.image_size] * 2)
