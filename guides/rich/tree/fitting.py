"""The mode of the likelihood over each part's frame, given its template.

At sigma 0.3 a part's position is known to a tenth of a pixel, which no small network hits. Least squares does.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad

from probvc.guides.rich.tree.colors import Color, ColorFilter, Planes
from probvc.models.rich import RICHModel
from probvc.nn.networks import ticks
from probvc.nn.rich.frames import compose, glimpse, relative, through
from probvc.nn.rich.templates import SIDE, to_mask

_STEPS = 2
_DAMPING = 100.0  # the curvature that is added along every direction, since the image may leave one open
_LONGEST_STEP = 0.12  # in half windows, in log size and in radians


class Fit(NamedTuple):
    frame: Float[Tensor, "images parts 4"]
    curvature: Float[Tensor, "images parts 4"]
    """Of the log-likelihood, as the frame moves, grows and turns. Turning a disc has none."""
    nats: Float[Tensor, "images parts"]
    """What each part gains on those pixels of its hue that it alone covers ..."""
    misfit: Float[Tensor, "images parts"]
    """... and what it loses by covering the background."""


@torch.no_grad()
def fit_frames(
    model: RICHModel,
    colors: ColorFilter,
    planes: Planes,
    found: Bool[Tensor, "images parts"],
    frames: Float[Tensor, "images parts 4"],
    color: Color,
    addr_logits: Float[Tensor, "images parts templates"],
) -> Fit:
    """Lay each `found` part's likeliest template on its own pixels, by Gauss-Newton steps."""
    config, image, frame, color = model.config, found.nonzero()[:, 0], frames[found], color[found]
    logits = model.memory.templates()[addr_logits[found].argmax(-1), :1]
    mask, jacobian = to_mask(logits).flatten(1), _jacobian(to_mask(logits)[:, 0])
    for _ in range(_STEPS):
        pixels, inside = glimpse(planes, image, frame, SIDE)
        own, other = colors.masks(pixels.flatten(2), color)
        # Where another part lies, this one may be hidden, so those pixels say nothing.
        clear = inside.flatten(1) * (1 - other) * (1 - _neighbours(image, frame, logits)).clamp(min=0)
        area = (frame[:, 2:3].exp() * config.image_size / SIDE) ** 2
        precision = clear * area * color[:, :3].square().sum(1) / config.sigma**2
        weighted = jacobian * precision[:, None]
        curvature, slope = weighted @ jacobian.mT, weighted @ (own - mask)[..., None]
        step = torch.linalg.solve_ex(curvature + _DAMPING * torch.eye(4).to(frame), slope).result[..., 0]
        frame = compose(frame, step.clamp(-_LONGEST_STEP, _LONGEST_STEP))
    nats, misfit = (0.5 * (precision * mask * each**2).sum(1) for each in (own, mask - own))
    fitted = frame, curvature.diagonal(dim1=1, dim2=2), nats, misfit
    unfitted = frames, torch.zeros_like(frames), *[torch.zeros_like(frames[..., 0])] * 2
    return Fit(*(rest.index_put((found,), each) for rest, each in zip(unfitted, fitted, strict=True)))


def _jacobian(mask: Float[Tensor, "n side side"]) -> Float[Tensor, "n 4 points"]:
    """How each mask changes as its frame moves, grows and turns."""
    padded, axis = pad(mask * (SIDE / 4), (1, 1, 1, 1)), ticks(SIDE, mask)
    by_x, by_y = padded[:, 1:-1, :-2] - padded[:, 1:-1, 2:], padded[:, :-2, 1:-1] - padded[:, 2:, 1:-1]
    return torch.stack([by_x, by_y, axis * by_x + axis[:, None] * by_y, axis * by_y - axis[:, None] * by_x], 1).flatten(
        2
    )


def _neighbours(image: Tensor, frame: Float[Tensor, "n 4"], logits: Tensor) -> Float[Tensor, "n points"]:
    """In each part's window, the sum of the other parts' masks."""
    half = frame[:, 2].exp()
    near = (torch.cdist(frame[:, :2], frame[:, :2]) < 0.9 * (half[:, None] + half)) & (image[:, None] == image)
    part, neighbour = near.fill_diagonal_(False).nonzero(as_tuple=True)
    masks = to_mask(through(logits[neighbour], relative(frame[neighbour], frame[part]), SIDE)).flatten(1)
    return frame.new_zeros(len(frame), SIDE**2).index_add_(0, part, masks)
