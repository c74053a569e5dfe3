"""The run folder: what training writes, and `load`, which reads it back.

config.json     the format version, the model's name, every setting, a checksum of the images, and library versions
weights.pt      the model's and guide's weights
state.pt        all that resuming needs, weights included, so that one atomic write is a whole checkpoint
metrics.jsonl   a line per logged step
figures/
.probvc-*       the trainer's lock, and the records of what it wrote
"""

import os
from dataclasses import dataclass
from typing import Any

import torch

from probvc import memory
from probvc.config.base import TrainingConfig
from probvc.config.presets import model_name
from probvc.inference.generation import generate
from probvc.inference.rich.display import png
from probvc.inference.seeding import seeded
from probvc.machine import usable_device
from probvc.plots.grids import image_grid
from probvc.runs.folder import RunFolder
from probvc.training.objective import Objective
from probvc.training.rich.learned.objective import LearnedObjective
from probvc.training.rich.matching.objective import RICHObjective
from probvc.training.vae import VAEObjective
from probvc.training.vct.hub import HubObjective
from probvc.training.vct.masks import MaskObjective
from probvc.training.vct.objective import VCTObjective
from probvc.training.vct.text import TextObjective

OBJECTIVES: dict[str, type[Objective]] = {
    "rich": RICHObjective,
    "spair": RICHObjective,
    "vae": VAEObjective,
    "vct": VCTObjective,
    "vct-hub": HubObjective,
    "vct-masks": MaskObjective,
    "vct-text": TextObjective,
}


def objective_of(config: TrainingConfig) -> type[Objective]:
    return LearnedObjective if getattr(config.model, "tiled", False) else OBJECTIVES[model_name(config)]


@dataclass(frozen=True)
class Run:
    """A trained model and guide, and the settings that trained them."""

    model: Any
    guide: Any
    config: Any

    def __repr__(self) -> str:
        return f"<probvc run: {model_name(self.config)}, {self.config.steps} steps on {self.config.data}>"

    def _repr_png_(self) -> bytes:
        """A notebook shows a run by samples from its prior."""
        with seeded(next(self.model.parameters()).device):
            return png(image_grid([generate(self.model, 8)], 96))


def load(run: str | os.PathLike[str], device: str | torch.device = "cpu") -> Run:
    """Open a run folder, or shipped weights such as `rich-shapes2d`. Samples are hard, with no training noise."""
    folder, device = RunFolder.find(run), usable_device(device)
    config = folder.read_config()
    # Building a network draws random numbers; the caller's stay as they were.
    with torch.random.fork_rng(devices=[]), memory.counting_weights(f"the model in {folder.path / 'config.json'}"):
        objective = objective_of(config)(config)
    folder.read_weights(objective.guide)
    objective.to(device).eval()
    return Run(objective.model, objective.guide, config)
