"""Teach a CLIP-style encoder the concepts of a trained VCT, and measure what each means to it. No labels are seen."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Self, cast

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from probvc.config import TextTraining, VCTTraining, model_name
from probvc.data import Source
from probvc.errors import InputError
from probvc.guides.vct import TextGuide, VCTGuide
from probvc.inference.batching import over_images
from probvc.inference.vct.swaps import mix
from probvc.models.vct import VCTModel
from probvc.runs.run import Run, load
from probvc.training.objective import Group, Objective, muon_groups
from probvc.training.vct.hub import embed, with_absolute_encoder
from probvc.training.vct.objective import trainable

_REGION_IMAGES = 24
_WEIGHT_DECAY = 0.1
_DONORS = 8
_NEIGHBOURS = 1 / 16  # of the images
_COLOURS = "red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink"
_THINGS = "car sky shirt door chair sign roof box bird field cup pattern house lamp road book"
_ORDINARY = [
    *(f"a {colour} {thing}" for colour, thing in zip(2 * _COLOURS, _THINGS.split(), strict=True)),
    *(f"a {colour} {thing}" for colour in _COLOURS for thing in ("thing", "picture")),
]
"""Phrases whose mean is the origin of all prompts."""


class TextObjective(Objective):
    """loss = ‖V_T(P, embedding of x) - the teacher's concepts of x‖². The model is the teacher's, and stays so."""

    config: TextTraining
    model: VCTModel
    guide: TextGuide
    images: Source

    @classmethod
    def inherit(cls, config: TextTraining) -> TextTraining:
        model = dataclasses.replace(config.model, **vars(trainable(_teacher(trainable(config)).config).model))
        return dataclasses.replace(config, model=model)

    @classmethod
    def bypassed(cls, config: TextTraining) -> tuple[tuple[str, ...], tuple[str, ...], str]:
        of_model = "forward", "likelihood", "concept_prior", "image_latents"
        return of_model, ("forward", "encode"), "only the encoder is taught, and the model stays its teacher's"

    @classmethod
    def for_images(cls, config: TextTraining, images: Source, guide: TextGuide | None = None) -> Self:
        objective, teacher = cls(with_absolute_encoder(config), guide), _teacher(config)
        objective.model.load_state_dict(teacher.model.state_dict())
        objective.guide.teacher.load_state_dict(teacher.guide.tokenizer.state_dict())
        objective.guide.dependence.load_state_dict(teacher.guide.dependence.state_dict())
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


def _teacher(config: TextTraining) -> Run[VCTModel, VCTGuide]:

    teacher = load(config.teacher)
    if type(teacher.config) is not VCTTraining:
        raise InputError(f"--teacher needs a vct run, but {config.teacher} is a {model_name(teacher.config)} run")
    return cast(Run[VCTModel, VCTGuide], teacher)


@torch.no_grad()
def ground(guide: TextGuide, embeddings: Float[Tensor, "n features"], concepts: Tensor, x: Tensor) -> None:
    """Fill in the guide's buffers, from the `embeddings` and `concepts` of many images and the pixels of a few."""
    guide.text_mean.copy_(guide.encoder.texts(_ORDINARY).mean(0))
    guide.choices.copy_(concepts[torch.arange(len(guide.choices)) % len(concepts)])
    own, patches = guide.encode_pixels(x), guide.encoder.patches(x)
    for group in guide.groups():
        distances = torch.cdist(guide.choices[:, group].flatten(1), concepts[:, group].flatten(1))
        alike = distances.topk(max(1, int(_NEIGHBOURS * len(concepts))), largest=False).indices
        effects = embeddings[alike].mean(1)
        guide.effects[group] = (effects - effects.mean(0)).to(guide.effects)

        # Two views of the region, which err in different ways: the encoder's patches there, and a cut-out on grey.
        region = _region(guide, own, group)
        within = (patches * adaptive_avg_pool2d(region, patches.shape[-1])).sum((2, 3))
        alone = guide.encoder.images(0.5 + region * (x - 0.5))[:, 0]
        guide.regions[group] = (normalize(within) + alone).mean(0)


def _region(guide: TextGuide, concepts: Tensor, group: list[int]) -> Float[Tensor, "n 1 side side"]:
    """The pixels that change when these tokens are swapped."""
    swaps = [guide.model.decode(mix(concepts, concepts.roll(by + 1, 0), group)) for by in range(_DONORS)]
    change = (torch.stack(swaps) - guide.model.decode(concepts)).norm(dim=2, keepdim=True).mean(0)
    return (change > 0.4 * change.amax((2, 3), keepdim=True)).float()
