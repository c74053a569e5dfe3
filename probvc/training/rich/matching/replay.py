"""A memory of the objects lately parsed from real images, for sleep samples to draw on."""

import math

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import mse_loss, one_hot, pad

from probvc.config import RICHConfig
from probvc.models.rich import Scene
from probvc.models.rich.scene import objects_and_parts
from probvc.nn.networks import lattice, shrink
from probvc.nn.rich.nodes import alive
from probvc.training import ranks
from probvc.training.rich.matching.layouts import Parts

_TOLERANCE = 3.5  # times the median misfit; a missing part is about ten times it


class Replay(nn.Module):
    """A ring of objects, held in buffers so that checkpoints include it. It starts with no part present.

    Where objects may hide each other, two are easily taken for one. A `wary` replay therefore keeps only objects
    that stand clear of the rest, and recalls only layouts that it has seen several times.
    """

    rows: Tensor  # for each part: presence, frame, depth, template, contrast, z_shape
    written: Tensor
    weights: Tensor

    def __init__(self, config: RICHConfig, wary: bool = False) -> None:
        super().__init__()
        self.size, self.wary = config.levels["part"].size, wary
        self.slots = config.parts.degree if len(config.levels) > 1 else 4  # without objects, parts still cluster
        rows = torch.zeros(2048 if wary else 1024, self.slots, 1 + 4 + 1 + 1 + 3 + config.shape_dim)
        rows[..., 3] = math.log(self.size)
        rows[..., 6] = torch.randint_like(rows[..., 6], config.templates)
        self.register_buffer("rows", rows)
        self.register_buffer("written", torch.tensor(0))
        self.register_buffer("weights", torch.ones(len(rows)))

    @torch.no_grad()
    def remember(self, x: Float[Tensor, "images 3 size size"], scene: Scene, rare: Bool[Tensor, " templates"]) -> None:
        """Add the objects that were parsed from `x`, but for the doubtful: replaying a mistake would teach it.

        An object is doubtful if it left more foreground unexplained than is usual, or needed a `rare` template, which
        is often two parts taken for one, or a very faint part, which is often a blotch on the background.
        """
        objects, parts = objects_and_parts(scene.nodes)
        assert parts.addr is not None
        present = alive([objects.pres > 0.5, parts.pres > 0.5])[-1]
        position, color = parts.frame[..., :2], scene.contrast(parts)
        misfit, template = _misfit(x, scene, position, present), parts.addr.argmax(-1)
        trusted = (misfit <= _TOLERANCE * misfit.nanmedian()) & ~(rare[template] & present).any(-1)
        strength = color.abs().amax(-1).where(present, torch.nan)
        trusted &= ~(strength < 0.3 * strength.nanmedian()).any(-1)
        if self.wary:
            trusted &= _stand_clear(parts.frame, present)
        columns = [(present & trusted[..., None])[..., None], parts.frame, parts.depth[..., None], template[..., None]]
        rows = ranks.gather(torch.cat([*columns, color, parts.what[..., 3:]], -1))
        rows = pad(rows[rows[..., 0].any(-1)][: len(self.rows)], (0, 0, 0, self.slots - rows.shape[-2]))
        self.rows[(self.written + torch.arange(len(rows), device=rows.device)) % len(self.rows)] = rows
        self.written += len(rows)

    @torch.no_grad()
    def review(self) -> None:
        """If wary, give up recalling the layouts that have no near twins."""
        if not self.wary or self.written < len(self.rows) // 4:
            return
        present, position = self.rows[..., :1], self.rows[..., 1:3] / self.size
        centred = position - (present * position).sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp(min=1)
        # A blurred picture of the parts' centres, which does not depend on their order.
        picture = (present * (-2 * torch.cdist(centred, 1.5 * lattice(8, centred)[None]).square()).exp()).sum(1)
        twins = (torch.cdist(picture, picture) < 0.45).sum(1) - 1
        self.weights.copy_((twins >= self.written.clamp(max=len(self.rows)) / 500) + 1e-6)

    def recall(self, images: int, objects: int) -> Parts:
        rows = self.rows[torch.multinomial(self.weights, images * objects, replacement=True).view(images, objects)]
        present, x, y, log_size, angle, depth, template = rows[..., :7].unbind(-1)
        color, shape = rows[..., 7:10], rows[..., 10:]
        return Parts(present > 0, torch.complex(x, y), log_size, angle, depth, template.long(), color, shape)


def _misfit(
    x: Tensor, scene: Scene, position: Tensor, present: Tensor, side: int = 32
) -> Float[Tensor, "images objects"]:
    """The squared error around each object, per length of its outline. NaN for an absent object."""
    foreground = x if scene.background is None else x - scene.background
    energy = torch.stack([mse_loss(x, scene.image, reduction="none").sum(1), (foreground * foreground).sum(1)], 1)
    distance = torch.cdist(position.flatten(1, 2), lattice(side, x)).view(*present.shape, -1)
    nearest = distance.where(present[..., None], torch.inf).amin(2).min(1).indices
    error, foreground = (shrink(energy, side).flatten(2) @ one_hot(nearest, present.shape[1]).to(x.dtype)).unbind(1)
    return (error / (foreground * present.sum(-1)).sqrt()).where(present.any(-1), torch.nan)


def _stand_clear(frame: Float[Tensor, "images objects parts 4"], present: Tensor) -> Bool[Tensor, "images objects"]:
    """The objects none of whose parts overlaps a part of another."""
    images, objects, parts = present.shape
    position, radius, present = frame[..., :2].flatten(1, 2), 0.6 * frame[..., 2].exp().flatten(1), present.flatten(1)
    near = torch.cdist(position, position) < radius[..., None] + radius[:, None]
    touch = near & present[..., None] & present[:, None]
    return touch.view(images, objects, parts, objects, parts).any(4).any(2).sum(-1) <= 1
