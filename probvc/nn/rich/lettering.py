"""Paint out the lettering and scale bars that are burnt into an image, which a model of pixels would count."""

from functools import cache
from importlib.resources import files

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d, pad

from probvc.nn.networks import Residual
from probvc.nn.rich.figures import local_contrast
from probvc.nn.rich.filling import filled_in

_WIDTH = 24
_SURE = 8.0  # the log odds that some pixel nearby must reach, so that a stray guess erases nothing
_MOST = 0.1  # of an image's area: more is no annotation, but what the image is of
_NEARBY = 15  # in the network's pixels, which are twice the image's


class LetteringNet(nn.Sequential):
    """From images [n, 3, height, width] to the log odds of ink in or beside each pixel, at half that size."""

    def __init__(self) -> None:
        def layer(inputs: int, outputs: int, side: int = 3, stride: int = 1, gap: int = 1) -> nn.Module:
            return nn.Sequential(nn.Conv2d(inputs, outputs, side, stride, gap, gap), nn.ReLU(inplace=True))

        wide = (Residual(layer(_WIDTH, _WIDTH, gap=gap)) for gap in (1, 2, 4, 1))
        super().__init__(
            layer(3, 16, 4, 2), layer(16, _WIDTH, 3, 2), *wide, nn.Conv2d(_WIDTH, 4, 1), nn.PixelShuffle(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        contrast = local_contrast(x)
        return super().forward((contrast / (1 + contrast.abs()).sqrt()).contiguous(memory_format=torch.channels_last))


@cache
def _shipped(device: torch.device) -> LetteringNet:
    with files("probvc").joinpath("weights/lettering.pt").open("rb") as file, torch.random.fork_rng([]):
        (net := LetteringNet()).load_state_dict(torch.load(file, weights_only=True))
    return net.requires_grad_(False).to(device)


@torch.no_grad()
def ink(x: Float[Tensor, "n 3 height width"]) -> Bool[Tensor, "n 1 height width"]:
    padded = pad(x.float(), (0, -x.shape[3] % 4, 0, -x.shape[2] % 4), "replicate")
    logit = torch.cat([_shipped(x.device)(each) for each in padded.split(1)])
    if not (logit > _SURE).any():
        return torch.zeros_like(x[:, :1], dtype=torch.bool)
    found = (logit > 0) & (max_pool2d(logit, _NEARBY, 1, _NEARBY // 2) > _SURE)
    found &= found.float().mean((2, 3), keepdim=True) < _MOST
    return interpolate(max_pool2d(found.float(), 3, 1, 1), scale_factor=2)[..., : x.shape[2], : x.shape[3]] > 0


def without_lettering(x: Float[Tensor, "n 3 height width"]) -> Tensor:
    return x.where(~inked, filled_in(x, ~inked)) if (inked := ink(x)).any() else x
