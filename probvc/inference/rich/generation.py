"""Single objects from RICH's learned priors (Fig. 4)."""

import torch
from pyro import poutine

from probvc import memory
from probvc.errors import InputError, need, whole_number
from probvc.inference.arguments import model_or_run
from probvc.inference.latents import exact_samples, latents
from probvc.models.rich import RICHModel, Scene
from probvc.nn.rich.tiles import OBJECT_WIDTH, STRIDE


@model_or_run
@torch.no_grad()
def generate_objects(model: RICHModel, count: int) -> Scene:
    """`count` objects from the prior, each alone and unturned in the middle of its image.

    Args:
        model: A RICH model that has objects.
        count: How many.

    Returns:
        Their nodes, and their `image` [count, 3, H, W].
    """
    need(model, RICHModel, "generate_objects needs the model of a RICH run")
    count = whole_number(count, "count")
    if model.config.tiled:
        return _lone_objects(model, count)
    if len(model.levels) < 2:
        raise InputError("this model has parts but no objects")
    with exact_samples(model):
        drawn = latents(poutine.trace(model).get_trace(batch_size=count))
        for level in model.levels[:-1]:  # one node of each level is left, in the middle of its parent
            pose, pres = drawn[f"{level.name}_pose"].clone(), drawn[f"{level.name}_pres"]
            centred, _ = level.fixed_cells.unconstrain(torch.zeros_like(pose[..., :4]))
            pose[..., [0, 1, 3]] = centred[..., [0, 1, 3]]
            # Any cell will do, since a node's appearance is drawn whether or not it is present.
            lots = torch.rand_like(pres)
            only = (lots == lots.amax(level.dim, keepdim=True)).to(pres.dtype)
            drawn |= {f"{level.name}_pres": only, f"{level.name}_pose": pose}
        return poutine.condition(model, drawn)(batch_size=count)


def _lone_objects(model: RICHModel, count: int) -> Scene:
    """Of a tiled model: each in the middle of five cells by five, on the mean colour of a background."""
    side = max(1, round(5 * STRIDE * (model.config.object_size or OBJECT_WIDTH) / OBJECT_WIDTH))
    memory.require(48 * count * max(side, 5 * STRIDE) ** 2, f"{count} images at once")
    with exact_samples(model):
        drawn = latents(poutine.trace(model).get_trace(batch_size=count, shape=(side, side)))
        pres, pose = torch.zeros_like(drawn["part_pres"]), drawn["part_pose"].clone()
        pres[:, pres.shape[1] // 2], pose[..., :2] = 1, 0
        alone = poutine.condition(model, drawn | {"part_pres": pres, "part_pose": pose})
        scene: Scene = alone(batch_size=count, shape=(side, side))
    assert scene.background is not None
    plain = scene.background.flatten(2).median(2).values[..., None, None].expand_as(scene.image)
    return Scene(scene.nodes, scene.image - scene.background + plain, plain)
