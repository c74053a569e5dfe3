"""VCT's objective where a pretrained encoder is the image tokenizer."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.config import HubTraining
from probvc.data import Source
from probvc.guides.vct import HubGuide
from probvc.inference.batching import over_images
from probvc.training.vct.objective import DRAWN, Encoded, VCTObjective


class HubObjective(VCTObjective):
    """The concepts learn from the first few thousand images, which are embedded once."""

    config: HubTraining
    guide: HubGuide
    images: Source

    @classmethod
    def for_images(cls, config: Any, images: Source, guide: Any = None) -> Self:
        objective = super().for_images(with_absolute_encoder(config), images, guide)
        objective.images = images
        return objective

    def encoded(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Encoded:
        components, tokens = self._embedded
        rows = torch.randint(len(tokens), (size,))
        return Encoded(components[rows], tokens[rows], self.images.images(rows[:DRAWN].tolist(), tokens.device))

    def read(self, batch: Encoded) -> Tensor:
        # With so few images, the noise keeps the tokenizer from learning them by heart.
        return self.guide.spread(batch.read + self.config.embedding_noise * torch.randn_like(batch.read))

    @cached_property
    def _embedded(self) -> tuple[Tensor, Tensor]:
        """What the guide reads of each image, and the tokens that the model must predict."""
        components = self.guide.components(embed(self.guide, self.images, self.config.embedded))
        indices, device = range(len(components)), components.device
        tokens = over_images(self.model.image_tokenizer.encode, self.images, indices, device, "encoding")
        return components, tokens.to(device)


def embed(guide: HubGuide, images: Source, count: int) -> Float[Tensor, "n given features"]:
    """The encoder's features of the first `count` images. The guide's components are fitted to them."""
    device = guide.components.mean.device
    features = over_images(guide.encoder.images, images, range(len(images))[:count], device, "embedding").to(device)
    guide.components.fit(features)
    return features


def with_absolute_encoder(config: Any) -> Any:
    """A run whose encoder is a local folder should open from any working directory."""
    return dataclasses.replace(config, model=config.model.absolute())
