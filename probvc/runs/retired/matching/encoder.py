"""The deterministic half of RICH's guide.

It goes down the tree, where each node's glimpse proposes its children; fits the templates to the leaves; and
comes back up, where each node's frame and appearance are read off its children. Until the last step a level's
tensors are flat: [images, nodes of that level, ...], with siblings side by side.
"""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import pad

from probvc.config import RICHConfig
from probvc.distributions import Estimate
from probvc.guides.rich.evidence import Evidence, Nested, NodeEvidence, map_nested, take
from probvc.guides.rich.square import against_background, under_parent
from probvc.models.rich import ChildPrior, Level, RICHModel
from probvc.nn.networks import mlp
from probvc.nn.rich.cells import Cells
from probvc.nn.rich.frames import color_at, relative, wrap
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.templates import TemplateMemory
from probvc.runs.retired.matching.fitting import TemplateFitter
from probvc.runs.retired.matching.heads import InnerHead, LeafHead
from probvc.runs.retired.matching.search import Candidates, TopDownSearch

InFront = Float[Tensor, "images nodes nodes"]
"""The log odds that one node covers another, against the reverse."""


class MatchingEncoder(nn.Module):
    """Maps images to `Evidence`."""

    def __init__(self, config: RICHConfig) -> None:
        super().__init__()
        self.config = config
        self.search = TopDownSearch(config)
        self.degrees, sizes = self.search.degrees, self.search.sizes
        self.leaf = LeafHead(3 + config.shape_dim, sizes[-1])
        # A child shows its parent its presence, position and size, and its template if it is a leaf.
        layouts = [4 * degree for degree in self.degrees[:-1]] + [(4 + config.templates) * self.degrees[-1]]
        self.scene = mlp(layouts[0], 64, 2 * config.what_dim)
        inner = zip(layouts[1:], sizes, strict=False)
        self.inner = nn.ModuleList(InnerHead(layout, config.what_dim, size) for layout, size in inner)

    def forward(self, x: Tensor, visible: Tensor | None, model: RICHModel) -> Evidence:
        cells, plates = [level.fixed_cells for level in model.levels], (len(x), *[1] * len(self.degrees), -1)
        contrast, background_what = against_background(x, visible, model)
        candidates = self.search(contrast, visible)
        behind = None if background_what is None else x - contrast
        nodes, in_front = self._read_leaves(contrast, behind, visible, model.memory, candidates[-1])
        levels: list[tuple[NodeEvidence, Tensor]] = []
        for level, degree in reversed(list(enumerate(self.degrees))):
            nodes = _with_depth(nodes, in_front, degree)
            siblings = _regroup(nodes, (-1, degree))
            parent = self._enclose(siblings, candidates[level - 1]) if level else x.new_zeros(len(x), 4)
            local = relative(parent[:, None], siblings.placement.loc[..., :4])
            order = cells[level].assign(local[..., :2], siblings.pres_logit.sigmoid())
            layout = take(_layout(siblings, local, cells[level]), order).flatten(1)
            levels.insert(0, (nodes, order.unflatten(0, (len(x), -1))))
            if level:
                parents = self.inner[level - 1](candidates[level - 1].logit.flatten(), parent, siblings, local, layout)
                nodes = map_nested(lambda field: field.unflatten(0, (len(x), -1)), parents)
                in_front = _by_parent(in_front, degree).sum((2, 4))
        loc, log_precision = self.scene(layout).view(plates).chunk(2, -1)
        background_what = map_nested(lambda field: field.view(plates), background_what)
        scene_what = Estimate(3 * loc, log_precision.clamp(max=8))
        crowded = torch.stack([level.crowded for level in candidates], 1)
        return Evidence(scene_what, self._into_plates(levels), background_what, crowded)

    def locate(self, level: Level, prior: ChildPrior, seen: NodeEvidence, parent: Tensor) -> Estimate:
        return under_parent(level, prior, seen, parent)

    def glimpse(self, model: RICHModel, evidence: Evidence, seen: NodeEvidence, placed: Nodes) -> NodeEvidence:
        """Every glimpse was cut before any sampling."""
        return seen

    def _read_leaves(
        self, x: Tensor, behind: Tensor | None, visible: Tensor | None, memory: TemplateMemory, leaves: Candidates
    ) -> tuple[NodeEvidence, InFront]:
        likely = leaves.likely
        image, slot = likely.nonzero(as_tuple=True)

        def among_all(field: Tensor) -> Tensor:
            """A leaf that was not fitted has zero precision, so its proposal and the prior decide."""
            return x.new_zeros(*likely.shape, *field.shape[1:]).index_put_((image, slot), field)

        with torch.no_grad():
            ground = torch.zeros_like(leaves.color) if behind is None else color_at(behind, leaves.frame[..., :2])
            fitter = TemplateFitter(x, visible, image, memory, self.config.sigma, math.radians(self.config.max_angle))
            fit = fitter(leaves.frame[likely], leaves.color[likely], leaves.path_logit[likely] > 0, ground[likely])
            by_slot = x.new_zeros(len(slot), likely.shape[1]).index_add_(1, slot, fit.in_front)
            fit = map_nested(among_all, fit._replace(in_front=by_slot))
        # An image of one colour has no outline, and so no part, though parts would paint it better than black does.
        brightest, darkest = x.amax((2, 3)), x.amin((2, 3))
        blank = ((brightest - darkest).amax(1) < 0.02) & (darkest.abs().amax(1) > 0)
        nodes = self.leaf(leaves, fit, ground)
        return nodes._replace(pres_logit=nodes.pres_logit.masked_fill(blank[:, None], -30)), fit.in_front

    def _enclose(self, children: NodeEvidence, proposed: Candidates) -> Tensor:
        """A parent's frame: on the mean of its children, and turned so that equal layouts come out alike."""
        proposal, frame = proposed.frame.flatten(0, 1), children.placement.loc[..., :4].detach()
        weight = children.pres_logit.detach().sigmoid()[..., None]
        centre = ((weight * frame[..., :2]).sum(1) + 0.01 * proposal[:, :2]) / (weight.sum(1) + 0.01)
        if self.config.max_angle < 180:  # upright children say which way is up
            angle = (weight * frame[..., 3:]).sum(1) / (weight.sum(1) + 0.01)
        else:  # the child that reaches farthest goes on the left; an only child lends its own angle
            offset, present = centre.detach()[:, None] - frame[..., :2], weight[..., 0] > 0.5
            reach = (offset.norm(dim=-1) + frame[..., 2].exp()) * weight[..., 0]
            direction = torch.atan2(offset[..., 1], offset[..., 0]).where(present.sum(1, True) > 1, frame[..., 3])
            angle = direction.gather(1, reach.argmax(1, keepdim=True))
        return torch.cat([centre, proposal[:, 2:3], wrap(angle)], -1)

    def _into_plates(self, levels: list[tuple[NodeEvidence, Tensor]]) -> list[NodeEvidence]:
        """Move each node, with its subtree, to the cell that its level's order gives it, and into plate shape."""
        index = torch.zeros_like(levels[0][1][..., 0])
        plated = []
        for depth, (nodes, order) in enumerate(levels, start=1):
            index = (index[..., None] * order.shape[-1] + take(order, index)).flatten(1)
            plated.append(take(nodes, index.unflatten(1, (*self.degrees[:depth], *[1] * (len(levels) - depth)))))
        return plated


def _with_depth(nodes: NodeEvidence, in_front: InFront, degree: int) -> NodeEvidence:
    """A node is the nearer the more siblings it covers. With no overlap, the image says nothing about its depth."""
    among_siblings = _by_parent(in_front, degree).diagonal(dim1=1, dim2=3).permute(0, 3, 1, 2).flatten(1, 2)
    wins = torch.tanh(among_siblings / 3)
    depth, contested = -2 * wins.sum(-1, keepdim=True), wins.abs().amax(-1, keepdim=True)
    loc, log_precision = nodes.placement
    placement = Estimate(loc + pad(depth, (4, 0)), log_precision + pad((contested + 1e-3).log(), (4, 0)))
    return nodes._replace(placement=placement)


def _by_parent(in_front: InFront, degree: int) -> Float[Tensor, "images parents degree parents degree"]:
    return in_front.unflatten(2, (-1, degree)).unflatten(1, (-1, degree))


def _layout(children: NodeEvidence, local: Tensor, cells: Cells) -> Tensor:
    """Each child as its parent sees it; zeros for an absent one."""
    features = [torch.ones_like(local[..., :1]), 4 * local[..., :2], 4 * (local[..., 2:3] - cells.log_scale)]
    if children.addr_logits is not None:
        features.append(children.addr_logits.softmax(-1))
    return (torch.cat(features, -1) * children.pres_logit.sigmoid()[..., None]).detach()


def _regroup(nested: Nested, shape: tuple[int, int]) -> Nested:
    """Reshape the first two dimensions of every tensor."""
    return map_nested(lambda field: field.flatten(0, 1).unflatten(0, shape), nested)
