"""Decoders that enlarge a map of features by sub-pixel convolutions (Shi et al., 2016)."""

import torch
from torch import Tensor, nn

from probvc.nn.networks import Residual


def dense_decoder(latents: int, width: int) -> nn.Sequential:
    """One linear map from the latents to 8 x 8 features, and from there to 128 x 128 pixels."""
    return nn.Sequential(nn.Linear(latents, width * 8 * 8), nn.Unflatten(-1, (width, 8, 8)), *_to_128(width))


def convolutional_decoder(channels: int, width: int) -> nn.Sequential:
    """The same, from latents that are themselves 8 x 8 cells of so many `channels`."""
    return nn.Sequential(
        *(nn.Unflatten(-1, (channels, 8, 8)), _ChannelsLast(), nn.Conv2d(channels, width, 3, padding=1)),
        *(_block(width), _block(width), _block(width), *_to_128(width)),
    )


def deep_decoder(latents: int, width: int, side: int) -> nn.Sequential:
    """For a few latents, which need hidden layers to act on each other. It draws at least `side` pixels across."""
    hidden = 4 * width
    decoder = nn.Sequential(
        *(nn.Linear(latents, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU()),
        *(nn.Linear(hidden, width * 4 * 4), nn.Unflatten(-1, (width, 4, 4)), _ChannelsLast()),
        *(*_upsample(width, width, 2), *_upsample(width, 2 * width // 3, 2)),
        *_upsample(2 * width // 3, 3, -(-side // 16)),
    )
    # Under torch's own initialisation the latents would fade out on the way, and the KL would collapse them all.
    for layer in list(decoder)[:-2]:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return decoder


def map_decoder(width: int, stride: int) -> nn.Sequential:
    """From a map of features to `stride` x `stride` pixels for each of its places."""
    return nn.Sequential(_block(width), _block(width), *_upsample(width, width, 2), *_upsample(width, 3, stride // 2))


def _to_128(width: int) -> tuple[nn.Module, ...]:
    return *_upsample(width, width, 2), *_upsample(width, width // 2, 2), *_upsample(width // 2, 3, 4)


def _upsample(inputs: int, outputs: int, factor: int) -> tuple[nn.Module, ...]:
    return nn.SiLU(), nn.Conv2d(inputs, outputs * factor**2, 3, padding=1), nn.PixelShuffle(factor)


def _block(width: int) -> Residual:
    return Residual(nn.SiLU(), nn.Conv2d(width, 2 * width, 3, padding=1), nn.GLU(1))


class _ChannelsLast(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return features.contiguous(memory_format=torch.channels_last)
