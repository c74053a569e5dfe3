"""Where simulated parts lie: touching within an object, and apart between objects. Positions are x + iy."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor

from probvc.nn.networks import lattice

Outlines = Float[Tensor, "kinds directions"]
"""How far each kind of part reaches in each direction, in its own frame."""


class Parts(NamedTuple):
    """Rigid sets of parts, such as objects; every field is [scenes, sets, parts, ...]."""

    present: Bool[Tensor, "..."]
    position: Complex[Tensor, "..."]
    log_size: Float[Tensor, "..."]
    angle: Float[Tensor, "..."]
    depth: Float[Tensor, "..."]
    kind: Int[Tensor, "..."]
    color: Float[Tensor, "... 3"]
    shape: Float[Tensor, "... shape_dim"]


def grow(parts: Parts, outline: Outlines, any_angle: bool, deepest: float) -> Parts:
    """Arrange each set as an object, one part at a time, each touching an earlier one.

    Two parts overlap by at most `deepest`, as a share of the distance at which they would just touch.
    """
    parts = parts._replace(position=torch.zeros_like(parts.position), angle=parts.angle.clone())
    in_a_row, flush = torch.rand(2, *parts.angle.shape[:2], 1, device=outline.device)
    in_a_row, flush = in_a_row < 0.25, flush < 0.4  # flat side to flat side is the hardest to tell from one part
    tries = parts.angle.new_empty(*parts.angle.shape[:2], 6)
    for slot in range(1, parts.angle.shape[2]):
        new = _select(parts, torch.full_like(tries, slot).long())
        host = _select(parts, torch.randint_like(tries, slot).long().masked_fill(in_a_row, slot - 1))
        direction = torch.where(flush, host.angle + _flat_side(host, outline), 2 * math.pi * torch.rand_like(tries))
        if slot == 1:
            heading = direction[..., :1]
        direction = torch.where(in_a_row, heading + 0.08 * torch.randn_like(tries), direction)
        if any_angle:
            new = new._replace(angle=torch.where(flush, direction + math.pi - _flat_side(new, outline), new.angle))
        touching = _reach(host, direction, outline) + _reach(new, direction + math.pi, outline)
        overlap = torch.rand_like(tries) * torch.where(flush, deepest - 0.2, deepest)
        position = host.position + torch.polar(touching * (torch.where(flush, 1.12, 1.05) - overlap), direction)
        # Take the first try that does not bury an earlier part.
        apart = position[..., None] - parts.position[..., None, :slot]
        earlier, toward = Parts(*(field[:, :, None, :slot] for field in parts)), apart.angle()
        candidate = Parts(*(field[:, :, :, None] for field in new))
        room = apart.abs() / (_reach(earlier, toward, outline) + _reach(candidate, toward + math.pi, outline))
        best = room.amin(-1).clamp(max=1.05 - deepest).argmax(-1, keepdim=True)
        parts.position[..., slot] = position.gather(-1, best)[..., 0]
        parts.angle[..., slot] = new.angle.gather(-1, best)[..., 0]
    return parts


def scatter(
    parts: Parts, outline: Outlines, least_gap: float, widest_gap: float = math.inf, span: float = 1.0
) -> tuple[Complex[Tensor, "scenes sets"], Bool[Tensor, "scenes sets"]]:
    """Put each set in the square of half side `span`, or leave it out. Returns their centres and their presence.

    A set lies at least `least_gap` from every other, and at most `widest_gap` from the nearest.
    """
    like = parts.angle[..., 0]
    scenes, sets = like.shape
    grid, attempts = math.ceil(math.sqrt(sets)), 6 if widest_gap == math.inf else 32
    cells = torch.view_as_complex(lattice(grid, like).contiguous())
    centres, placed = torch.zeros_like(parts.position[..., 0]), torch.zeros_like(parts.present[..., 0])
    others = Parts(*(field.flatten(1, 2)[:, None, None] for field in parts))  # [scenes, 1, 1, all parts]
    for index in torch.randperm(sets).tolist():
        own = Parts(*(field[:, index, None, :, None] for field in parts))  # [scenes, 1, own parts, 1]
        anywhere = torch.view_as_complex(2 * torch.rand(scenes, attempts, 2, dtype=like.dtype, device=like.device) - 1)
        # Most keep to a cell of their own, which fills the square better than chance does.
        roams = torch.rand_like(like[:, :1]) < (0.3 if widest_gap == math.inf else 1)
        tries = span * torch.where(roams, anywhere, cells[index] + anywhere / grid)
        position = tries[..., None, None] + own.position
        between = (centres[..., None] + parts.position).flatten(1)[:, None, None] - position
        direction = between.angle()
        gap = between.abs() - _reach(own, direction, outline) - _reach(others, direction + math.pi, outline)
        standing = (parts.present & placed[..., None]).flatten(1)[:, None, None]
        gap = gap.where(standing & own.present, 2).flatten(2).amin(-1)
        outside = torch.view_as_real(position).abs().amax(-1) + 0.3 * own.log_size.exp() > span
        near_enough = (gap < widest_gap) | ~placed.any(1, keepdim=True)
        clear = (gap > least_gap) & near_enough & ~(outside & own.present).flatten(2).any(-1)
        # Close neighbours are what the guide gets wrong, so half of the sets take their closest clear place.
        cost = (gap * (torch.rand_like(like[:, :1]) < 0.5)).where(clear, torch.inf)
        centres[:, index] = tries.gather(1, cost.argmin(1, keepdim=True))[:, 0]
        placed[:, index] = clear.any(1) & parts.present[:, index].any(-1) & (torch.rand_like(like[:, 0]) < 0.85)
    return centres, placed


def centre_of(position: Complex[Tensor, "... n"], present: Bool[Tensor, "... n"]) -> Complex[Tensor, "... 1"]:
    return (position * present).sum(-1, keepdim=True) / present.sum(-1, keepdim=True).clamp(min=1)


def choose(condition: Tensor, if_true: Parts, if_false: Parts) -> Parts:
    return Parts(*(torch.where(_align(condition, a), a, b) for a, b in zip(if_true, if_false, strict=True)))


def _reach(parts: Parts, direction: Tensor, outline: Outlines) -> Tensor:
    directions = outline.shape[1]
    turn = ((direction - parts.angle) * directions / (2 * math.pi)).round().long() % directions
    return outline[parts.kind, turn] * parts.log_size.exp()


def _flat_side(parts: Parts, outline: Outlines) -> Tensor:
    """One of the directions, from each part's own angle, in which it reaches least far."""
    reach = outline[parts.kind]
    return (reach + 0.05 * torch.rand_like(reach)).argmin(-1) * (2 * math.pi / outline.shape[1])


def _select(parts: Parts, slot: Tensor) -> Parts:
    """Each set's parts at `slot` [scenes, sets, k]."""
    return Parts(*(field.take_along_dim(_align(slot, field), 2) for field in parts))


def _align(leading: Tensor, like: Tensor) -> Tensor:
    return leading.reshape(*leading.shape, *[1] * (like.dim() - leading.dim()))
