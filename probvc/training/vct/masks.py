"""The objective of VCT's mask model: the ELBO, on a few of each image's pixels."""

from functools import partial
from typing import Self

import torch
from torch import Tensor

from probvc.config import MaskTraining
from probvc.data import Source
from probvc.guides.vct import MaskGuide
from probvc.models.vct import MaskModel
from probvc.training.objective import Group, Objective, muon_groups, negative_elbo

_FIRST_SIGMA = 0.3  # with a narrow likelihood from the start, tokens would share out shades rather than objects
_MEASURED, _LEVELS = 64, 32


class MaskObjective(Objective):
    """loss = -ELBO / pixels."""

    config: MaskTraining
    model: MaskModel
    guide: MaskGuide

    @classmethod
    def bypassed(cls, config: MaskTraining) -> tuple[tuple[str, ...], tuple[str, ...], str]:
        advice = "the mask model trains by of_pixels and the guide's forward, and has no latent but its concepts"
        return ("forward", "image_latents"), ("encode",), advice

    @classmethod
    def for_images(cls, config: MaskTraining, images: Source, guide: MaskGuide | None = None) -> Self:
        """The backdrop starts as the commonest colour."""
        objective = cls(config, guide)
        pixels = images.images(range(min(_MEASURED, len(images)))).permute(0, 2, 3, 1).flatten(0, 2)
        bins = (pixels * (_LEVELS - 1)).round() @ _LEVELS ** torch.arange(3.0)
        objective.model.backdrop.data.copy_(pixels[bins == bins.long().bincount().argmax()].mean(0))
        return objective

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        config, pixels = self.config, x[0, 0].numel()
        sigma = config.model.sigma * max(1, _FIRST_SIGMA / config.model.sigma) ** (1 - progress)
        model = partial(self.model.of_pixels, subsample_size=min(config.pixels, pixels), sigma=sigma)
        return {"loss": negative_elbo(model, self.guide.forward, x) / pixels}

    def parameter_groups(self) -> list[Group]:
        return muon_groups(self, self.config.weight_decay)
