"""The pose of a thing that turns, taken out of the tokens that it is spread over."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import silu

from probvc.runs.retired.vct.curves import Codes

TILTS = 2  # numbers, beside the angle, for whatever else differs between two views of one thing
_HARMONICS, _WIDTH = 8, 256

Poses = Float[Tensor, "n 1+tilts"]


def harmonics(poses: Poses) -> Float[Tensor, "n features"]:
    """A Fourier series in the angle. A tilt adds to its constant and to its first term."""
    angle, tilts = poses[:, :1], poses[:, 1:]
    turns = torch.arange(1, _HARMONICS + 1).to(poses)
    waves = (wave(angle * turns) / turns.sqrt() for wave in (torch.cos, torch.sin))
    return torch.cat([*waves, tilts, tilts * angle.cos() / 2, tilts * angle.sin() / 2], 1)


class PoseSurface(nn.Module):
    """A change of coordinates: tokens = what the thing is + harmonics(pose) @ `coefficients`.

    The pose itself is kept in the tokens `slots`. With no slots, which is how it starts, it changes nothing.
    """

    slots: Tensor
    coefficients: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("slots", torch.full((1 + TILTS,), -1))
        self.register_buffer("coefficients", torch.zeros(2 * _HARMONICS + 3 * TILTS, count))

    def separate(self, codes: Codes, poses: Poses) -> Codes:
        return (codes - harmonics(poses) @ self.coefficients).index_copy(1, self.slots, poses)

    def combine(self, codes: Codes) -> Codes:
        """The inverse of `separate`, but for what it would have left in the slots."""
        if not self.in_use:
            return codes
        return codes.index_fill(1, self.slots, 0) + harmonics(codes[:, self.slots]) @ self.coefficients

    @property
    def in_use(self) -> bool:
        return bool(self.slots[0] >= 0)


class PoseReader(nn.Module):
    """From tokens to their pose: a linear map, and an MLP that corrects it.

    Its weights are buffers, since they are fitted apart from the ELBO, and SVI must leave them with their surface.
    """

    mean: Tensor
    direct: Tensor
    first: Tensor
    second: Tensor
    last: Tensor
    biases: Tensor
    seam: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        outputs = 2 + TILTS  # the angle is read as a point in a plane, which has no seam
        shapes = {"mean": (count,), "direct": (count, outputs), "first": (count, _WIDTH), "second": (_WIDTH, _WIDTH)}
        for name, shape in (shapes | {"last": (_WIDTH, outputs), "biases": (2, _WIDTH), "seam": ()}).items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, codes: Codes) -> Poses:
        codes = codes - self.mean
        hidden = silu(silu(codes @ self.first + self.biases[0]) @ self.second + self.biases[1])
        point = codes @ self.direct + hidden @ self.last
        angle = (point[:, 1:2].atan2(point[:, :1]) - self.seam) % (2 * torch.pi) - torch.pi
        return torch.cat([angle, point[:, 2:]], 1)
