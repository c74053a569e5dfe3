"""The settings of VCT with its mask decoder."""

from dataclasses import dataclass

from probvc.config.base import ImageConfig, TrainingConfig, bounded
from probvc.errors import InputError


@dataclass(frozen=True)
class MaskConfig(ImageConfig):
    """The model and guide of VCT with its mask decoder."""

    image_size: int = bounded(64, 16, 1024)
    """Images are padded to a square and resized to this side."""
    sigma: float = bounded(0.1, 1e-3)
    """The standard deviation of a pixel about its layer's colour."""
    width: int = bounded(32, 4)
    """Channels in the convolutional encoder."""
    concepts: int = bounded(6, 1, 255)
    """Tokens: as many as the objects and stretches of scenery in the fullest scene, less a plain backdrop."""
    token_width: int = bounded(18, 3)
    """Numbers in each token. The first two are its place."""
    grid: int = bounded(16, 2, 128)
    """An image is about grid x grid image tokens."""
    hidden: int = bounded(64, 8)
    """The width of the tokenizer and of the mask decoder; a multiple of 8."""
    iterations: int = bounded(3, 1)
    """Rounds in which the tokens compete for the image."""
    reach: float = bounded(1.0, 0.01)
    """How far a token reaches before training, as a share of half the image's side."""
    starts: int = bounded(8, 1)
    """Draws of the tokens' seeds, of which the guide keeps the likeliest. Training uses one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden % 8:
            raise InputError(f"hidden must be a multiple of 8, not {self.hidden}")


@dataclass(frozen=True)
class MaskTraining(TrainingConfig):
    """Learn a token for each object, from unlabelled scenes."""

    model: MaskConfig = MaskConfig()
    data: str = "objects-room"
    """A built-in set such as tetris, a folder of images, or a file of arrays."""
    steps: int = bounded(4000, 1)
    """Optimiser steps; every schedule stretches to this."""
    batch_size: int = bounded(16, 1)
    """Images per step."""
    lr: float = bounded(4e-3, 0, 1)
    """The peak learning rate."""
    log_every: int = bounded(100, 1)
    """Steps between lines of metrics.jsonl."""
    save_every: int = bounded(1000, 1)
    """Steps between checkpoints and figures."""
    pixels: int = bounded(256, 1)
    """Pixels of each image that a step draws and scores."""
    noise: float = bounded(0.1, 1e-3)
    """Noise on each token's appearance, in training only."""
    weight_decay: float = bounded(0.02, 0)
    """Decoupled weight decay."""
