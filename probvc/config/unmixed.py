"""The settings of the baseline `unmixed`."""

from dataclasses import dataclass

from probvc.config.base import ImageConfig, TrainingConfig, bounded


@dataclass(frozen=True)
class UnmixedConfig(ImageConfig):
    """An autoencoder of principal components, whose codes are turned by ICA."""

    image_size: int = bounded(64, 16, 1024)
    """Images are padded to a square and resized to this side."""
    sigma: float = bounded(0.05, 1e-3)
    """The standard deviation of the Gaussian likelihood over pixels."""
    width: int = bounded(384, 4)
    """The width of the decoder, and twice that of the encoder."""
    grid: int = bounded(2, 1, 64)
    """The encoder ends in grid x grid vectors, over which each code takes a weighted mean."""
    concepts: int = bounded(64, 2, 256)
    """Codes, of one number each."""
    noise: float = bounded(0.3, 1e-4)
    """Noise on the codes, in training only."""
    hidden: int = bounded(96, 4)
    """The length of each of those vectors."""


@dataclass(frozen=True)
class UnmixedTraining(TrainingConfig):
    """Train a baseline that VCT's concepts are compared with."""

    model: UnmixedConfig = UnmixedConfig()
    data: str = "room"
    """A built-in set such as room, a folder of images, or a file of arrays."""
    steps: int = bounded(2000, 1)
    """Optimiser steps; every schedule stretches to this."""
    batch_size: int = bounded(320, 1)
    """Images per step."""
    lr: float = bounded(6e-3, 0, 1)
    """The peak learning rate."""
    log_every: int = bounded(100, 1)
    """Steps between lines of metrics.jsonl."""
    save_every: int = bounded(1000, 1)
    """Steps between checkpoints and figures."""
    weight_decay: float = bounded(0.05, 0)
    """Decoupled weight decay."""
    rate_weight: float = bounded(0.002, 0)
    """Weight of the noisy codes' KL from their prior, which silences those that are not needed."""
    information_weight: float = bounded(0.012, 0)
    """Weight of the information that each code holds."""
    palette_weight: float = bounded(0.012, 0)
    """Weight of how many codes differ between images with the same colours."""
