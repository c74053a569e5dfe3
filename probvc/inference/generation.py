"""New scenes and objects from the learned priors (RICH, Fig. 4)."""

from collections.abc import Callable
from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from probvc.inference.likelihood import exact_samples
from probvc.inference.parsing import latents, rendering
from probvc.models import RICHModel
from probvc.models.rich import Scene


@torch.no_grad()
def generate(model: Callable[..., Any], count: int) -> Tensor:
    """`count` scenes from the prior, as images [count, 3, H, W] without pixel noise."""
    with exact_samples(model):
        return rendering(model, count)


@torch.no_grad()
def generate_objects(model: RICHModel, count: int) -> Scene:
    """`count` objects from the prior, each alone and unturned in the middle of its image."""
    with exact_samples(model):
        drawn = latents(poutine.trace(model).get_trace(batch_size=count))
        pose, cells = drawn["object_pose"].clone(), model.levels[0].cells
        centred, _ = cells.unconstrain(torch.zeros_like(pose[..., :4]))
        pose[..., [0, 1, 3]] = centred[..., [0, 1, 3]]
        # Any cell will do, since an object's appearance is drawn whether or not it is present.
        chosen = torch.randint(len(cells), (count,), device=pose.device)
        pres = torch.nn.functional.one_hot(chosen, len(cells))[..., None].to(pose.dtype)
        alone = poutine.condition(model, drawn | {"object_pres": pres, "object_pose": pose})
        scene: Scene = alone(batch_size=count)
    return scene
