"""A subject that moves about on a plain background is put in one place, and its offset from there is two tokens.

Principal components would spend themselves on its every position.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample

from probvc.nn.vct.image_tokenizers import Images
from probvc.runs.retired.vct.curves import Codes

Offsets = Float[Tensor, "n 2"]

_HALF_SIDE = 8.0  # in the offsets' units, which are then about as large as other tokens


class Centring(nn.Module):
    """`home` is the subject's usual centre. It is `in_use` where training found that it helps."""

    home: Tensor
    in_use: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("home", torch.zeros(2))
        self.register_buffer("in_use", torch.tensor(False))

    def forward(self, x: Images) -> tuple[Images, Offsets]:
        """The images with their subjects at `home`, and how far from there they were."""
        if not self.in_use:
            return x, x.new_zeros(len(x), 2)
        return shifted(x, -(offsets := _centres(x) - self.home)), offsets


class OffsetSlots(nn.Module):
    """The two concept tokens that carry an offset past the networks. It starts with none, and changes nothing."""

    slots: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("slots", torch.full((2,), -1))

    def put(self, codes: Codes, offsets: Offsets) -> Codes:
        return codes.index_copy(1, self.slots, offsets) if self.in_use else codes

    def take(self, codes: Codes) -> tuple[Codes, Offsets | None]:
        return (codes.index_fill(1, self.slots, 0), codes[:, self.slots]) if self.in_use else (codes, None)

    @property
    def in_use(self) -> bool:
        return bool(self.slots[0] >= 0)


def shifted(x: Images, offsets: Offsets) -> Images:
    """Move each picture right and down. Its border fills what that uncovers."""
    moves = torch.cat([torch.eye(2).to(x).expand(len(x), 2, 2), -offsets[..., None] / _HALF_SIDE], 2)
    return grid_sample(x, affine_grid(moves, list(x.shape), False), "bicubic", "border", False)


def _centres(x: Images) -> Offsets:
    """The centroid (x, y) of each image's squared contrast with the usual colour of its border."""
    border = torch.cat([x[..., 0, :], x[..., -1, :], x[..., 0], x[..., -1]], 2).median(2).values
    mass = (x - border[..., None, None]).square().sum(1)
    places = _HALF_SIDE * ((2 * torch.arange(side := x.shape[-1]).to(x) + 1) / side - 1)
    return torch.stack([mass.sum(1) @ places, mass.sum(2) @ places], 1) / mass.sum((1, 2))[:, None].clamp(min=1e-6)
