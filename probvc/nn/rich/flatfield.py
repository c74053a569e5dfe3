"""The background of a picture too large for one light: overlapping patches fit their own, which are blended."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor

from probvc.nn.networks import ticks
from probvc.nn.rich.backgrounds import Backdrop, Backgrounds
from probvc.nn.rich.contrast import Planes
from probvc.nn.rich.lighting import POINTS, fit_light, polynomials
from probvc.nn.rich.tiles import OBJECT_WIDTH

_OVERLAP = round(2 * OBJECT_WIDTH)
_UNIT_STEP = 3  # pixels between those that measure a patch's unit, so that each object has a few dozen


class Patches:
    """Equal, overlapping spans of about `side` pixels, along an axis of `extent`."""

    def __init__(self, extent: int, side: float, like: Tensor) -> None:
        count = max(1, round((extent - _OVERLAP) / (side - _OVERLAP)))
        self.length = math.ceil((extent + (count - 1) * _OVERLAP) / count)
        self.starts = torch.linspace(0, extent - self.length, count, device=like.device).round().long()
        inside = torch.arange(extent).to(like)[:, None] + 0.5 - self.starts
        depth = inside.minimum(self.length - inside).relu()
        self.shares: Float[Tensor, "extent count"] = depth / depth.sum(1, keepdim=True)
        """Each pixel's weights, which fade towards a patch's ends."""
        self.places: Float[Tensor, "extent count"] = (2 * inside / self.length - 1).clamp(-1, 1)

    def points(self, step: float) -> Int[Tensor, "count points"]:
        """Evenly spread pixels of each patch, about `step` apart."""
        places = ticks(math.ceil(self.length / max(1, step)), self.places)
        return self.starts[:, None] + ((places + 1) * self.length / 2).long()


@torch.no_grad()
def local_background(backgrounds: Backgrounds, x: Planes, side: float) -> Backdrop:
    """What lies behind images [n, 3, H, W] without scenes, with a light and a unit for each `side` pixels."""
    rows, columns = (Patches(extent, side, x) for extent in x.shape[2:])
    grid = len(x), len(rows.starts), len(columns.starts)

    def patches(planes: Planes, step: float) -> Planes:
        down, across = rows.points(step), columns.points(step)
        points = planes.index_select(2, down.flatten()).index_select(3, across.flatten())
        return points.view(len(x), 3, *down.shape, *across.shape).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)

    weights = fit_light(patches(x, math.sqrt(rows.length * columns.length / POINTS)), backgrounds.polarity)
    down, across = polynomials(rows.places, columns.places)
    along_rows = torch.einsum("nijct,wjt->ncitw", weights.unflatten(0, grid), columns.shares[..., None] * across)
    field = (rows.shares[..., None] * down).flatten(1) @ along_rows.flatten(2, 3)
    z = rows.shares @ backgrounds.z_unit(patches(x - field, _UNIT_STEP)).view(grid) @ columns.shares.T
    return Backdrop(field[:, None], backgrounds.unit(z[..., None]).view_as(x[:, None, :1]))
