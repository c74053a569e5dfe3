"""A tree's encoder: find the parts, then group them level by level from the bottom up."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from probvc.config import RICHConfig
from probvc.distributions import Estimate, logits_of
from probvc.guides.rich.evidence import Evidence, NodeEvidence, map_nested, take
from probvc.guides.rich.square import against_background, under_parent
from probvc.guides.rich.tree.colors import Planes
from probvc.guides.rich.tree.parents import Edges, ParentHead
from probvc.guides.rich.tree.parts import ABSENT, UNSEEN, PartNetworks, filled_up
from probvc.guides.rich.tree.restoring import denoised, nearest_visible
from probvc.models.rich import ChildPrior, Composite, Level, RICHModel
from probvc.nn.networks import mlp
from probvc.nn.rich.holes import near, part_reach, share_within
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.windows import Present

_FILLED = 3  # pixels: a hidden one that lies further than this from any visible one is in a hole


class TreeEncoder(nn.Module):
    """Maps square images to `Evidence` for a tree of any depth. The ELBO trains all of its weights."""

    def __init__(self, config: RICHConfig) -> None:
        super().__init__()
        self.parts = PartNetworks(config)
        self.parents = nn.ModuleList(ParentHead(depth, config.components) for depth in range(config.depth - 1))
        self.scene = mlp(next(iter(config.levels.values())).degree, 64, 2 * config.what_dim)

    @property
    def learning(self) -> bool:
        """Whether this pass is for a gradient step."""
        return self.training and torch.is_grad_enabled()

    def forward(self, x: Tensor, visible: Tensor | None, model: RICHModel) -> Evidence:
        degrees, plates = [len(level.cells) for level in model.levels], (len(x), *[1] * len(model.levels), -1)
        planes, background_what = _planes(x, visible, model)
        parts = self.parts.find(planes, model, math.prod(degrees) + 1, self.learning)
        holes = None if planes.shape[1] % 3 == 0 else share_within(planes[:, -1:], part_reach(model.config))

        levels = [parts]
        edges: list[Edges] = []
        for depth, head in reversed(list(enumerate(self.parents))):
            parents, to_children = head(model, levels[0], math.prod(degrees[: depth + 1]), self.learning, holes)
            levels, edges, holes = [parents, *levels], [to_children, *edges], None  # only parts are ever implied

        # The top level's nodes take the nearest cells, and which of these they fill is all that is said of the scene.
        level, top = model.levels[0], filled_up(levels[0], degrees[0])
        order = level.fixed_cells.assign(top.placement.loc[..., :2], top.pres_logit.sigmoid())
        top = take(top, order)
        loc, log_precision = self.scene(top.pres_logit.detach().sigmoid()).view(plates).chunk(2, -1)
        scene_what = Estimate(3 * loc, (log_precision - 1).clamp(max=8))
        with torch.no_grad():  # the guide adds the prior's log odds again
            child = level.prior(scene_what.loc * scene_what.log_precision.sigmoid())
            expected = logits_of(model.pres_prior(level, child)).expand_as(child.pres_logit).flatten(1)
        top = top._replace(pres_logit=top.pres_logit - expected)

        plated = _into_plates([top, *levels[1:]], order, edges, degrees)
        placed = ((plated[-1].pres_logit > ABSENT / 2) & _is_seen(plated[-1])).flatten(1).sum(1)
        crowded = pad(((parts.pres_logit > 0).sum(1) > placed)[:, None], (0, len(degrees) - 1))
        return Evidence(
            scene_what, plated, map_nested(lambda each: each.view(plates), background_what), crowded, planes
        )

    def locate(self, level: Level, prior: ChildPrior, seen: NodeEvidence, parent: Tensor) -> Estimate:
        """As `under_parent`. An inner node's size is the unit of its layout, so the prior's pull on it is undone."""
        loc, log_precision = under_parent(level, prior, seen, parent)
        if isinstance(level.appearance, Composite):
            pull = (prior.pose.mean - loc) / (prior.pose.variance * log_precision.exp())
            loc = loc - pad(pull[..., 2:3], (2, 2))
        return Estimate(loc, log_precision)

    def glimpse(self, model: RICHModel, evidence: Evidence, seen: NodeEvidence, placed: Nodes) -> NodeEvidence:
        """Add what each present part's glimpse, cut at its sampled pose, says. For an inner node, its children have."""
        if seen.what is not None:
            return seen
        assert evidence.contrast is not None
        planes, depth = evidence.contrast.flatten(0, -4), len(model.levels)
        present = Present.of(replace(placed, pres=placed.pres * _is_seen(seen)))
        images = torch.arange(present.plates[:-depth].numel(), device=planes.device) % len(planes)  # particles share
        image, order = present.take(images.view(*present.plates[:-depth], *[1] * depth), 0).sort(stable=True)
        present = present._replace(places=tuple(each[order] for each in present.places))
        assert seen.color is not None
        frame, color = present.take(placed.frame).detach(), present.take(seen.color)[..., None]
        addr_logits, what = self.parts.describe(planes, image, frame, color, model.memory)
        what = Estimate(present.put(what.loc), present.put(what.log_precision - UNSEEN) + UNSEEN)
        return seen._replace(addr_logits=present.put(addr_logits), what=what)


def _planes(x: Tensor, visible: Tensor | None, model: RICHModel) -> tuple[Planes, Estimate | None]:
    """What the networks look at, and the evidence for the background."""
    x, filled = (x, None) if visible is None else (nearest_visible(x, visible), near(visible, _FILLED))
    contrast, background_what = against_background(x, filled, model)
    clean = denoised(contrast, visible, least_area=part_reach(model.config) ** 2)
    planes = [clean] if model.background is None else [clean, x + (clean - contrast)]
    if filled is not None and not filled.all():  # a hole's rim is filled in too, but says nothing of any outline
        planes = [*(each * filled for each in planes), near(~filled, _FILLED).to(x)]
    return torch.cat(planes, 1), background_what


def _is_seen(parts: NodeEvidence) -> Tensor:
    """False for a part that only its parent's layout implies."""
    return parts.placement.log_precision[..., 0] > UNSEEN / 2


def _into_plates(
    levels: list[NodeEvidence], order: Tensor, edges: list[Edges], degrees: list[int]
) -> list[NodeEvidence]:
    """Follow the `edges` down from the top level, whose nodes have been put in this `order`."""
    flat = levels[:1]
    for nodes, to_nodes in zip(levels[1:], edges, strict=True):
        order, pres_logit, implied = (each.flatten(1) for each in take(to_nodes, order))
        nodes = take(nodes, order)
        placement = nodes.placement._replace(
            log_precision=nodes.placement.log_precision.masked_fill(implied[..., None], UNSEEN)
        )
        flat.append(nodes._replace(pres_logit=pres_logit, placement=placement))
    shapes = [(*degrees[:depth], *[1] * (len(degrees) - depth)) for depth in range(1, len(degrees) + 1)]
    return [
        map_nested(partial(torch.unflatten, dim=1, sizes=shape), each) for each, shape in zip(flat, shapes, strict=True)
    ]
