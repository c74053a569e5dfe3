"""The figure tokenizer: a small U-Net that tells things from stuff, and where in its thing each pixel lies."""

import hashlib
import math
from importlib.resources import files
from typing import Any, NamedTuple, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from probvc.machine import has_bfloat16
from probvc.nn.networks import Residual

ZOOM = 2  # it reads images at twice the model's scale
PLANES = 5  # of a figure
_WIDTHS = 32, 48, 64, 96, 96
USUAL_LOG_HALF = 2.0  # of a thing's box, in the model's pixels
_PIXELS_AT_ONCE = 2**19
_SHARPENING = 2.0  # of the log odds
_FAINTEST = 0.015  # contrast is raised to one level, unless it is weaker than this


class Figure(NamedTuple):
    """Planes [n, channels, height, width] at the model's scale."""

    logit: Float[Tensor, "n 1 height width"]
    """The log odds that a pixel belongs to a thing."""
    place: Float[Tensor, "n 2 height width"]
    """Its x and y in that thing's box, from -1 to 1, as in HoVer-Net (Graham et al., 2019)."""
    log_half: Float[Tensor, "n 2 height width"]
    """The log of that box's half width and half height."""

    def planes(self) -> Float[Tensor, "n 5 height width"]:
        """What RICH observes: how surely each pixel is of a thing, and then that times its place and its size."""
        cover = (_SHARPENING * self.logit).sigmoid()
        return torch.cat([cover, cover * self.place, cover * (self.log_half - USUAL_LOG_HALF)], 1)


class FigureNet(nn.Module):
    """From images [n, 3, 2 · height, 2 · width] in [0, 1] to their `Figure`."""

    _last: tuple[Any, Any] = None, None

    def __init__(self) -> None:
        super().__init__()
        self.stem = _layer(6, _WIDTHS[0], 4, 2)
        pairs = list(zip(_WIDTHS, _WIDTHS[1:], strict=False))
        self.down = nn.ModuleList(nn.Sequential(_layer(a, b, 3, 2), Residual(_layer(b, b))) for a, b in pairs)
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairs)
        self.up = nn.ModuleList(Residual(_layer(a, a)) for a, _ in pairs)
        self.out = nn.Conv2d(_WIDTHS[0], 5, 1)
        self.out.weight.data *= 0.1
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def shipped(cls) -> Self:
        """Frozen, with the weights that it learned from drawn scenes. It then sees things of every kind."""
        with files("probvc").joinpath("weights/figure.pt").open("rb") as file:
            (net := cls()).load_state_dict(torch.load(file, weights_only=True))
        return net.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        """It has no mode, and Pyro would warn of every frozen weight in a module that is training."""
        return super().train(False)

    @torch.no_grad()
    def widen(self, log_ratio: float) -> None:
        """Make every box wider and higher about its centre, with the same pixels."""
        assert self.out.bias is not None
        for weights in self.out.weight, self.out.bias:
            weights[1:3] *= math.exp(-log_ratio)
        self.out.bias[3:] += log_ratio

    @torch.no_grad()
    def read(self, x: Tensor) -> Figure:
        """As a call, but an image at a time, which needs less memory."""
        return Figure(
            *map(torch.cat, zip(*map(self, x.split(max(1, _PIXELS_AT_ONCE // x[0, 0].numel()))), strict=True))
        )

    def planes(self, x: Tensor) -> Float[Tensor, "n 5 height width"]:
        """The last answer is kept, since a guide, its model and their outlines each ask about the same images."""
        key = (
            hashlib.sha1(x.detach().cpu().contiguous().numpy().data).digest(),
            x.shape,
            x.device,
            self.out.weight.sum().item(),
        )
        if key != self._last[0]:
            with torch.inference_mode(False):  # or it could not serve a later gradient
                self._last = key, self.read(x).planes()
        return self._last[1]

    def forward(self, x: Tensor) -> Figure:
        planes = torch.cat([2 * x - 1, local_contrast(x)], 1).contiguous(memory_format=torch.channels_last)
        with torch.autocast("cpu", torch.bfloat16, x.dtype == torch.float32 and has_bfloat16(x.device)):
            logit, place, log_half = self._u_net(planes).to(x.dtype).split([1, 2, 2], 1)
        return Figure(2 * logit, place, log_half + USUAL_LOG_HALF)

    def _u_net(self, planes: Tensor) -> Tensor:
        levels = [self.stem(planes)]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = levels.pop()
        for narrow, up, finer in zip(self.narrow[::-1], self.up[::-1], levels[::-1], strict=True):
            features = up(
                finer + interpolate(narrow(features), scale_factor=2)[..., : finer.shape[2], : finer.shape[3]]
            )
        return self.out(features)


def _layer(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, side, stride, padding=1)
    nn.init.normal_(convolution.weight, std=(inputs * side**2) ** -0.5)
    return nn.Sequential(convolution, nn.ReLU(inplace=True))


@torch.no_grad()
def local_contrast(x: Tensor) -> Tensor:
    """Each pixel's difference from the mean of the 80 or so around it, over the usual such difference."""

    def around(planes: Tensor) -> Tensor:
        coarse = avg_pool2d(avg_pool2d(planes, 16, ceil_mode=True), 5, 1, 2, count_include_pad=False)
        return interpolate(coarse, scale_factor=16, mode="bilinear")[..., : x.shape[2], : x.shape[3]]

    difference = x - around(x)
    return difference / (_FAINTEST + 1.5 * around(difference.abs().mean(1, keepdim=True)))
