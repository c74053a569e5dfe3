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
from probvc.training.vct.objective import VCTObjective


class HubObjective(VCTObjective):
    """The concepts learn from the first few thousand images, which are embedded once. The decoder sees them all."""

    config: HubTraining
    guide: HubGuide
    images: Source

    @classmethod
    def for_images(cls, config: Any, images: Source, guide: Any = None) -> Self:
        objective = super().for_images(with_absolute_encoder(config), images, guide)
        objective.images = images
        return objective

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Tensor:
        """Images while the decoder learns, and after that the numbers of embedded images."""
        if step < self.pretraining_steps:
            return super().batch(fetch, step, size)
        return torch.randint(len(self._embedded[0]), (size,))

    def read(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        components, tokens = (each[batch] for each in self._embedded)
        # With so few images, the noise keeps the tokenizer from learning them by heart.
        noisy = components + self.config.embedding_noise * torch.randn_like(components)
        return self.guide.tokenizer(self.guide.spread(noisy)), tokens

    @cached_property
    def _embedded(self) -> tuple[Tensor, Tensor]:
        """What the guide reads of each image, and the tokens of the frozen decoder that the model must predict."""
        components = self.guide.components(embed(self.guide, self.images, self.config.embedded))
        indices, device = range(len(components)), components.device
        tokens = over_images(self.model.image_tokenizer.encode, self.images, indices, device, "encoding")
        return components, tokens.to(device)


def embed(guide: HubGuide, images: Source, count: int) -> Float[Tensor, "n given features"]:
    """The encoder's features of the first `count` images. The guide's components are fitted to them."""
    device = guide.group_of.device
    features = over_images(guide.encoder.images, images, range(len(images))[:count], device, "embedding").to(device)
    guide.components.fit(features)
    return features


def with_absolute_encoder(config: Any) -> Any:
    """A run whose encoder is a local folder should open from any working directory."""
    return dataclasses.replace(config, model=config.model.absolute())
