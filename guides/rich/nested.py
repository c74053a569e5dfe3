"""The encoders of trees among clutter. Both find the things first, and then look inside them or gather them."""

import math
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import pad

from probvc.config import RICHConfig
from probvc.distributions import Estimate
from probvc.guides.rich.evidence import Evidence, Nested, NodeEvidence, map_nested, take
from probvc.guides.rich.figures import FigureEncoder
from probvc.guides.rich.glimpsing import appearance_net, glimpsed
from probvc.models.rich import ChildPrior, Level, RICHModel
from probvc.models.rich.scene import in_a_row
from probvc.nn.networks import mlp
from probvc.nn.rich.figures import PLANES
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.patches import SIDE
from probvc.nn.rich.slots import Slots
from probvc.nn.rich.tiles import DISC, OBJECT_WIDTH, STRIDE, USUAL_HALF, Tiles, scale_and_aspect
from probvc.nn.rich.windows import Boxes, Present, glimpses

_SURE = 30.0  # log odds
_POSSIBLE = -3.0  # the least evidence for a thing that is looked at
_BANDWIDTH, _SHIFTS = 0.35, 20  # of the mean shift, as a share of the usual object's width, and its steps
_HELD = 10.0  # the log precision of a pose that follows from the parts alone


class NestedEncoder(FigureEncoder):
    """A part's `placement` is in the image's coordinates, so that it stays put whichever pose its parent draws."""

    def locate(self, level: Level, prior: ChildPrior, seen: NodeEvidence, parent: Tensor) -> Estimate:
        if not isinstance(level.cells, Slots):
            return seen.placement
        return seen.placement._replace(loc=level.cells.pose(seen.placement.loc, parent))

    def things(self, contrast: Tensor, model: RICHModel) -> tuple[Estimate, NodeEvidence, Nodes]:
        """The evidence for the scene and for each cell's thing, and the possible things at their likeliest poses."""
        scene_what, (seen,), *_ = FigureEncoder.detect(self, contrast, model)
        tiles, pose = Tiles((contrast.shape[2], contrast.shape[3])), seen.placement.loc
        possible = (seen.pres_logit > _POSSIBLE).to(pose)
        return _above_slots(scene_what), seen, Nodes(possible, tiles.frame(pose), pose[..., 4], pose, tiles.box(pose))


class PartsEncoder(NestedEncoder):
    """A network reads each slot's presence and pose from the colours in its thing's box."""

    def __init__(self, config: RICHConfig) -> None:
        super().__init__(config)
        slots = config.parts_in_a_thing
        self.inside = nn.Sequential(nn.Linear(4 * SIDE**2, 128), nn.SiLU(), nn.Linear(128, 11 * slots))
        self.part_appearance = appearance_net(config, channels=4)
        with torch.no_grad():  # the first slot starts in the middle, and the others small, around it and unlikely
            last, turns = cast(nn.Linear, self.inside[-1]), 2 * math.pi * torch.arange(1, slots) / max(1, slots - 1)
            last.weight.mul_(0.1), last.bias.zero_()
            starts = last.bias.view(slots, 11)
            starts[1:, 0], starts[1:, 1], starts[1:, 2], starts[1:, 3] = -1, turns.cos(), turns.sin(), -1

    def detect(self, contrast: Tensor, model: RICHModel) -> Evidence:
        scene_what, things, nodes = self.things(contrast, model)
        present, slots = Present.of(nodes), cast(Slots, model.levels[1].cells)
        planes = glimpses(contrast, boxes := present.boxes(nodes), SIDE)
        shown = torch.cat([(own := self.own(model, planes, boxes)), own * planes[:, PLANES:]], 1)
        logit, pose, sharpness = self.inside(shown.flatten(1)).unflatten(1, (-1, 11)).split([1, 5, 5], -1)
        centre, half = boxes.centre[:, None].detach(), boxes.half[:, None].detach()
        log_half = half.log() + math.log(slots.size) + 0.4 * pose[..., 2:4]
        placement = torch.cat([centre + 0.4 * half * pose[..., :2], scale_and_aspect(log_half), pose[..., 4:]], -1)
        fields = torch.cat([2 * logit + 2 + _SURE, placement, 2 * (2.5 + sharpness).clamp(-2, 5)], -1)
        logit, placement, sharpness = present.put(fields.flatten(1)).unflatten(-1, (-1, 11)).split([1, 5, 5], -1)
        placement = placement.where(nodes.pres[..., None, None] > 0, pad(nodes.frame, (0, 1))[..., None, :])
        parts = NodeEvidence((logit[..., 0] - _SURE).clamp(-_SURE, 14), Estimate(placement, sharpness))
        return Evidence(scene_what, [_above_slots(things), parts])

    def glimpse(self, model: RICHModel, evidence: Evidence, seen: NodeEvidence, placed: Nodes) -> NodeEvidence:
        if seen.pres_logit is evidence.levels[0].pres_logit:
            return _by_plates(super().glimpse(model, evidence, seen, _flat(placed)), placed)
        return _by_plates(glimpsed(self.part_appearance, self._part, model, evidence, seen, _flat(placed)), placed)

    def shown(self, model: RICHModel, planes: Tensor, boxes: Boxes) -> tuple[Tensor, Tensor]:
        """At a glance, a thing's own colour is that of its edge."""
        outline, glance = super().shown(model, planes, boxes)
        edge = self.own(model, planes, boxes) * model.patches.points.square().sum(0) ** 2 + 1e-6
        color = (edge * planes[:, PLANES:]).sum((2, 3)) / (edge * planes[:, :1] + 1e-6).sum((2, 3))
        return outline, torch.cat([model.patches.z_color(color), glance[:, 3:]], 1)

    def _part(self, model: RICHModel, planes: Tensor, boxes: Boxes) -> tuple[Tensor, Tensor]:
        colors = planes[:, PLANES:]
        return torch.cat([planes[:, :1], colors], 1), pad(model.part_patches.moments(colors)[:, :3], (0, 1))


class WholesEncoder(NestedEncoder):
    """Things that mean shift brings to one mode are an object's parts, and the object's box is the one around them."""

    def __init__(self, config: RICHConfig) -> None:
        super().__init__(config)
        self.whole = mlp(2, 32, 2 * (3 + config.what_dim))

    def detect(self, contrast: Tensor, model: RICHModel) -> Evidence:
        scene_what, things, nodes = self.things(contrast, model)
        tiles = cast(Tiles, model.levels[0].cells_over((contrast.shape[2], contrast.shape[3])))
        chances, count = nodes.pres * things.pres_logit.sigmoid(), len(model.levels[1].cells)
        members = torch.stack([_families(*each, tiles, count) for each in zip(nodes.frame, chances, strict=True)])
        filled = members >= 0

        # A thing's pose is in cells, and a part's in halves of its object's side.
        units = contrast.new_tensor([2 * math.log(USUAL_HALF * tiles.zoom / STRIDE)] * 2 + [0] * 3)
        placement = torch.cat([nodes.frame[..., :3], nodes.what[..., 3:]], -1)
        things = things._replace(placement=Estimate(placement, things.placement.log_precision + units))
        parts = take(things, members.clamp(min=0))
        parts = parts._replace(pres_logit=parts.pres_logit.where(filled, -_SURE))

        placement, weight = parts.placement.loc.detach(), parts.pres_logit.detach().sigmoid()[..., None] + 1e-9
        centre, number = (weight * placement[..., :2]).sum(2) / weight.sum(2), weight.sum(2)
        spread = (placement[..., :2] - centre[:, :, None]).square() + (DISC * placement[..., 2:3].exp()).square() / 4
        half = 2 * ((weight * spread).sum(2) / number).sqrt() / DISC
        pose = pad(tiles.poses(centre, half, torch.arange(len(tiles), device=half.device)), (0, 1))
        share = (weight * placement[..., 2:3]).sum(2) / number - half.log().mean(-1, keepdim=True)
        what = Estimate(*self.whole(torch.cat([number.log1p() - 2, share], -1)).clamp(-8, 8).chunk(2, -1))
        sureness = _SURE * (2 * (parts.pres_logit.amax(2) > _POSSIBLE) - 1)
        held = Estimate(pose, pad(torch.full_like(pose[..., :4], _HELD), (0, 1), value=-_HELD))
        objects = NodeEvidence(sureness.to(pose), held, what, addr_logits=torch.zeros_like(number))
        return Evidence(scene_what, [_above_slots(objects), parts])

    def glimpse(self, model: RICHModel, evidence: Evidence, seen: NodeEvidence, placed: Nodes) -> NodeEvidence:
        if seen.what is not None:
            return seen
        return _by_plates(super().glimpse(model, evidence, seen, _flat(placed)), placed)


@torch.no_grad()
def _families(
    frames: Float[Tensor, "things 4"], chances: Float[Tensor, " things"], tiles: Tiles, slots: int
) -> Int[Tensor, "cells slots"]:
    """For each of an image's cells, its object's things from the largest, and -1 for an empty slot.

    A family with more things than slots is cut into several, and each takes the nearest free cell.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    members = torch.full((len(tiles), slots), -1, device=frames.device)
    if not len(things := chances.nonzero()[:, 0]):
        return members
    things, reach = things[frames[things, 2].argsort(descending=True)], _BANDWIDTH * OBJECT_WIDTH * tiles.zoom
    modes = places = frames[things, :2]
    for _ in range(_SHIFTS):
        modes = (chances[things].log() - 0.5 * (torch.cdist(modes, places) / reach).square()).softmax(1) @ places
    mode = (torch.cdist(modes, modes) < reach).byte().argmax(1)
    families = [each for number in mode.unique() for each in things[mode == number].split(slots)]
    centres = torch.stack([frames[each, :2].mean(0) for each in families])
    costs = torch.cdist(centres, tiles.centres(frames)).square() * centres.new_tensor([*map(len, families)])[:, None]
    for family, cell in np.transpose(linear_sum_assignment(costs.nan_to_num().cpu().numpy())):
        members[cell, : len(families[family])] = families[family]
    return members


def _above_slots(seen: Nested) -> Nested:
    """With a dimension of 1 for the plate of parts."""
    return map_nested(lambda field: field.unsqueeze(2), seen)


def _flat(placed: Nodes) -> Nodes:
    return in_a_row({"object": replace(placed, pres=torch.ones_like(placed.pres)), "part": placed}, "part")


def _by_plates(seen: NodeEvidence, placed: Nodes) -> NodeEvidence:
    """Undo `_flat` in what a glimpse has added."""
    looks = map_nested(lambda field: field.unflatten(-2, placed.pres.shape[-2:]), [seen.addr_logits, seen.what])
    return seen._replace(addr_logits=cast(Tensor, looks[0]), what=cast(Estimate, looks[1]))
