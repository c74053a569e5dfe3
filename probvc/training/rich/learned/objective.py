"""A tiled model's objective: Pyro's ELBO on crops of real images."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from probvc.config import RICHConfig, RICHTraining
from probvc.config.rich import ONLY_FOR
from probvc.data import Source, absolute
from probvc.guides.rich import RICHGuide
from probvc.guides.rich.learned.encoder import LearnedEncoder
from probvc.inference.batching import whole_images
from probvc.inference.rich.learned.diagnosis import diagnose
from probvc.models.rich import RICHModel
from probvc.nn.optimizer import split_for_muon
from probvc.nn.rich.scenery import Backdrop
from probvc.nn.rich.tiles import Tiles
from probvc.training import ranks
from probvc.training.objective import Group, Objective, negative_elbo, ramp, weight_sites
from probvc.training.rich.learned import statistics
from probvc.training.rich.learned.crops import Crops
from probvc.training.rich.learned.kinds import find_kinds
from probvc.training.rich.typical import typical_fit

_UNIT = 0.01  # of contrast, in the crops: so small that any object on mid-grey stays between 0 and 1
# A relaxed presence of one half pays for neighbours that it may never have. At the charge's full weight, the guide
# would then learn to draw two objects that touch as one.
_OVERLAP_WEIGHT = 0.05
_FEWEST = 0.1  # nodes in a crop; most crops are chosen to hold something

log = logging.getLogger(__name__)


class LearnedObjective(Objective):
    """loss = -ELBO(crop | background), with relaxed samples, so it is logged as a `surrogate`: it bounds nothing.

    Each image's background is fitted once. A crop is its contrast with that, laid on plain grey.
    """

    config: RICHTraining
    model: RICHModel
    guide: RICHGuide
    crops: Crops
    """Only `for_images` gives it these."""

    @classmethod
    def as_trained(cls, config: RICHTraining) -> RICHTraining:
        """A run whose cells vote goes on from its weights under the usual model and encoder."""
        usual = replace(config.model, voting=False, overlap=RICHConfig.overlap, ascent=RICHConfig.ascent)
        return replace(config, model=usual) if config.model.voting else config

    @classmethod
    def following(cls, config: RICHTraining, start: RICHTraining) -> RICHTraining:
        """What was measured on other images is measured again, unless a flag has changed it."""
        if absolute(config.data) == absolute(start.data):
            return config
        names = (
            name.removeprefix("model.")
            for name in ONLY_FOR["tiles"]
            if name.startswith("model.") and name != "model.figure"
        )
        kept = [name for name in names if getattr(config.model, name) == getattr(start.model, name)]
        reopened = {name: getattr(RICHTraining.model, name) for name in kept}
        return replace(config, model=replace(config.model, **reopened))

    @classmethod
    def for_images(cls, config: RICHTraining, images: Source, guide: RICHGuide | None = None) -> Self:
        settled, scenery = statistics.settle(images, cls.as_trained(config).model)
        if guide is not None and guide.model.config.voting:
            before, guide.encoder = guide.encoder, LearnedEncoder(settled).to(guide.model.patches.templates)
            guide.encoder.load_state_dict(cast(nn.Module, before).state_dict(), strict=False)
            guide.model.levels[0].cells = Tiles()
        objective = cls(replace(config, model=settled), guide)
        objective.model.scenery = scenery
        objective.crops = Crops(images, objective.model)
        return objective

    def describe(self) -> str:
        return f"tiles; {statistics.describe(self.config.model)}"

    def measured(self) -> dict[str, Tensor]:
        return self.model.scenery.state_dict(prefix="model.scenery.")

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Tensor:
        return self.crops.draw(size).to(self.model.scenery.mean.device)

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        # At full weight from the start, these costs would switch nodes off before they could draw anything.
        share = 1.0 if self.config.init is not None else ramp(progress, 0, 0.3)
        warm_up = weight_sites({"scene_what", "part_pose", "part_addr", "part_what"}, 0.1 + 0.9 * share)
        ground = Backdrop(x.new_full((len(x), 1, *x.shape[1:]), 0.5), x.new_full((1, 1, 1), _UNIT))
        scenes = []
        model = warm_up(
            weight_sites({"overlap"}, _OVERLAP_WEIGHT * share)(lambda x: scenes.append(self.model.forward(x)))
        )
        with self.model.using("relaxed"), self.model.given(ground):
            surrogate = negative_elbo(model, warm_up(self.guide.forward), ground.with_contrast(x[:, None])[:, 0])
        self._objects = (scenes[0].nodes["part"].pres > 0.5).sum(1).float()
        return {"loss": surrogate, "surrogate": surrogate, "objects": self._objects.mean()}

    @torch.no_grad()
    def after_step(self, step: int, progress: float) -> None:
        """Where objects are few and unlike the first discs, every node may die before it has learned to draw them.

        An absent node gets no gradient, so the weights that give presence then go back to zero.
        """
        if progress < 0.5 and ranks.gather(self._objects).mean() < _FEWEST:
            prior, encoder = cast(nn.Sequential, self.model.levels[0].net)[-1], self.guide.encoder
            for layer in [prior, encoder.cell] if isinstance(encoder, LearnedEncoder) else [prior]:
                for weights in layer.parameters():
                    weights[0] = 0

    def parameter_groups(self) -> list[Group]:
        encoder = self.guide.encoder
        matrices = split_for_muon(encoder.features)[0] if isinstance(encoder, LearnedEncoder) else []
        taken = set(matrices)
        groups = Group(matrices, 2.0, muon=True), Group([each for each in self.parameters() if each not in taken], 1.5)
        return [group for group in groups if group.params]

    def find(self, images: Source) -> dict[str, Any]:
        guide = self.guide.eval()
        return {"kinds": find_kinds(guide, images), "siblings": None, "typical_fit": typical_fit(guide, images)}

    def check(self, images: Source) -> bool:
        warnings, found_something = diagnose(self.guide.eval(), whole_images(images, 16, self))
        for warning in warnings:
            log.warning(warning)
        return found_something
