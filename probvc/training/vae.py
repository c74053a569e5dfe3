"""The baseline VAE's objective: the ELBO."""

from pathlib import Path

import torch
from torch import Tensor

from probvc.config import VAETraining
from probvc.guides.vae import VAEGuide
from probvc.inference.generation import generate
from probvc.inference.latents import reconstruct
from probvc.models.vae import VAEModel
from probvc.plots.grids import image_grid
from probvc.training.objective import Objective, negative_elbo


class VAEObjective(Objective):
    """loss = -ELBO."""

    def __init__(self, config: VAETraining) -> None:
        super().__init__(config)
        self.model = VAEModel(config.model)
        self.guide = VAEGuide(self.model)

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        return {"loss": negative_elbo(self.model.forward, self.guide.forward, x)}

    @torch.no_grad()
    def draw(self, x: Tensor, folder: Path) -> None:
        image_grid([x, reconstruct(self.model, self.guide, x)]).save(folder / "reconstructions.png")
        image_grid(generate(self.model, 16).split(8)).save(folder / "samples.png")
