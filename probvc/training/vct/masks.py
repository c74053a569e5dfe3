"""The objective of VCT's mask model: the ELBO, on a few of each image's pixels."""

from functools import partial
from pathlib import Path

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from probvc.config import MaskTraining
from probvc.data import Source
from probvc.guides.vct import MaskGuide
from probvc.models.vct import MaskModel
from probvc.plots.vct.masks import draw_objects
from probvc.training.objective import Group, Objective, muon_groups, negative_elbo

_FIRST_SIGMA = 0.3  # with a narrow likelihood from the start, tokens would share out shades rather than objects
_PLACE_NOISE, _LUCK = 0.005, 0.5
_SURVEYED, _LEVELS = 64, 32


class MaskObjective(Objective):
    """loss = -ELBO / pixels, where q is a Gaussian of fixed width around the tokens from one random start."""

    config: MaskTraining

    def __init__(self, config: MaskTraining) -> None:
        super().__init__(config)
        self.model = MaskModel(config.model)
        self.guide = MaskGuide(self.model)

    @classmethod
    def for_images(cls, config: MaskTraining, images: Source) -> "MaskObjective":
        """The backdrop starts as the commonest colour."""
        objective = cls(config)
        pixels = images.images(range(min(_SURVEYED, len(images)))).permute(0, 2, 3, 1).flatten(0, 2)
        bins = (pixels * (_LEVELS - 1)).round() @ _LEVELS ** torch.arange(3.0)
        objective.model.backdrop.data.copy_(pixels[bins == bins.long().bincount().argmax()].mean(0))
        return objective

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        config, pixels = self.config, x[0, 0].numel()
        sigma = config.model.sigma * max(1, _FIRST_SIGMA / config.model.sigma) ** (1 - progress)
        model = partial(self.model.of_pixels, subsample_size=min(config.pixels, pixels), sigma=sigma)
        return {"loss": negative_elbo(model, self._noisy_guide, x) / pixels}

    def _noisy_guide(self, x: Tensor) -> None:
        guide = self.guide
        concepts = guide.start(x, guide.tokenizer.image_tokens(x), _LUCK * torch.randn_like(guide.luck[[0] * len(x)]))
        noise = torch.full_like(concepts, self.config.noise)
        noise[..., :2] = _PLACE_NOISE
        with self.model.images_plate(len(x)), self.model.concepts_plate():
            pyro.sample("concepts", dist.Normal(concepts, noise).to_event(1))

    def parameter_groups(self) -> list[Group]:
        return muon_groups(self, self.config.weight_decay)

    def draw(self, x: Tensor, folder: Path) -> None:
        draw_objects(self.guide, x, folder)
