"""A memory of the objects lately parsed from real images, for the dreams to draw on."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor, nn
from torch.nn.functional import mse_loss, one_hot

from probvc.config import RICHConfig
from probvc.models.rich import Scene
from probvc.nn.frames import lattice
from probvc.nn.networks import shrink
from probvc.training import ranks

_TOLERANCE = 3.5  # times the median misfit; a missing part is about ten times it


class Parts(NamedTuple):
    """Each object's parts; every field is [images, objects, parts, ...]."""

    present: Bool[Tensor, "..."]
    position: Complex[Tensor, "..."]
    log_size: Float[Tensor, "..."]
    angle: Float[Tensor, "..."]
    template: Int[Tensor, "..."]
    what: Float[Tensor, "... what"]


class Replay(nn.Module):
    """A ring of objects, held in buffers so that checkpoints include it. It starts with no part present."""

    rows: Tensor  # for each part: presence, frame, template, what
    written: Tensor

    def __init__(self, config: RICHConfig, capacity: int = 1024) -> None:
        super().__init__()
        rows = torch.zeros(capacity, config.parts.grid**2, 1 + 4 + 1 + 3 + config.shape_dim)
        rows[..., 3] = math.log(config.parts.size)
        rows[..., 5] = torch.randint_like(rows[..., 5], config.templates)
        self.register_buffer("rows", rows)
        self.register_buffer("written", torch.tensor(0))

    @torch.no_grad()
    def remember(self, x: Float[Tensor, "images 3 size size"], scene: Scene, rare: Bool[Tensor, " templates"]) -> None:
        """Add the objects that were parsed from `x`, but for the doubtful: dreaming a mistake would teach it.

        An object is doubtful if it left more ink unexplained than is usual, or needed a `rare` template, which
        is often two parts taken for one.
        """
        objects, parts = scene.nodes.values()
        assert parts.addr is not None
        present = (objects.pres > 0.5) & (parts.pres > 0.5)
        misfit = _misfit(x, scene.image, parts.frame[..., :2], present)
        template = parts.addr.argmax(-1)
        trusted = (misfit <= _TOLERANCE * misfit.nanmedian()) & ~(rare[template] & present).any(-1)
        present &= trusted[..., None]
        rows = torch.cat([present[..., None], parts.frame, template[..., None], parts.what], -1)
        rows = ranks.gather(rows)
        rows = rows[rows[..., 0].any(-1)][: len(self.rows)]
        self.rows[(self.written + torch.arange(len(rows), device=rows.device)) % len(self.rows)] = rows
        self.written += len(rows)

    def recall(self, images: int, objects: int) -> Parts:
        rows = self.rows[torch.randint(len(self.rows), (images, objects), device=self.rows.device)]
        present, x, y, log_size, angle, template = rows[..., :6].unbind(-1)
        return Parts(present > 0, torch.complex(x, y), log_size, angle, template.long(), rows[..., 6:])


def _misfit(
    x: Tensor, image: Tensor, position: Tensor, present: Tensor, side: int = 32
) -> Float[Tensor, "images objects"]:
    """The squared error around each object, per length of its outline. NaN for an absent object."""
    energy = torch.stack([mse_loss(x, image, reduction="none").sum(1), (x * x).sum(1)], 1)
    distance = torch.cdist(position.flatten(1, 2), lattice(side, x)).view(*present.shape, -1)
    nearest = distance.where(present[..., None], torch.inf).amin(2).min(1).indices
    error, ink = (shrink(energy, side).flatten(2) @ one_hot(nearest, present.shape[1]).to(x.dtype)).unbind(1)
    return (error / (ink * present.sum(-1)).sqrt()).where(present.any(-1), torch.nan)
