"""The objective of VCT's mask model: the ELBO, on a few of each image's pixels."""

from functools import partial
from typing import Self

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from probvc.config import MaskTraining
from probvc.data import Source
from probvc.guides.vct import MaskGuide
from probvc.models.vct import MaskModel
from probvc.training.objective import Group, Objective, muon_groups, negative_elbo

_FIRST_SIGMA = 0.3  # with a narrow likelihood from the start, tokens would share out shades rather than objects
_PLACE_NOISE, _SEED_NOISE = 0.005, 0.5
_MEASURED, _LEVELS = 64, 32


class MaskObjective(Objective):
    """loss = -ELBO / pixels, where q is a Gaussian of fixed width around the tokens from one random start."""

    config: MaskTraining
    model: MaskModel
    guide: MaskGuide

    @classmethod
    def bypassed(cls, config: MaskTraining) -> tuple[tuple[str, ...], tuple[str, ...], str]:
        advice = "the mask model trains by of_pixels, from the guide's start, and has no latent but its concepts"
        return ("forward", "image_latents"), ("forward", "encode"), advice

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
        return {"loss": negative_elbo(model, self._noisy_guide, x) / pixels}

    def _noisy_guide(self, x: Tensor) -> None:
        guide = self.guide
        seed_noise = _SEED_NOISE * torch.randn_like(guide.seed_noise[[0] * len(x)])
        concepts = guide.start(x, guide.tokenizer.image_tokens(x), seed_noise)
        noise = torch.full_like(concepts, self.config.noise)
        noise[..., :2] = _PLACE_NOISE
        with self.model.images_plate(len(x)), self.model.concepts_plate():
            pyro.sample("concepts", dist.Normal(concepts, noise).to_event(1))

    def parameter_groups(self) -> list[Group]:
        return muon_groups(self, self.config.weight_decay)
