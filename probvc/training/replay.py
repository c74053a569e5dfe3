"""A memory of the objects lately parsed from real images, for the dreams to draw on."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor, nn

from probvc.config import RICHConfig
from probvc.nn.render import Nodes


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
    def remember(self, tree: dict[str, Nodes], trusted: Bool[Tensor, " images"]) -> None:
        """Add the objects of the `trusted` images."""
        parts = tree["part"]
        assert parts.addr is not None
        present = (tree["object"].pres > 0.5) & (parts.pres > 0.5) & trusted[:, None, None]
        rows = torch.cat([present[..., None], parts.frame, parts.addr.argmax(-1, keepdim=True), parts.what], -1)
        rows = rows[present.any(-1)][: len(self.rows)]
        self.rows[(self.written + torch.arange(len(rows), device=rows.device)) % len(self.rows)] = rows
        self.written += len(rows)

    def recall(self, images: int, objects: int) -> Parts:
        rows = self.rows[torch.randint(len(self.rows), (images, objects), device=self.rows.device)]
        present, x, y, log_size, angle, template = rows[..., :6].unbind(-1)
        return Parts(present > 0, torch.complex(x, y), log_size, angle, template.long(), rows[..., 6:])
