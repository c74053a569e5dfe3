"""Moves that keep the parts where they are in the image, and change the objects that hold them.

The image hardly changes, so these can cross between trees that it does not tell apart. An object that loses its last
part dies, and one that gains its first is born: so handing a part over also splits and merges objects. Hidden parts are
not kept, but drawn afresh under the new layout.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from pyro.distributions import Normal
from torch import Tensor
from torch.nn.functional import one_hot

from probvc.inference.rich.sampling.families import Family, FamilyProposal, Parts
from probvc.inference.rich.sampling.target import Sites, State, Target, metropolis
from probvc.models.rich import Level
from probvc.nn.rich.frames import compose, relative
from probvc.nn.rich.holes import part_reach, share_at, share_within

_MOST_CELLS = 5  # beyond this, an object's parts have too many orders to try
_SURE = 0.97  # the chance that a part in full view is kept, and that a wholly hidden one is not
_KINDS = 0.45, 0.45, 0.1  # how often an object is refitted, hands over one part, or trades all with another
_EDGE = 0.989  # of a cell's reach: a pose beyond it cannot be recovered from its frame


class _Placed(NamedTuple):
    """The nodes of one level, in the image's coordinates. Rows are the chains of all images."""

    frame: Float[Tensor, "rows nodes 4"]
    log_volume: Float[Tensor, "rows nodes"]
    """The log Jacobian of each frame in its pose; NaN at the edge of a cell's reach."""


class Regrouping:
    """For a tree's two lowest levels, whose nodes are called objects and parts here."""

    def __init__(self, target: Target) -> None:
        self.target, self.proposal, self.levels = target, FamilyProposal(target.model), target.model.levels
        self.rows = torch.arange(target.chains * len(target.x), device=target.x.device)
        self.cells = len(self.levels[-1].cells)
        plates = {name: {plate.dim for plate in site["cond_indep_stack"]} for name, site in target.free.items()}
        self.of_parts = [name for name, dims in plates.items() if -1 in dims]
        self.of_objects = [name for name, dims in plates.items() if -2 in dims and -1 not in dims]
        hidden = torch.zeros_like(target.x[:, :1]) if target.visible is None else (~target.visible).to(target.x)
        half = part_reach(target.model.config)
        self.hidden_in_part, self.hidden_in_object = (share_within(hidden, reach) for reach in (half, 3 * half))

    @staticmethod
    def suits(target: Target) -> bool:
        levels = target.model.levels
        moved = {f"{level}_{site}" for level in ("object", "part") for site in ("pres", "pose", "what")} | {"part_addr"}
        read = {"scene_what", *(f"{level.name}_{site}" for level in levels for site in ("pose", "what"))}
        known = moved <= target.free.keys() and read <= target.free.keys() | target.held.keys()
        return known and not target.model.config.tiled and len(levels[-1].cells) <= _MOST_CELLS

    def __call__(self, state: State) -> State:
        objects, parts = self._placed(state.values)
        shows = self._chance_kept(parts.frame)
        kept = self._flat(state.alive["part_pose"]) & (torch.rand_like(shows) < shows)
        before = (torch.arange(kept.shape[1], device=kept.device) // self.cells).where(kept, -1)
        after, touched = self._hand_over(state, before)
        if not touched.any():
            return state

        old, new = (self._members(each, touched) for each in (before, after))
        family, log_forth = self._propose(state.values, new, parts.frame)
        values, source = self._rebuilt(state.values, new, family, touched)
        moved = source >= 0
        others = touched.repeat_interleave(self.cells, 1) & ~moved
        proposed = self.target(values, self._drawn_from_prior(state, touched, others))

        # The way back: the same parts, as they are now turned, regain their old family.
        new_objects, new_parts = self._placed(proposed.values)
        turned = parts.frame.clone()
        turned[moved.nonzero()[:, 0], source[moved]] = new_parts.frame[moved]
        _, log_back = self._propose(state.values, old, turned, self._family(state.values, old, objects, parts, kept))

        back = self._log_way_to(state, touched, kept, log_back, objects, parts)
        forth = self._log_way_to(proposed, touched, moved, log_forth, new_objects, new_parts)
        return metropolis(state, proposed, (back - forth).nan_to_num(-math.inf, -math.inf))

    def _log_way_to(
        self, state: State, touched: Tensor, kept: Tensor, log_q: Tensor, objects: _Placed, parts: _Placed
    ) -> Tensor:
        """The log density of proposing `state`'s touched objects, less that of then keeping only the `kept` parts.

        `log_q` is that of each family, over frames. The model's density is over poses.
        """
        of_touched = touched.repeat_interleave(self.cells, 1)
        exists, kept, others = touched & self._flat(state.alive["object_pose"]), of_touched & kept, of_touched & ~kept
        volume = objects.log_volume.where(exists, 0).sum(1) + parts.log_volume.where(kept, 0).sum(1)
        dropped = (1 - self._chance_kept(parts.frame)).log() * others * self._flat(state.alive["part_pose"])
        log_q = (volume - dropped.sum(1)).index_add(0, exists.nonzero()[:, 0], log_q)
        return log_q.view_as(state.log_density) + state.log_prob_of(self._drawn_from_prior(state, touched, others))

    def _hand_over(
        self, state: State, parent: Int[Tensor, "rows parts"]
    ) -> tuple[Tensor, Bool[Tensor, "rows objects"]]:
        """Each kept part's new `parent`, and the objects that this touches. The choice is as likely as its reverse."""
        rows, possible = self.rows, self._flat(state.alive["object_pres"])
        part = (torch.rand(parent.shape, device=rows.device) + (parent >= 0)).argmax(1)
        own = parent[rows, part].clamp(min=0)
        others = possible & ~one_hot(own, possible.shape[1]).bool()
        other = (torch.rand(others.shape, device=rows.device) + others).argmax(1)
        kind = torch.tensor(_KINDS, device=rows.device).multinomial(len(rows), replacement=True)
        other = other.where((kind > 0) & others.any(1), own)
        goes = (parent == own[:, None]) & (one_hot(part, parent.shape[1]).bool() | (kind == 2)[:, None])
        comes = (parent == other[:, None]) & (kind == 2)[:, None]
        after = other[:, None].where(goes, own[:, None].where(comes, parent))

        touched = (one_hot(own, possible.shape[1]) + one_hot(other, possible.shape[1])) > 0
        sizes, new_sizes = (one_hot(each + 1, possible.shape[1] + 1)[..., 1:].sum(1) for each in (parent, after))
        # No move would bring back an object that has no kept part.
        stuck = ((sizes > 0) != self._flat(state.alive["object_pose"])) | (new_sizes > self.cells)
        return after, touched & (parent >= 0).any(1, keepdim=True) & ~(stuck & touched).any(1, keepdim=True)

    def _members(self, parent: Tensor, touched: Tensor) -> Int[Tensor, "rows objects cells"]:
        """The kept parts of each `touched` object, in the order of their numbers; then -1."""
        holds = (parent[:, None] == torch.arange(touched.shape[1], device=parent.device)[:, None]) & touched[..., None]
        real, members = holds.byte().sort(dim=2, descending=True, stable=True)
        return members.where(real > 0, -1)[..., : self.cells]

    def _propose(
        self, values: Sites, members: Tensor, frames: Tensor, given: Family | None = None
    ) -> tuple[Family, Tensor]:
        """`FamilyProposal`, for each object that has `members`, whose `frames` are among those of all parts."""
        model, level = self.target.model, self.levels[-2]
        row, slot = (members[..., 0] >= 0).nonzero(as_tuple=True)
        real = members[row, slot] >= 0
        own = row[:, None], members[row, slot].where(real, members[row, slot, :1])
        parts = Parts(frames[own], self._flat(values["part_addr"], 1)[own], real.sum(1))

        above = f"{self.levels[-3].name}_what" if len(self.levels) > 2 else "scene_what"
        prior, like = model.pose_prior(level, level.prior((self.target.held | values)[above])), values["object_pose"]
        mean, deviation = (self._flat(each.expand_as(like), 1)[row, slot, 4] for each in (prior.mean, prior.stddev))
        upright = self._flat(self._frames(values)[-3][..., 3].expand(like.shape[:-1]))[row, slot]

        def hidden(points: Tensor) -> Tensor:
            """A lone part says little of its object's angle, so its siblings may lie anywhere around it."""
            around = self._lookup(self.hidden_in_object, row, parts.frame[:, :1, :2])
            there = self._lookup(self.hidden_in_part, row, torch.view_as_real(points).flatten(1, -2))
            return around.where(parts.number[:, None] == 1, there).view(points.shape)

        return self.proposal(parts, upright, Normal(mean, deviation), hidden, given)

    def _family(self, values: Sites, members: Tensor, objects: _Placed, parts: _Placed, kept: Tensor) -> Family:
        """The objects that have `members`, as they stand."""
        exists = members[..., 0] >= 0
        what, pose = (self._flat(values[f"object_{site}"], 1)[exists] for site in ("what", "pose"))
        by_cell = kept, parts.frame[..., 3], self._flat(values["part_pose"], 1)[..., 4]
        filled, angles, depths = (each.view_as(members)[exists] for each in by_cell)
        return Family(what, objects.frame[exists], pose[:, 4], (filled.cumsum(1) - 1).where(filled, -1), angles, depths)

    def _rebuilt(
        self, values: Sites, members: Tensor, family: Family, touched: Tensor
    ) -> tuple[Sites, Int[Tensor, "rows parts"]]:
        """The `values` with each new `family` in its place; and the part that has moved into each cell, or -1."""
        exists, new = members[..., 0] >= 0, dict(values)
        source = torch.full_like(members, -1)
        source[exists] = members[exists].gather(1, family.order.clamp(min=0)).where(family.order >= 0, -1)
        source, filled = source.flatten(1), family.order >= 0
        moved = source >= 0
        taken = moved.nonzero()[:, 0], source[moved]

        def put(name: str, nodes: Tensor, value: Tensor) -> None:
            new[name] = new[name].clone(memory_format=torch.contiguous_format)
            self._flat(new[name], value.dim() - 1)[nodes] = value

        def put_pose(level: Level, nodes: Tensor, frame: Tensor, depth: Tensor) -> None:
            name = f"{level.name}_pose"
            frames = frame.new_zeros(*nodes.shape, 4).index_put((nodes,), frame).view(*new[name].shape[:-1], 4)
            pose = level.fixed_cells.unconstrain(relative(self._frames(new)[level.dim - 1], frames))[0]
            put(name, nodes, torch.cat([self._flat(pose, 1)[nodes], depth[:, None]], 1))

        put("object_pres", touched, exists[touched].to(family.what))
        put("object_what", exists, family.what)
        put_pose(self.levels[-2], exists, family.frame, family.depth)
        for name in self.of_parts:
            put(name, moved, self._flat(values[name], self.target.free[name]["fn"].event_dim)[taken])
        frame = torch.cat([self._placed(values)[-1].frame[taken][:, :3], family.angles[filled][:, None]], 1)
        put_pose(self.levels[-1], moved, frame, family.depths[filled])
        return new, source

    def _drawn_from_prior(self, state: State, objects: Tensor, parts: Tensor) -> Sites:
        """What no family says: these `objects`' further latents, such as their boxes, and all of these `parts`."""
        further = (name for name in self.of_objects if name not in ("object_pres", "object_pose", "object_what"))
        nodes = dict.fromkeys(further, objects) | dict.fromkeys(self.of_parts, parts)
        return {name: each.view_as(state.alive[name]) for name, each in nodes.items()}

    def _frames(self, values: Sites) -> list[Tensor]:
        """The frames of the scene, and of each level's nodes, in the shapes of their plates."""
        frames, values = [self.target.x.new_zeros(4)], self.target.held | values
        for level in self.levels:
            frames.append(compose(frames[-1], level.cells.frame(values[f"{level.name}_pose"])))
        return frames

    def _placed(self, values: Sites) -> list[_Placed]:
        """The objects, and the parts."""
        frames, placed = self._frames(values), []
        for level in self.levels[-2], self.levels[-1]:
            offset, parent = values[f"{level.name}_pose"][..., :2].tanh(), frames[level.dim - 1]
            slope = level.fixed_cells.reach * (1 - offset**2) * parent[..., 2:3].exp()
            log_volume = slope.log().masked_fill(offset.abs() > _EDGE, math.nan).sum(-1)
            placed.append(_Placed(self._flat(frames[level.dim], 1), self._flat(log_volume)))
        return placed

    def _chance_kept(self, frames: Float[Tensor, "rows parts 4"]) -> Float[Tensor, "rows parts"]:
        return _SURE - (2 * _SURE - 1) * self._lookup(self.hidden_in_part, self.rows, frames[..., :2]) ** 4

    def _lookup(self, hidden: Tensor, row: Tensor, points: Float[Tensor, "n points 2"]) -> Float[Tensor, "n points"]:
        """The share that is `hidden` around points of these rows' images. Beyond an image, all is."""
        return share_at(hidden, row % len(hidden), points).masked_fill(points.abs().amax(-1) > 1.1, 1)

    def _flat(self, field: Tensor, event_dims: int = 0) -> Tensor:
        """[rows, nodes, ...], from the shape of the plates."""
        return field.reshape(len(self.rows), -1, *field.shape[field.dim() - event_dims :])
