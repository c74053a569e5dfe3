"""The settings of the baselines: RICH's VAE of whole scenes, and VCT's β-VAE and β-TCVAE."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self, get_args

from probvc.config.base import ImageConfig, TrainingConfig, bounded
from probvc.errors import InputError

Penalty = Literal["kl", "total-correlation"]
CELLS = 64
"""Of the encoder's 8 x 8 map of features."""


@dataclass(frozen=True)
class VAEConfig(ImageConfig):
    """The baseline VAE."""

    latent_dim: int = bounded(128, 1)
    """The length of scene_what."""
    convolutional: bool = field(default=False, kw_only=True)
    """Lay scene_what out on an 8 x 8 grid, if 64 divides its length. Else dense layers read and decode it."""

    @property
    def on_grid(self) -> bool:
        """Whether what is learned in one place holds in all. Dense layers must learn each shape in each place."""
        return self.convolutional and self.latent_dim % CELLS == 0


@dataclass(frozen=True)
class VAETraining(TrainingConfig):
    """Train the baseline that RICH's likelihood is compared with."""

    model: VAEConfig = VAEConfig(latent_dim=12 * CELLS, convolutional=True)
    steps: int = bounded(4000, 1)
    """Optimiser steps. The likelihood is still improving after so many."""
    lr: float = bounded(4e-3, 0, 1)
    """The peak learning rate."""
    muon: bool = field(default=True, kw_only=True)
    """Step the weight matrices by Muon rather than Adam."""

    def implied_by(self, names: set[str]) -> Self:
        """A latent of another length is dense, as in probvc 0.1, unless --model.convolutional is given too."""
        return replace(self, model=replace(self.model, convolutional=False)) if "model.latent_dim" in names else self


@dataclass(frozen=True)
class BetaVAEConfig(ImageConfig):
    """A VAE with few latents, each meant to hold one factor."""

    image_size: int = bounded(64, 16, 1024)
    """Images are padded to a square and resized to this side."""
    latent_dim: int = bounded(10, 1)
    """The number of latents."""


@dataclass(frozen=True)
class BetaVAETraining(TrainingConfig):
    """Train a baseline that VCT's concepts are compared with."""

    model: BetaVAEConfig = BetaVAEConfig()
    data: str = "room"
    """A built-in set such as room, a folder of images, or a file of arrays."""
    steps: int = bounded(10_000, 1)
    """Optimiser steps; every schedule stretches to this."""
    batch_size: int = bounded(32, 1)
    """Images per step. The total correlation is estimated among them."""
    save_every: int = bounded(1000, 1)
    """Steps between checkpoints and figures."""
    beta: float = bounded(8.0, 0)
    """The weight of the penalty. At 1 the loss is the ELBO."""
    penalty: Penalty = "kl"
    """What beta weighs: the whole KL (beta-VAE), or only its total correlation (beta-TCVAE)."""
    muon: bool = True
    """Step the weight matrices by Muon rather than Adam."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.penalty not in get_args(Penalty):
            raise InputError(f"penalty must be one of {', '.join(get_args(Penalty))}, not {self.penalty!r}")
        if self.penalty == "total-correlation" and self.batch_size < 2:
            raise InputError("the total correlation needs at least two images in a batch")
