"""Samples from RICH's learned priors: scenes whose objects keep their distance, and single objects (Fig. 4)."""

from dataclasses import replace
from typing import Any, cast

import torch
from pyro import poutine
from torch import Tensor

from probvc import memory
from probvc.errors import InputError, need, whole_number
from probvc.inference.arguments import Callee, model_or_run
from probvc.inference.latents import exact_samples, heeding_factors, latents
from probvc.models.rich import RICHModel, Scene
from probvc.models.rich.scene import flat_parts
from probvc.nn.rich.tiles import OBJECT_WIDTH, STRIDE, Tiles

_MOVES, _SWEEPS = 60, 6


@heeding_factors.register
def _with_overlap_charged(model: RICHModel, program: Callee, count: int) -> Callee:
    if not (model.config.overlap if model.config.tiled else len(model.levels) > 1):
        return program
    trace, name = poutine.trace(program).get_trace(batch_size=count), f"{model.levels[0].name}_pose"
    if name not in (drawn := latents(trace)):  # the caller has placed the objects
        return program
    moves = _spread_over_tiles if model.config.tiled else spread_out
    given: dict[str, Any] = {site: trace.nodes[site]["value"] for site in trace.observation_nodes}
    return poutine.condition(program, drawn | {name: moves(model, given | drawn)[name]})


@torch.no_grad()
def spread_out(model: RICHModel, values: dict[str, Tensor]) -> dict[str, Tensor]:
    """These latents, with the top level's poses drawn again from their prior times the factor for overlap.

    Each Metropolis move proposes new poses, from the prior, for some of an image's nodes.
    """
    name = f"{model.levels[0].name}_pose"
    pose, others = values[name], {site: value for site, value in values.items() if site != name}

    def prior_and_charge(fixed: dict[str, Tensor]) -> tuple[Any, Tensor]:
        with poutine.block(), poutine.trace() as tracer, model.images_plate(len(pose)):
            parts = flat_parts(poutine.condition(model.sample_tree, fixed)())
        return tracer.trace.nodes[name]["fn"], model.spacing.charge(parts.frame, parts.pres)

    prior, charge = prior_and_charge(values)
    for _ in range(_MOVES):
        moved = pose.where(torch.rand_like(pose[..., :1]) > 0.3, prior.sample())
        _, new_charge = prior_and_charge(others | {name: moved})
        accepted = torch.rand_like(charge).log() < charge - new_charge
        pose, charge = moved.where(accepted.view(-1, *[1] * (pose.dim() - 1)), pose), new_charge.where(accepted, charge)
    return others | {name: pose}


@torch.no_grad()
def _spread_over_tiles(model: RICHModel, values: dict[str, Tensor]) -> dict[str, Tensor]:
    """`spread_out` for tiles. They are many, so nodes in cells that lie apart make their moves together."""
    top, shape = model.levels[0], model.seen_as(model.config.usual_shape)
    pose = values[name := f"{top.name}_pose"]

    def prior_and_charges(pose: Tensor) -> tuple[Any, Tensor]:
        with poutine.block(), poutine.trace() as tracer, model.images_plate(len(pose)):
            tree = poutine.condition(model.sample_tree, values | {name: pose})(shape)
        with torch.enable_grad():  # a node's whole charge is the slope of the total in its presence
            pres = tree[top.name].pres.detach().requires_grad_()
            charges = model.charges(tree | {top.name: replace(tree[top.name], pres=pres)}, shape)
            total = torch.cat([*charges.values()]).sum()
        return tracer.trace.nodes[name]["fn"], torch.autograd.grad(total, pres)[0]

    for cells in torch.cat([top.cells_over(shape).apart(pose)] * _SWEEPS):
        prior, charge = prior_and_charges(pose)
        moved = prior.sample().where(cells[..., None], pose)
        accepted = torch.rand_like(charge).log() < charge - prior_and_charges(moved)[1]
        pose = moved.where(accepted[..., None], pose)
    return values | {name: pose}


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
    top, tiles = model.levels[0].name, cast(Tiles, model.levels[0].cells)
    seen = STRIDE * int(5 * tiles.zoom)
    side = max(1, round(seen * (model.config.object_size or OBJECT_WIDTH) / OBJECT_WIDTH))
    memory.require(48 * count * max(side, seen) ** 2, f"{count} images at once")
    with exact_samples(model):
        drawn = latents(poutine.trace(model).get_trace(batch_size=count, shape=(side, side)))
        pres, pose = torch.zeros_like(drawn[f"{top}_pres"]), drawn[f"{top}_pose"].clone()
        pres[:, pres.shape[1] // 2], pose[..., :2] = 1, 0
        alone = poutine.condition(model, drawn | {f"{top}_pres": pres, f"{top}_pose": pose})
        scene: Scene = alone(batch_size=count, shape=(side, side))
    assert scene.background is not None
    plain = scene.background.flatten(2).median(2).values[..., None, None].expand_as(scene.image)
    return Scene(scene.nodes, scene.image - scene.background + plain, plain)
