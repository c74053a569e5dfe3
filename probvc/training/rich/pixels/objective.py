"""A tiled model's objective: Pyro's ELBO on crops of real images."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Self, cast

import torch
from torch import Tensor, nn

from probvc.config import RICHConfig, RICHTraining
from probvc.data import Source
from probvc.guides.rich import RICHGuide
from probvc.guides.rich.pixels import PixelEncoder
from probvc.inference.batching import whole_images
from probvc.inference.rich.tiled.diagnosis import diagnose
from probvc.nn.optimizer import split_for_muon
from probvc.nn.rich.backgrounds import Backdrop
from probvc.nn.rich.tiles import Tiles
from probvc.training import ranks
from probvc.training.objective import Group
from probvc.training.rich.pixels import statistics
from probvc.training.rich.pixels.crops import Crops
from probvc.training.rich.tiled import TiledObjective

_UNIT = 0.01  # of contrast, in the crops: so small that any object on mid-grey stays between 0 and 1
# A relaxed presence of one half pays for neighbours that it may never have. At the charge's full weight, the guide
# would then learn to draw two objects that touch as one. A charge above the default weighs no more than that does.
_OVERLAP_WEIGHT = 0.05
_FEWEST = 0.1  # nodes in a crop; most crops are chosen to hold something

log = logging.getLogger(__name__)


class PixelObjective(TiledObjective):
    """loss = -ELBO(crop | background).

    Each image's background is fitted once. A crop is its contrast with that, laid on plain grey.
    """

    crops: Crops
    """Only `for_images` gives it these."""

    @classmethod
    def as_trained(cls, config: RICHTraining) -> RICHTraining:
        """A run whose cells vote goes on from its weights under the usual model and encoder."""
        usual = replace(config.model, voting=False, overlap=RICHConfig.overlap, ascent=RICHConfig.ascent)
        return replace(config, model=usual) if config.model.voting else config

    @classmethod
    def for_images(cls, config: RICHTraining, images: Source, guide: RICHGuide | None = None) -> Self:
        settled, backgrounds = statistics.estimate(images, cls.as_trained(config).model)
        if guide is not None and guide.model.config.voting:
            before, guide.encoder = guide.encoder, PixelEncoder(settled).to(guide.model.patches.templates)
            guide.encoder.load_state_dict(cast(nn.Module, before).state_dict(), strict=False)
            guide.model.levels[0].cells = Tiles()
        objective = cls(replace(config, model=settled), guide)
        objective.model.backgrounds = backgrounds
        objective.crops = Crops(images, objective.model)
        return objective

    def describe(self) -> str:
        return f"tiles; {statistics.describe(self.config.model)}"

    def measured(self) -> dict[str, Tensor]:
        return self.model.backgrounds.state_dict(prefix="model.backgrounds.")

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Tensor:
        return self.crops.draw(size).to(self.model.backgrounds.mean.device)

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        ground = Backdrop(x.new_full((len(x), 1, *x.shape[1:]), 0.5), x.new_full((1, 1, 1), _UNIT))
        weight = _OVERLAP_WEIGHT * self.warm_up_share(progress)
        weight *= RICHConfig.overlap / max(self.model.config.overlap, RICHConfig.overlap)
        surrogate, scene = self.surrogate(ground.with_contrast(x[:, None])[:, 0], ground, progress, weight)
        self._objects = (scene.nodes["part"].pres > 0.5).sum(1).float()
        return {"loss": surrogate, "surrogate": surrogate, "objects": self._objects.mean()}

    @torch.no_grad()
    def after_step(self, step: int, progress: float) -> None:
        """Where objects are few and unlike the first discs, every node may die before it has learned to draw them.

        An absent node gets no gradient, so the weights that give presence then go back to zero.
        """
        if progress < 0.5 and ranks.gather(self._objects).mean() < _FEWEST:
            prior, encoder = cast(nn.Sequential, self.model.levels[0].net)[-1], self.guide.encoder
            for layer in [prior, encoder.cell] if isinstance(encoder, PixelEncoder) else [prior]:
                for weights in layer.parameters():
                    weights[0] = 0

    def parameter_groups(self) -> list[Group]:
        encoder = self.guide.encoder
        matrices = split_for_muon(encoder.features)[0] if isinstance(encoder, PixelEncoder) else []
        taken = set(matrices)
        groups = Group(matrices, 2.0, muon=True), Group([each for each in self.parameters() if each not in taken], 1.5)
        return [group for group in groups if group.params]

    def check(self, images: Source) -> bool:
        warnings, found_something = diagnose(self.guide.eval(), whole_images(images, 16, self))
        for warning in warnings:
            log.warning(warning)
        return found_something
