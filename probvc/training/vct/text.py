"""Teach a CLIP-style encoder the concepts of a trained VCT. No text is seen in training."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from probvc.config import TextTraining, VCTTraining
from probvc.config.presets import model_name
from probvc.data import Source
from probvc.errors import InputError
from probvc.guides.vct import TextGuide
from probvc.inference.batching import over_images
from probvc.models.vct import VCTModel
from probvc.plots.vct.concepts import draw_concepts
from probvc.training.objective import Group, Objective, muon_groups
from probvc.training.vct.grounding import ground
from probvc.training.vct.hub import embed, with_absolute_encoder

_REGION_IMAGES = 24
_WEIGHT_DECAY = 0.1


class TextObjective(Objective):
    """loss = ‖V_T(P, embedding of x) - the teacher's concepts of x‖². The model is the teacher's, and stays so."""

    config: TextTraining
    images: Source

    def __init__(self, config: TextTraining) -> None:
        super().__init__(config)
        self.model = VCTModel(config.model)
        self.guide = TextGuide(self.model)

    @classmethod
    def inherit(cls, config: TextTraining) -> TextTraining:
        model = dataclasses.replace(config.model, **vars(_teacher(config).config.model))
        return dataclasses.replace(config, model=model)

    @classmethod
    def for_images(cls, config: TextTraining, images: Source) -> "TextObjective":
        objective, teacher = cls(with_absolute_encoder(config)), _teacher(config)
        objective.model.load_state_dict(teacher.model.state_dict())
        objective.guide.teacher.load_state_dict(teacher.guide.tokenizer.state_dict())
        objective.guide.group_of.copy_(teacher.guide.group_of)
        objective.images = images
        return objective

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Tensor:
        """The numbers of some embedded images."""
        return torch.randint(len(self._embedded[0]), (size,))

    def forward(self, batch: Tensor, progress: float) -> dict[str, Tensor]:
        components, concepts = (each[batch] for each in self._embedded)
        noisy = components + self.config.embedding_noise * torch.randn_like(components)
        return {"loss": (self.guide.encode_components(noisy) - concepts).square().sum((1, 2)).mean()}

    @cached_property
    def _embedded(self) -> tuple[Tensor, Tensor]:
        """What the guide reads of each image, and what it should answer."""
        guide, features = self.guide, embed(self.guide, self.images, self.config.embedded)
        indices, device = range(len(features)), features.device
        concepts = over_images(guide.encode_pixels, self.images, indices, device, "encoding").to(device)
        ground(guide, features[:, 0], concepts, self.images.images(indices[:_REGION_IMAGES], device))
        return guide.components(features), concepts

    def parameter_groups(self) -> list[Group]:
        return muon_groups(torch.nn.ModuleList([self.guide.spread, self.guide.tokenizer]), _WEIGHT_DECAY)

    def draw(self, x: Tensor, folder: Path) -> None:
        draw_concepts(self.model, self.guide, x, folder)


def _teacher(config: TextTraining) -> Any:
    from probvc.training.run import load  # that module lists this one

    teacher = load(config.teacher)
    if type(teacher.config) is not VCTTraining:
        raise InputError(f"--teacher needs a vct run, but {config.teacher} is a {model_name(teacher.config)} run")
    return teacher
