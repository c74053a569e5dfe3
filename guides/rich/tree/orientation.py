"""Sum out a part's template to find its angle. Gradients alone would leave it at whichever angle is nearest."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.guides.rich.tree.colors import Color, ColorFilter, Planes, Upright, look
from probvc.models.rich import RICHModel
from probvc.nn.rich.frames import TURNS, color_at, turns
from probvc.nn.rich.templates import to_mask

_RINGS = 7


class Orientation(NamedTuple):
    angle: Float[Tensor, "images parts 1"]
    turn_scores: Float[Tensor, "images parts turns"]
    """The nats that each further turn would gain, so at most 0."""
    addr_logits: Float[Tensor, "images parts templates"]


@torch.no_grad()
def orient(model: RICHModel, colors: ColorFilter, planes: Planes, frame: Upright, color: Color) -> Orientation:
    """On rings round a part a turn is a shift, so one Fourier transform tries them all."""
    config, memory, angles = model.config, model.memory, turns(frame)
    radii = (torch.arange(_RINGS).to(frame)[:, None] + 0.5) / _RINGS
    rings = torch.stack([radii * angles.cos(), radii * angles.sin()], -1).flatten(0, 1)
    own, other = colors.masks(look(planes, frame, rings), color)
    template = to_mask(color_at(memory.templates()[None, :, 0], rings[None])[0].T)

    # -(own - template)², but for a constant, wherever no other part may hide this one.
    seen = torch.stack([2 * own, -torch.ones_like(own)], -2) * (1 - other[..., None, :])
    seen, drawn = (
        torch.fft.rfft(each.unflatten(-1, (_RINGS, TURNS))) for each in (seen, torch.stack([template, template**2], 1))
    )
    fits = torch.fft.irfft(torch.einsum("npcrf,tcrf->nptf", seen, drawn.conj() * radii), TURNS)
    pixels = 2 * math.pi / TURNS / _RINGS * (frame[..., 2:].exp() * config.image_size / 2) ** 2
    nats = pixels * color[..., :3, :].square().sum(-2) / (2 * config.sigma**2)
    joint = nats[..., None] * fits + (1 + memory.usage_bias) * memory.log_usage()[:, None]

    scores = joint.logsumexp(2)
    allowed = scores.masked_fill(angles.abs() > math.radians(config.max_angle) + 1e-3, -math.inf)
    peak = allowed.argmax(-1, keepdim=True)
    further = (peak + torch.arange(TURNS, device=peak.device)) % TURNS
    left, top, right = scores.gather(-1, further[..., [-1, 0, 1]]).split(1, -1)
    vertex = (0.5 * (right - left) / (2 * top - left - right).clamp(min=1e-3)).clamp(-0.5, 0.5)
    return Orientation(
        angles[peak] + vertex * (2 * math.pi / TURNS),
        (allowed.gather(-1, further) - top).clamp(min=-1e4),
        joint.take_along_dim(peak[..., None], -1)[..., 0].log_softmax(-1),
    )
