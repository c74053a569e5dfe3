"""New scenes and objects from the learned priors (RICH, Fig. 4)."""

import math
from collections.abc import Callable
from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from probvc import memory
from probvc.config import RICHConfig
from probvc.config.base import ImageConfig
from probvc.errors import InputError
from probvc.inference.likelihood import exact_samples
from probvc.inference.parsing import latents, rendering
from probvc.models import RICHModel
from probvc.models.program import Program
from probvc.models.rich import Scene
from probvc.nn.rich.tiles import OBJECT_WIDTH, STRIDE


@torch.no_grad()
def generate(model: Callable[..., Any], count: int) -> Tensor:
    """`count` scenes from the prior, as images [count, 3, H, W] without pixel noise."""
    _check_room(model, count)
    with exact_samples(model):
        return rendering(model, count)


@torch.no_grad()
def generate_objects(model: RICHModel, count: int) -> Scene:
    """`count` objects from the prior, each alone and unturned in the middle of its image."""
    if model.config.tiled:
        return _lone_objects(model, count)
    if len(model.levels) < 2:
        raise InputError("this model has parts but no objects")
    _check_room(model, count)
    with exact_samples(model):
        drawn = latents(poutine.trace(model).get_trace(batch_size=count))
        for level in model.levels[:-1]:  # one node of each level is left, in the middle of its parent
            pose, pres = drawn[f"{level.name}_pose"].clone(), drawn[f"{level.name}_pres"]
            centred, _ = level.cells.unconstrain(torch.zeros_like(pose[..., :4]))
            pose[..., [0, 1, 3]] = centred[..., [0, 1, 3]]
            # Any cell will do, since a node's appearance is drawn whether or not it is present.
            lots = torch.rand_like(pres)
            only = (lots == lots.amax(level.dim, keepdim=True)).to(pres.dtype)
            drawn |= {f"{level.name}_pres": only, f"{level.name}_pose": pose}
        alone = poutine.condition(model, drawn)
        scene: Scene = alone(batch_size=count)
    return scene


def _lone_objects(model: RICHModel, count: int) -> Scene:
    """Of a tiled model: each in the middle of five cells by five, on the mean colour of a background."""
    side = max(1, round(5 * STRIDE * (model.config.object_size or OBJECT_WIDTH) / OBJECT_WIDTH))
    memory.require(48 * count * max(side, 5 * STRIDE) ** 2, f"{count} images at once")
    with exact_samples(model):
        drawn = latents(poutine.trace(model).get_trace(batch_size=count, shape=(side, side)))
        pres, pose = torch.zeros_like(drawn["part_pres"]), drawn["part_pose"].clone()
        pres[:, pres.shape[1] // 2], pose[..., :2] = 1, 0
        scene: Scene = poutine.condition(model, drawn | {"part_pres": pres, "part_pose": pose})(
            batch_size=count, shape=(side, side)
        )
    assert scene.background is not None
    plain = scene.background.flatten(2).median(2).values[..., None, None].expand_as(scene.image)
    return Scene(scene.nodes, scene.image - scene.background + plain, plain)


def _check_room(model: Any, count: int) -> None:
    if isinstance(model, Program):  # the images, their pixel noise, and at least as much again to draw them
        size = 4 * 12 * count * pixels_of(model.config)
        memory.require(size, f"{count} images at once", next(model.parameters()).device)


def pixels_of(config: ImageConfig) -> int:
    """In one generated image."""
    return math.prod(config.usual_shape if isinstance(config, RICHConfig) else [config.image_size] * 2)
