"""The objective of the `learned` guide for a tree: the paper's own, with no sleep term."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from probvc.config import RICHConfig, RICHTraining
from probvc.data import Source
from probvc.guides.rich import RICHGuide
from probvc.guides.rich.learned.tree import TreeEncoder
from probvc.models.rich.scene import walk
from probvc.nn.optimizer import split_for_muon
from probvc.training.objective import Group, negative_elbo, ramp
from probvc.training.rich.square.objective import SquareObjective, boundary_loss, some_of
from probvc.training.rich.square.statistics import measure

_ANNEALED_BY = 0.6


class TreeObjective(SquareObjective):
    """loss = -ELBO + boundary_weight · boundary.

    The ELBO is taken with relaxed samples and noisy boxes, so it is logged as a `surrogate`: it bounds nothing.
    """

    @classmethod
    def for_images(cls, config: RICHTraining, images: Source, guide: RICHGuide | None = None) -> Self:
        found = measure(images.images(some_of(images, 240)), config.model)
        objective = cls(replace(config, model=_with_room(found.config, config.model)), guide)
        objective.start_from(found)
        return objective

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        config, progress, scenes = self.config, self._stage(progress), []
        with self.model.memory.decoded_once(), self.model.using("relaxed", config.ratio_noise * (1 - progress)):
            surrogate = negative_elbo(lambda x: scenes.append(self.model.forward(x)), self.guide.forward, x)
        self._parsed = x, scenes[0]
        terms = {"loss": surrogate, "surrogate": surrogate}
        if config.boundary_weight:
            annealing = 1 - ramp(progress, 0, _ANNEALED_BY)
            terms["boundary"] = boundary_loss(x, scenes[0])
            terms["loss"] = surrogate + config.boundary_weight * annealing * terms["boundary"]
        return terms | {f"{name}s": alive.detach().sum() / len(x) for name, _, alive in walk(scenes[0].nodes)}

    def parameter_groups(self) -> list[Group]:
        encoder, background = self.guide.encoder, self.model.background
        convolutions = split_for_muon(encoder.parts.features)[0] if isinstance(encoder, TreeEncoder) else []
        priors = [each for level in self.model.levels for each in level.parameters()]
        groups = [
            Group(convolutions, 2.0, muon=True),
            Group(list(self.model.memory.parameters()), 1.5),
            Group(priors),  # clipped apart, since their gradients are far smaller
            Group([] if background is None else list(background.parameters()), 0.003),  # it starts nearly right
        ]
        taken = {each for group in groups for each in group.params}
        groups.append(Group([each for each in self.parameters() if each not in taken]))
        return [group for group in groups if group.params]

    @torch.no_grad()
    def after_step(self, step: int, progress: float) -> None:
        if self._parsed is None:
            return
        memory, progress = self.model.memory, self._stage(progress)
        self.count_usage(self._parsed[1])
        if progress < 0.5 and step % 10 == 0:  # or two shapes may share a template while others lie idle
            memory.reseed()
        memory.usage_bias.fill_(4 * ramp(progress, 0.5, 0.6))  # then copies of one shape die out
        memory.deformation_weight.fill_(ramp(progress, 0.3, 0.4))


def _with_room(found: RICHConfig, given: RICHConfig) -> RICHConfig:
    """Where parts do not touch, no connected component shows an object's size. So its window is at least its cell."""
    least = min(1 / found.objects.grid, 4 * found.parts.size) if found.depth == 2 and not given.objects.size else 0
    return replace(found, objects=replace(found.objects, size=max(found.objects.size, round(least, 3))))
