"""Dreamt scenes with known trees, on which the sleep term teaches the guide where children lie.

The ELBO's gradient can hardly tell a guide which cell owns what, or when to be absent. Dreams can. At first they
say only that an object is a cluster of touching parts, with one object to a cell; later most of their objects
are recalled from real images. Positions here are complex numbers, x + iy.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import one_hot

from probvc.models import RICHModel
from probvc.nn.frames import lattice
from probvc.nn.render import Nodes, render
from probvc.nn.templates import COLOR_MEAN, COLOR_SCALE, SIDE, to_mask
from probvc.training.replay import Parts, Replay

_DIRECTIONS = 48
_GAP = 2 / 64  # the least gap between dreamt objects: two pixels of 128


class Dream(NamedTuple):
    """Images, and the objects and parts that are in them."""

    images: Float[Tensor, "images 3 size size"]
    objects: Nodes
    parts: Nodes


@torch.no_grad()
def dream(model: RICHModel, replay: Replay, count: int, size: int, maturity: float) -> Dream:
    """Dream `count` scenes of side `size`. As `maturity` goes from 0 to 1, they come to look like the data."""
    config = model.config
    max_angle, outline = math.radians(config.max_angle), _outlines(model)
    recalled = _vary(replay.recall(count, config.objects.grid**2), max_angle)
    invented = _invent(recalled, outline, max_angle)
    like = recalled.angle[..., :1]
    recall = (torch.rand_like(like) < 0.8 * maturity) & recalled.present.any(-1, keepdim=True)
    parts = Parts(*(_choose(recall, a, b) for a, b in zip(recalled, invented, strict=True)))
    # With nearly one colour throughout, shape alone tells parts apart. Too early, that would teach splitting.
    repainted = _repaint(parts.what, one_color=torch.rand_like(like) < 0.3 * maturity)
    what = _choose(recall & (torch.rand_like(like) < 0.4), parts.what, repainted)
    centre = (parts.position * parts.present).sum(-1, keepdim=True) / parts.present.sum(-1, keepdim=True)
    parts = parts._replace(position=parts.position - centre)
    centre, placed = _scatter(parts, outline, config.objects.grid)

    def nodes(present: Tensor, position: Tensor, log_size: Tensor, angle: Tensor, addr: Tensor | None) -> Nodes:
        frame = torch.stack([position.real, position.imag, log_size, angle], -1)
        return Nodes(present.to(frame.dtype), frame, 3 * torch.randn_like(angle), what, addr=addr)

    def redraw(addr: Tensor, what: Tensor) -> tuple[Tensor, Tensor]:
        """A template is a mean, and blurrier than any real part, so each gets edges of random sharpness and weight."""
        logits, colors = model.memory(addr, what)
        sharpness, weight = torch.rand_like(logits[..., :1, :2]).split(1, -1)
        return (logits + weight) * (0.6 + 2.4 * sharpness), colors.mean((-1, -2), keepdim=True)

    zeros, addr = torch.zeros_like(like), one_hot(parts.template, config.templates).to(like.dtype)
    objects = nodes(placed, centre, zeros + math.log(config.objects.size), zeros, None)
    leaves = nodes(parts.present & placed, centre + parts.position, parts.log_size, parts.angle, addr)
    # Objects do not overlap, so one level of blending is enough.
    flat = Nodes(**{name: field.flatten(1, 2) for name, field in vars(leaves).items() if field is not None})
    return Dream(render([flat], redraw, size), objects, leaves)


def _vary(parts: Parts, max_angle: float) -> Parts:
    """Turn each recalled object, by a little if parts have an up, and jitter it."""
    turn = (math.pi if max_angle >= math.pi else 0.2) * (2 * torch.rand_like(parts.angle[..., :1]) - 1)
    growth = 0.04 * torch.randn_like(turn)
    position = parts.position * torch.polar(growth.exp(), turn) + 0.01 * torch.randn_like(parts.position)
    return parts._replace(position=position, log_size=parts.log_size + growth, angle=parts.angle + turn)


def _invent(recalled: Parts, outline: Tensor, max_angle: float) -> Parts:
    """Grow each object one part at a time, each touching an earlier one. The parts are recalled ones, shuffled."""
    like = recalled.angle
    donor = torch.multinomial(recalled.present.flatten() + 1e-6, like.numel(), replacement=True).view_as(like)
    _, _, log_size, _, template, what = (field.flatten(0, 2)[donor] for field in recalled)
    # Sizes vary about the usual one, and no more: a few wrongly split parts must not teach the guide to split.
    usual = log_size.median()
    log_size = usual + 0.5 * (log_size - usual).clamp(-0.4, 0.4) + 0.28 * (2 * torch.rand_like(like) - 1)
    slots = torch.arange(like.shape[-1], device=like.device)
    present = slots <= torch.rand_like(like[..., :1]) * (len(slots) - 0.5)
    angle = max_angle * (2 * torch.rand_like(like) - 1)
    parts = Parts(present, torch.zeros_like(recalled.position), log_size, angle, template, what)

    in_a_row = torch.rand_like(like[..., :1]) < 0.25
    flush = torch.rand_like(like[..., :1]) < 0.4  # flat side to flat side, which is the hardest to tell from one part
    tries = like.new_empty(*like.shape[:2], 6)
    for slot in range(1, len(slots)):
        new = _select(parts, torch.full_like(tries, slot).long())
        host = _select(parts, torch.randint_like(tries, slot).long().masked_fill(in_a_row, slot - 1))
        direction = torch.where(flush, host.angle + _flat_side(host, outline), 2 * math.pi * torch.rand_like(tries))
        if slot == 1:
            heading = direction[..., :1]
        direction = torch.where(in_a_row, heading + 0.08 * torch.randn_like(tries), direction)
        if max_angle >= math.pi:
            new = new._replace(angle=torch.where(flush, direction + math.pi - _flat_side(new, outline), new.angle))
        touching = _reach(host, direction, outline) + _reach(new, direction + math.pi, outline)
        overlap = torch.rand_like(tries) * torch.where(flush, 0.2, 0.4)
        position = host.position + torch.polar(touching * (torch.where(flush, 1.12, 1.05) - overlap), direction)
        # Take the first try that does not bury an earlier part.
        apart = position[..., None] - parts.position[..., None, :slot]
        earlier, toward = Parts(*(field[:, :, None, :slot] for field in parts)), apart.angle()
        candidate = Parts(*(field[:, :, :, None] for field in new))
        room = apart.abs() / (_reach(earlier, toward, outline) + _reach(candidate, toward + math.pi, outline))
        best = room.amin(-1).clamp(max=0.65).argmax(-1, keepdim=True)
        parts.position[..., slot] = position.gather(-1, best)[..., 0]
        parts.angle[..., slot] = new.angle.gather(-1, best)[..., 0]
    return parts


def _scatter(parts: Parts, outline: Tensor, grid: int) -> tuple[Tensor, Tensor]:
    """Put each object anywhere in its own cell, clear of the others, or leave it out. Returns centres and presence."""
    like = parts.angle[..., 0]
    cells = torch.view_as_complex(lattice(grid, like).contiguous())
    centres = torch.zeros_like(parts.position[..., 0])
    placed = torch.zeros_like(parts.present[..., 0])
    others = Parts(*(field.flatten(1, 2)[:, None, None] for field in parts))  # [images, 1, 1, all parts]
    for cell in torch.randperm(len(cells)).tolist():
        own = Parts(*(field[:, cell, None, :, None] for field in parts))  # [images, 1, own parts, 1]
        jitter = torch.rand(len(like), 6, 2, dtype=like.dtype, device=like.device)
        tries = cells[cell] + torch.view_as_complex(2 * jitter - 1) / grid
        position = tries[..., None, None] + own.position
        between = (centres[..., None] + parts.position).flatten(1)[:, None, None] - position
        direction = between.angle()
        gap = between.abs() - _reach(own, direction, outline) - _reach(others, direction + math.pi, outline)
        standing = (parts.present & placed[..., None]).flatten(1)[:, None, None]
        gap = gap.where(standing & own.present, 2).flatten(2).amin(-1)
        outside = torch.view_as_real(position).abs().amax(-1) + 0.3 * own.log_size.exp() > 1
        clear = (gap > _GAP) & ~(outside & own.present).flatten(2).any(-1)
        # Close neighbours are what the guide gets wrong, so half of the objects take their closest clear place.
        cost = (gap * (torch.rand_like(like[:, :1]) < 0.5)).where(clear, torch.inf)
        centres[:, cell] = tries.gather(1, cost.argmin(1, keepdim=True))[:, 0]
        placed[:, cell] = clear.any(1) & (torch.rand_like(like[:, 0]) < 0.85)
    return centres[..., None], placed[..., None]


def _outlines(model: RICHModel) -> Float[Tensor, "templates directions"]:
    """How far each template's ink reaches in each direction."""
    masks = to_mask(model.memory.templates()[:, 0]).flatten(1)
    ink = masks >= 0.4 * masks.amax(1, keepdim=True)
    angles = torch.arange(_DIRECTIONS, dtype=masks.dtype, device=masks.device) * 2 * math.pi / _DIRECTIONS
    along = lattice(SIDE, masks) @ torch.stack([angles.cos(), angles.sin()])
    return (ink[..., None] * along).amax(1)


def _reach(parts: Parts, direction: Tensor, outline: Tensor) -> Tensor:
    turn = ((direction - parts.angle) * _DIRECTIONS / (2 * math.pi)).round().long() % _DIRECTIONS
    return outline[parts.template, turn] * parts.log_size.exp()


def _flat_side(parts: Parts, outline: Tensor) -> Tensor:
    """One of the directions, from each part's own angle, in which it reaches least far."""
    reach = outline[parts.template]
    return (reach + 0.05 * torch.rand_like(reach)).argmin(-1) * (2 * math.pi / _DIRECTIONS)


def _repaint(what: Tensor, one_color: Tensor) -> Tensor:
    """Give each part a random colour, mostly a bright one."""
    hue, saturation, value = torch.rand_like(what[..., :3]).split(1, -1)
    sector = (6 * hue + what.new_tensor([5, 3, 1])) % 6
    color = (0.5 + 0.5 * value) * (1 - saturation.sqrt() * torch.minimum(sector, 4 - sector).clamp(0, 1))
    color = _choose(one_color, color[..., :1, :] + 0.3 * torch.rand_like(hue[..., :1, :]) * (color - 0.5), color)
    return torch.cat([(color - COLOR_MEAN) / COLOR_SCALE, what[..., 3:]], -1)


def _select(parts: Parts, slot: Tensor) -> Parts:
    """Each object's parts at `slot` [images, objects, k]."""
    return Parts(*(field.take_along_dim(_align(slot, field), 2) for field in parts))


def _choose(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    return torch.where(_align(condition, if_true), if_true, if_false)


def _align(leading: Tensor, like: Tensor) -> Tensor:
    return leading.reshape(*leading.shape, *[1] * (like.dim() - leading.dim()))
