"""A trained model and guide, and `load`, which reads them from a run folder."""

import os
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch

from probvc import memory
from probvc.config.base import TrainingConfig
from probvc.config.registry import model_name, row_of
from probvc.guides.base import Guide
from probvc.inference.latents import generate
from probvc.machine import seeded, usable_device
from probvc.models.program import Model
from probvc.plots.grids import image_grid
from probvc.runs.folder import RunFolder

M = TypeVar("M", bound=Model, covariant=True)
G = TypeVar("G", bound=Guide, covariant=True)


@dataclass(frozen=True)
class Run(Generic[M, G]):
    """A trained model and guide, and the settings that trained them.

    Attributes:
        model: p(x, z).
        guide: q(z
        x), whose `model` is that same object.
        config: Such as a `RICHTraining`, with all that training estimated filled in.
    """

    model: M
    guide: G
    config: TrainingConfig

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def __repr__(self) -> str:
        return f"<probvc run: {model_name(self.config)}, {self.config.steps} steps on {self.config.data}>"

    def _repr_png_(self) -> bytes | None:
        """A notebook shows a run by samples from its prior."""
        with seeded(self.device):
            return image_grid([generate(self.model, 8)], 96)._repr_png_()


AnyRun = Run[Model, Guide]


def load(run: str | os.PathLike[str], device: str | torch.device = "cpu") -> AnyRun:
    """Open a trained run. Its samples are hard, with no training noise. Nothing is unpickled.

    Args:
        run: A run folder of any release, or the name of shipped weights.
        device: Where to put the model and guide.

    Returns:
        The run, in `eval` mode.

    Example:
        >>> load("rich-shapes2d").config.model.image_size
        128
    """
    folder, device = RunFolder.find(run), usable_device(device)
    config = folder.read_config()
    # Building a network draws random numbers; the caller's stay as they were.
    with torch.random.fork_rng(devices=[]), memory.counting_weights(f"the model in {folder.path / 'config.json'}"):
        guide = row_of(config).build(config)
    folder.read_weights(guide)
    return Run(guide.model, guide.to(device).eval(), config)
