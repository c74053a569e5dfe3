"""The deterministic half of RICH's guide: what an image says about each latent, before any prior is heard.

It goes down the tree, where each node's glimpse proposes its children; fits the templates to the leaves; and
comes back up, where each node's frame and appearance are read off its children. Until the last step a level's
tensors are flat: [images, nodes of that level, ...], with siblings side by side.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad
from torch.utils._pytree import tree_map_only

from probvc.config import RICHConfig
from probvc.distributions import Estimate
from probvc.nn.cells import Cells
from probvc.nn.fitting import Fit, TemplateFitter
from probvc.nn.frames import compose, glimpse, relative, wrap
from probvc.nn.networks import ConvEncoder, mlp, shrink
from probvc.nn.proposals import Proposals, Proposer, pick
from probvc.nn.templates import COLOR_MEAN, COLOR_SCALE, TemplateMemory

_WORTH_A_LOOK = -3.0  # a proposal with a lower logit gets no glimpse
_ABSENT = -10.0


class NodeEvidence(NamedTuple):
    """What the image says about the nodes of one level."""

    pres_logit: Tensor
    placement: Estimate
    """The node's frame in the image's coordinates, then its depth."""
    what: Estimate
    log_extent: Estimate | None = None
    """An inner node's half width and half height, in the image's units."""
    addr_logits: Tensor | None = None
    turn_scores: Tensor | None = None


class Evidence(NamedTuple):
    """What a batch of images says, in the shapes of the model's plates."""

    scene_what: Estimate
    levels: list[NodeEvidence]


class _Candidates(NamedTuple):
    """The nodes of one level as proposed, in no particular order among their siblings."""

    logit: Tensor
    path_logit: Tensor  # the weakest logit on the way down to the node
    frame: Tensor
    color: Tensor


class SceneReader(nn.Module):
    """Maps images to `Evidence`."""

    def __init__(self, config: RICHConfig) -> None:
        super().__init__()
        self.config = config
        self.degrees = [level.grid**2 for level in config.levels.values()]
        self.log_sizes = [math.log(level.size) for level in config.levels.values()]
        resolutions = [ConvEncoder.SCENE_RESOLUTION, *[ConvEncoder.GLIMPSE_RESOLUTION] * (len(self.degrees) - 1)]
        self.proposers = nn.ModuleList(Proposer(resolution, config.width) for resolution in resolutions)
        # The proposers see no finer detail than an image of this side holds.
        needed = (side / size for side, size in zip(resolutions, [1, *map(math.exp, self.log_sizes)], strict=False))
        self.resolution = min(config.image_size, round(max(needed)))
        self.leaf = _LeafReader(3 + config.shape_dim)
        # A child shows its parent its presence, position and size, and its template if it is a leaf.
        layouts = [4 * degree for degree in self.degrees[:-1]] + [(4 + config.templates) * self.degrees[-1]]
        self.scene = mlp(layouts[0], 64, 2 * config.what_dim)
        self.inner = nn.ModuleList(_InnerReader(layout, config.what_dim) for layout in layouts[1:])

    def forward(self, x: Tensor, visible: Tensor | None, memory: TemplateMemory, cells: Sequence[Cells]) -> Evidence:
        candidates = self._propose(shrink(x if visible is None else _bridge(x, visible), self.resolution))
        nodes, in_front = self._read_leaves(x, visible, memory, candidates[-1])
        levels, orders = [], []
        for height in reversed(range(len(cells))):
            nodes = _with_depth(nodes, in_front, self.degrees[height])
            siblings = map_tensors(lambda field: field.flatten(0, 1).unflatten(0, (-1, self.degrees[height])), nodes)  # noqa: B023
            parent = self._enclose(siblings, candidates[height - 1]) if height else x.new_zeros(len(x), 4)
            local = relative(parent[:, None], siblings.placement.loc[..., :4])
            order = cells[height].assign(local[..., :2], siblings.pres_logit.sigmoid())
            layout = _take(_layout(siblings, local, cells[height]), order).flatten(1)
            levels.insert(0, nodes)
            orders.insert(0, order.unflatten(0, (len(x), -1)))
            if height:
                nodes = self.inner[height - 1](candidates[height - 1].logit.flatten(), parent, siblings, local, layout)
                nodes = map_tensors(lambda field: field.unflatten(0, (len(x), -1)), nodes)
                in_front = _pool_pairs(in_front, self.degrees[height])
        loc, log_precision = self.scene(layout).view(len(x), *[1] * len(cells), -1).chunk(2, -1)
        return Evidence(Estimate(3 * loc, log_precision.clamp(max=8)), self._into_plates(levels, orders))

    def look(self, height: int, x: Tensor, index: Tensor, parents: Tensor) -> Proposals:
        """Dense proposals for level `height`, from the glimpses of image `index[i]` through `parents[i]`."""
        proposer = self.proposers[height]
        if height:
            x, _ = glimpse(x, index, parents, proposer.encoder.resolution)
        proposals: Proposals = proposer(x)
        return proposals

    def _propose(self, x: Tensor) -> list[_Candidates]:
        """Go down the tree. Each likely node is glimpsed, and its children are picked from that glimpse."""
        path_logit, frame = x.new_full((len(x), 1), torch.inf), x.new_zeros(len(x), 1, 4)
        levels = []
        for height, (degree, log_size) in enumerate(zip(self.degrees, self.log_sizes, strict=True)):
            open_ = (path_logit > _WORTH_A_LOOK).nonzero(as_tuple=True)
            parents = frame[open_].detach()
            found = pick(self.look(height, x, open_[0], parents), degree)
            position = compose(parents[:, None], pad(found.position, (0, 2)))[..., :2]
            log_scale = found.log_scale.clamp(-1, 1) * (height == len(self.degrees) - 1)  # only leaves are measured

            def spread(values: Tensor, default: float = 0.0) -> Tensor:
                blank = x.new_full((*path_logit.shape, *values.shape[1:]), default)  # noqa: B023
                return blank.index_put(open_, values).flatten(1, 2)  # noqa: B023

            logit, color = spread(found.logit, _ABSENT), spread(found.color)
            frame = pad(torch.cat([spread(position), log_size + spread(log_scale)[..., None]], -1), (0, 1))
            above = path_logit.repeat_interleave(degree, 1)
            if height:
                logit = _settle_claims(logit, above, frame, color)
            path_logit = torch.minimum(above, logit.detach())
            levels.append(_Candidates(logit, path_logit, frame, color))
        return levels

    def _read_leaves(
        self, x: Tensor, visible: Tensor | None, memory: TemplateMemory, leaves: _Candidates
    ) -> tuple[NodeEvidence, Tensor]:
        """Fit the likely leaves. Also says, for each pair of leaves in an image, which is in front."""
        likely = leaves.path_logit > _WORTH_A_LOOK
        image, slot = likely.nonzero(as_tuple=True)
        with torch.no_grad():
            fitter = TemplateFitter(x, visible, image, memory, self.config.sigma, math.radians(self.config.max_angle))
            fit = fitter(leaves.frame[likely], leaves.color[likely], solid=leaves.path_logit[likely] > 0)
            i, j = fit.in_front.nonzero(as_tuple=True)
            in_front = x.new_zeros(*likely.shape, likely.shape[1])
            in_front[image[i], slot[i], slot[j]] = fit.in_front[i, j]
            # A leaf that was not fitted has zero precision, so the proposal and the prior decide.
            fit = fit._replace(in_front=in_front[likely])
            fit = map_tensors(
                lambda field: x.new_zeros(*likely.shape, *field.shape[1:]).index_put_((image, slot), field), fit
            )
        return self.leaf(leaves, fit), in_front

    def _enclose(self, children: NodeEvidence, proposed: _Candidates) -> Tensor:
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

    def _into_plates(self, levels: list[NodeEvidence], orders: list[Tensor]) -> list[NodeEvidence]:
        """Move each node, with its subtree, to its cell, and give each level its plate shape."""
        index = torch.zeros_like(orders[0][..., 0])
        plated = []
        for height, (nodes, order) in enumerate(zip(levels, orders, strict=True)):
            index = (index[..., None] * self.degrees[height] + _take(order, index)).flatten(1)
            shape = (*self.degrees[: height + 1], *[1] * (len(levels) - height - 1))
            plated.append(map_tensors(lambda field: _take(field, index).unflatten(1, shape), nodes))  # noqa: B023
        return plated


class _LeafReader(nn.Module):
    """A leaf's evidence: the proposal and the fit, weighed by precision, with corrections that the ELBO learns."""

    def __init__(self, what_dim: int) -> None:
        super().__init__()
        self.sizes = [1, 5, 5, what_dim, what_dim, 1]
        self.net = mlp(10, 32, sum(self.sizes))

    def forward(self, proposed: _Candidates, fit: Fit) -> NodeEvidence:
        measures = torch.stack([fit.gain, fit.misfit, fit.in_front.abs().sum(-1)], -1)
        features = torch.cat([0.2 * torch.cat([fit.frame_precision, measures], -1).asinh() - 1, fit.color], -1)
        logit, shift, sharpen, what_shift, what_sharpen, scores = self.net(features).split(self.sizes, -1)

        proposal_precision = fit.frame.new_tensor([1000, 1000, 50, 0.01])
        precision = fit.frame_precision + proposal_precision
        frame = (fit.frame_precision * fit.frame + proposal_precision * proposed.frame) / precision
        placement = _corrected(pad(frame, (0, 1)), pad(precision, (0, 1), value=1), shift, sharpen)

        what = torch.cat([(fit.color - COLOR_MEAN) / COLOR_SCALE, fit.shape], -1)
        what_precision = torch.cat([COLOR_SCALE**2 * fit.color_precision.expand_as(fit.color), fit.shape_precision], -1)
        return NodeEvidence(
            pres_logit=2 * (proposed.logit + logit[..., 0].tanh()),
            placement=placement,
            what=_corrected(what, what_precision + 0.01, what_shift, what_sharpen),
            addr_logits=fit.template_scores * scores.clamp(-3, 3).exp(),
            turn_scores=0.3 * fit.turn_scores,
        )


class _InnerReader(nn.Module):
    """An inner node's evidence, from the layout of its children."""

    def __init__(self, layout_dim: int, what_dim: int) -> None:
        super().__init__()
        self.sizes = [1, 5, 5, 2, 2, what_dim, what_dim]
        self.net = mlp(layout_dim, 128, sum(self.sizes))
        self.project = nn.Linear(layout_dim, what_dim)  # so that `what` tells layouts apart from the first step

    def forward(
        self, logit: Tensor, frame: Tensor, children: NodeEvidence, local: Tensor, layout: Tensor
    ) -> NodeEvidence:
        more, shift, sharpen, box_shift, box_sharpen, what, what_sharpen = self.net(layout).split(self.sizes, -1)
        present = children.pres_logit.detach().sigmoid()[..., None]
        extent = ((local[..., :2].abs() + local[..., 2:3].exp()).detach() * present).amax(1) + 0.05
        # The pixels are the same wherever the centre lies, so the ELBO would let it wander. It is held to about
        # a pixel, so that every sample reports the node where its children are.
        sharpen = torch.cat([sharpen[:, :2].tanh(), sharpen[:, 2:]], -1)
        precision = frame.new_tensor([1e4, 1e4, 1e3, 1e3, 1])
        return NodeEvidence(
            pres_logit=torch.minimum(
                2 * (logit + more[:, 0].tanh()), children.pres_logit.amax(1)
            ),  # no node is childless
            placement=_corrected(pad(frame, (0, 1)), precision, shift, sharpen),
            what=Estimate(self.project(layout) + what, (4 + 2 * what_sharpen).clamp(max=10)),
            log_extent=_corrected(extent.log() + frame[:, 2:3], frame.new_tensor(200), box_shift, box_sharpen),
        )


def _corrected(loc: Tensor, precision: Tensor, shift: Tensor, sharpen: Tensor) -> Estimate:
    """Shifts are in standard deviations, so that a noisy gradient cannot undo a precise fit."""
    return Estimate(loc + 4 * (shift / 4).tanh() * precision.rsqrt(), precision.log() + sharpen.clamp(-8, 4))


def _bridge(x: Tensor, visible: Tensor, pixels: int = 4) -> Tensor:
    """Spread the visible colours a little into the hidden areas, so that a part cut in two is proposed as one."""
    known = torch.cat([x, visible], 1)
    for _ in range(pixels):
        nearby = nn.functional.avg_pool2d(known, 3, 1, 1)
        known = known.where(known[:, 3:] > 0, nearby / nearby[:, 3:].clamp(min=1e-6))
    return known[:, :3]


def _settle_claims(logit: Tensor, parent_logit: Tensor, frame: Tensor, color: Tensor) -> Tensor:
    """Where two proposals claim the same child, under one parent or two, the more confident alone stands."""
    with torch.no_grad():
        strength = logsigmoid(logit) + logsigmoid(parent_logit)
        # Two of one colour must be farther apart, or each would take a piece of one part.
        reach = torch.where(torch.cdist(color, color) < 0.3, 0.65, 0.4) * frame[..., 2:3].exp()
        same = (frame[:, :, None, :2] - frame[:, None, :, :2]).norm(dim=-1) < torch.minimum(reach, reach.mT)
        beaten = (same & (strength[:, None, :] > strength[:, :, None])).any(-1)
    return logit.masked_fill(beaten, _ABSENT)


def _with_depth(nodes: NodeEvidence, in_front: Tensor, degree: int) -> NodeEvidence:
    """A node is the nearer the more siblings it covers. With no overlap, the image says nothing about its depth."""
    among_siblings = in_front.unflatten(2, (-1, degree)).unflatten(1, (-1, degree)).diagonal(dim1=1, dim2=3)
    wins = torch.tanh(among_siblings / 3).permute(0, 3, 1, 2).flatten(1, 2)
    loc, log_precision = nodes.placement
    depth, contested = -2 * wins.sum(-1, keepdim=True), wins.abs().amax(-1, keepdim=True)
    placement = Estimate(loc + pad(depth, (4, 0)), log_precision + pad((contested + 1e-3).log(), (4, 0)))
    return nodes._replace(placement=placement)


def _pool_pairs(in_front: Tensor, degree: int) -> Tensor:
    """From pairs of children to pairs of their parents."""
    return in_front.unflatten(2, (-1, degree)).unflatten(1, (-1, degree)).sum((2, 4))


def _layout(children: NodeEvidence, local: Tensor, cells: Cells) -> Tensor:
    """Each child as its parent sees it; zeros for an absent one."""
    features = [torch.ones_like(local[..., :1]), 4 * local[..., :2], 4 * (local[..., 2:3] - cells.log_scale)]
    if children.addr_logits is not None:
        features.append(children.addr_logits.softmax(-1))
    return (torch.cat(features, -1) * children.pres_logit.sigmoid()[..., None]).detach()


def _take(values: Tensor, index: Tensor) -> Tensor:
    """`values[row, index[row]]` for each row."""
    return values[torch.arange(len(index), device=index.device)[:, None], index]


def map_tensors(function: Any, fields: Any) -> Any:
    return tree_map_only(Tensor, function, fields)
