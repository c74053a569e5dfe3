"""The objective of a tree in a square: the paper's own (Eq. 5 and A.2)."""

import logging
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from probvc.config import RICHConfig, RICHTraining
from probvc.config.base import ramp
from probvc.data import Source
from probvc.guides.rich import RICHGuide
from probvc.guides.rich.tree.encoder import TreeEncoder
from probvc.inference.rich.square.diagnosis import diagnose
from probvc.models.rich import Composite, RICHModel, Scene
from probvc.models.rich.scene import flat_parts, walk
from probvc.nn.optimizer import split_for_muon
from probvc.nn.rich.frames import glimpse
from probvc.nn.rich.hues import same_hue
from probvc.training import ranks
from probvc.training.objective import Group, Objective, negative_elbo
from probvc.training.rich.square.statistics import measure
from probvc.training.rich.typical import typical_fit

log = logging.getLogger(__name__)

_ANNEALED_BY = 0.6


class TreeObjective(Objective):
    """loss = -ELBO + boundary_weight · boundary.

    The ELBO is taken with relaxed samples and noisy boxes, so it is logged as a `surrogate`: it bounds nothing.
    """

    config: RICHTraining
    model: RICHModel
    guide: RICHGuide

    def __init__(self, config: RICHTraining, guide: RICHGuide | None = None) -> None:
        super().__init__(config, guide)
        self.model.memory.deformation_weight.zero_()  # the templates form first
        self._scene: Scene | None = None

    @classmethod
    def for_images(cls, config: RICHTraining, images: Source, guide: RICHGuide | None = None) -> Self:
        found = measure(images.images(some_of(images, 240)), config.model)
        objective = cls(replace(config, model=_with_room(found.config, config.model)), guide)
        if objective.model.background is not None:
            objective.model.background.start_from(found.backgrounds)
        if objective.model.memory.color_variance is not None:
            objective.model.memory.color_variance.fill_(found.cutouts.variances()[1])
        return objective

    def describe(self) -> str:
        model = self.config.model
        width = model.levels["part"].size * model.image_size
        background = "smooth" if model.background else "black"
        return f"a tree in a square; parts' window {width:.0f} of {model.image_size} pixels; background {background}"

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        config, progress, scenes = self.config, self._stage(progress), []
        with self.model.memory.decoded_once(), self.model.using("relaxed", config.ratio_noise * (1 - progress)):
            surrogate = negative_elbo(lambda x: scenes.append(self.model.forward(x)), self.guide.forward, x)
        self._scene = scenes[0]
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
        if self._scene is None:
            return
        memory, progress = self.model.memory, self._stage(progress)
        self._count_usage(self._scene)
        if progress < 0.5 and step % 10 == 0:  # or two shapes may share a template while others lie idle
            memory.reseed()
        if memory.textures is None:  # then copies of one shape die out; with textures, like outlines need not be copies
            memory.usage_bias.fill_(4 * ramp(progress, 0.5, 0.6))
        memory.deformation_weight.fill_(ramp(progress, 0.3, 0.4))

    def check(self, images: Source) -> bool:
        x = images.images(some_of(images, 64), self.model.memory.usage.device)
        warnings, found_something = diagnose(self.guide.eval(), x)
        for warning in warnings:
            log.warning(warning)
        return found_something

    def summarise(self, images: Source) -> dict[str, Any]:
        return {"typical_fit": typical_fit(self.guide.eval(), images)}

    def _count_usage(self, scene: Scene) -> None:
        """What the model counts for itself under Pyro's `SVI`, here pooled over the ranks."""
        parts = flat_parts(scene.nodes)
        assert parts.addr is not None
        self.model.memory.count(ranks.gather(parts.addr * parts.pres[..., None]).sum((0, 1, 2)))
        self.model.spacing.count(ranks.gather(parts.frame), ranks.gather(parts.pres) > 0.5)
        for level, (_, nodes, alive) in zip(self.model.levels, walk(scene.nodes), strict=True):
            if isinstance(level.appearance, Composite):
                level.appearance.count(ranks.gather(nodes.what)[ranks.gather(alive) > 0.5])

    def _stage(self, progress: float) -> float:
        """A run that starts from trained weights has its annealing behind it."""
        return progress if self.config.init is None else 1.0


def _with_room(found: RICHConfig, given: RICHConfig) -> RICHConfig:
    """Where parts do not touch, no connected component shows an object's size. So its window is at least its cell."""
    least = min(1 / found.objects.grid, 4 * found.parts.size) if found.depth == 2 and not given.objects.size else 0
    return replace(found, objects=replace(found.objects, size=max(found.objects.size, round(least, 3))))


def some_of(images: Source, most: int) -> list[int]:
    """Up to `most` indices, evenly spread; fewer of very large images, which would fill the memory."""
    count = min(len(images), most, 2**24 // (images.size or 128) ** 2)
    return [index * len(images) // count for index in range(count)]


def boundary_loss(x: Tensor, scene: Scene, side: int = 16) -> Tensor:
    """Points of a part's own colour on the rim of its glimpse, per image: signs that it holds only a piece (A.2)."""
    parts = flat_parts(scene.nodes)
    alive, color = parts.pres.detach() > 0.5, scene.contrast(parts).detach()
    x = x if scene.background is None else x - scene.background.detach()
    pixels, _ = glimpse(x, alive.nonzero()[:, 0], parts.frame[alive], side)
    rim = pad(x.new_zeros(side - 2, side - 2, dtype=torch.bool), (1, 1, 1, 1), value=True)
    pixels, color = pixels[..., rim], color[alive]
    brightness = (pixels * color[..., None]).sum(1) / (color.square().sum(-1, keepdim=True) + 0.01)
    return (brightness * same_hue(pixels, color)).sum() / len(x)
