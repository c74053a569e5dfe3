"""The small networks and tensor functions that RICH, VCT and the VAE share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pad, relu

from probvc.machine import has_bfloat16


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Two hidden layers. The output starts near zero, so that whatever it is added to sets the initial value."""
    last = nn.Linear(hidden, outputs)
    nn.init.normal_(last.weight, std=0.01 / math.sqrt(hidden))
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), last)


@contextmanager
def frozen(module: nn.Module) -> Iterator[None]:
    """What is computed inside a `with` block sends no gradient to `module`'s weights."""
    free = nn.ParameterList(weight for weight in module.parameters() if weight.requires_grad)
    free.requires_grad_(False)
    try:
        yield
    finally:
        free.requires_grad_(True)


@contextmanager
def halved(network: nn.Module, inputs: Tensor) -> Iterator[torch.dtype]:
    """While `network` trains, where the CPU has it, multiply in bfloat16. It gives the type that is in use."""
    if not (network.training and inputs.dtype == torch.float32 and has_bfloat16(inputs.device)):
        yield inputs.dtype
        return
    with torch.autocast("cpu"):
        yield torch.bfloat16


def quickly(network: nn.Module, inputs: Tensor) -> Tensor:
    """`network(inputs)`, `halved`."""
    with halved(network, inputs):
        return network(inputs).to(inputs.dtype)


def shrink(images: Float[Tensor, "n c _ _"], side: int) -> Float[Tensor, "n c side side"]:
    """Average images down to side x side, or interpolate them up to it."""
    if images.shape[-1] == 2 * side:  # the usual case, in which pooling is three times slower
        rows = images[..., ::2, :] + images[..., 1::2, :]
        return (rows[..., ::2] + rows[..., 1::2]) / 4
    if images.shape[-1] % side:
        return interpolate(images, side, mode="bilinear", antialias=True)
    return images if images.shape[-1] == side else avg_pool2d(images, images.shape[-1] // side)


class ConvEncoder(nn.Module):
    """Images to a grid x grid map of features. They are first brought to `stride` pixels for each of its cells."""

    def __init__(self, width: int, grid: int = 8, stride: int = 8) -> None:
        super().__init__()
        self.grid, self.resolution = grid, grid * stride
        halvings = int(math.log2(stride))
        channels = [4, *(width * (layer + 1) // halvings for layer in range(halvings))]
        self.stem = nn.ModuleList(nn.Conv2d(channels[i], channels[i + 1], 4, 2, 1) for i in range(halvings))
        self.position = nn.Parameter(torch.zeros(1, width, grid, grid))
        layers = ((nn.GroupNorm(1, width), nn.ReLU(True), nn.Conv2d(width, width, 3, padding=1)) for _ in range(3))
        self.blocks = nn.Sequential(*(Residual(*each) for each in layers))
        self.norm = nn.GroupNorm(1, width)

    def forward(self, images: Float[Tensor, "n 3 _ _"]) -> Float[Tensor, "n width grid grid"]:
        images = shrink(images, self.resolution)
        planes = 2 * torch.cat([images, edges(images, 0.02)], 1)
        features = self.stem[0](planes.contiguous(memory_format=torch.channels_last))
        for layer in self.stem[1:]:
            features = layer(relu(features, inplace=True))
        return relu(self.norm(self.blocks(features + self.position)), inplace=True)


def edges(images: Float[Tensor, "n 3 h w"], half: float) -> Float[Tensor, "n 1 h w"]:
    """Where the colour changes, from 0 to 1, and 1/2 for a squared change of `half`. Networks are slow to learn it."""
    across, down = (images.diff(dim=dim).square().sum(1, keepdim=True) for dim in (-1, -2))
    change = pad(across, (0, 1)) + pad(down, (0, 0, 0, 1))
    return change / (change + half)


def plane_waves(side: int, frequencies: int) -> Float[Tensor, "side*side waves"]:
    """Sines and cosines in all directions, fainter as they get finer. With them a small network can draw edges."""
    steps = torch.arange(-frequencies, frequencies + 1.0)
    waves = torch.cartesian_prod(steps, steps)[len(steps) ** 2 // 2 + 1 :]  # one of each opposite pair
    waves = waves[waves.norm(dim=-1) <= frequencies]
    phase, amplitude = lattice(side, waves) @ waves.T * (0.8 * math.pi), waves.norm(dim=-1).rsqrt()
    return torch.cat([amplitude * phase.sin(), amplitude * phase.cos()], -1)


class BroadcastDecoder(nn.Module):
    """A spatial broadcast decoder (Watters et al., 2019): one MLP of (code, position), run at every pixel."""

    positions: Tensor

    def __init__(self, inputs: int, hidden: int, channels: int, side: int, frequencies: int = 0) -> None:
        super().__init__()
        self.side = side
        positions = torch.cat([lattice(side, torch.empty(0)), plane_waves(side, frequencies)], -1)
        self.register_buffer("positions", positions, persistent=False)
        # The first layer acts on concat(code, position); split in two, it never has to tile either.
        self.from_code = nn.Linear(inputs, hidden)
        self.from_position = nn.Linear(positions.shape[-1], hidden, bias=False)
        self.rest = nn.Sequential(nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, channels))

    def forward(self, code: Float[Tensor, "*batch inputs"]) -> Float[Tensor, "*batch channels side side"]:
        pixels: Tensor = self.rest(self.from_code(code)[..., None, :] + self.from_position(self.positions))
        return pixels.transpose(-1, -2).unflatten(-1, (self.side, self.side))


def ticks(count: int, like: Tensor) -> Float[Tensor, " count"]:
    """The centres of `count` equal cells of [-1, 1]."""
    return (2 * torch.arange(count, dtype=like.dtype, device=like.device) + 1) / count - 1


def lattice(count: int, like: Tensor) -> Float[Tensor, "count*count 2"]:
    """The (x, y) centres of count x count cells of the square, row by row."""
    return torch.stack(torch.meshgrid(ticks(count, like), ticks(count, like), indexing="xy"), -1).flatten(0, 1)


def ascending(values: Tensor) -> Tensor:
    """Sorted along the last dimension. NumPy's vectorised sort is many times as fast as torch's on a CPU."""
    if not values.is_cpu or values.requires_grad:
        return values.sort().values
    return torch.from_numpy(np.sort(values.numpy()))


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def principal_axes(centred: Float[Tensor, "n dim"], floor: float) -> Float[Tensor, "dim dim"]:
    """A row for each axis, from the shortest. Its squared length is the variance along it, plus `floor`."""
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    return ((variances.clamp(min=0) + floor).sqrt() * axes).T
