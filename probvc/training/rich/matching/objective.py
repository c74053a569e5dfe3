"""The objective of the `matching` guide: Pyro's ELBO on real images, plus the sleep term on simulated ones."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Self, cast

import torch
from torch import Tensor, nn

from probvc.config import RICHTraining
from probvc.data import Source
from probvc.guides.rich import RICHGuide
from probvc.guides.rich.matching.encoder import MatchingEncoder
from probvc.models.rich import Composite, Scene
from probvc.models.rich.scene import walk
from probvc.nn.optimizer import split_for_muon
from probvc.nn.rich.matching.search import TopDownSearch
from probvc.training import ranks
from probvc.training.objective import Group, frozen, negative_elbo, ramp, weight_sites
from probvc.training.rich.matching.library import PartLibrary
from probvc.training.rich.matching.replay import Replay
from probvc.training.rich.matching.sleep import simulate, sleep_loss
from probvc.training.rich.square.objective import SquareObjective, boundary_loss, some_of
from probvc.training.rich.square.statistics import measure

_SLEEP_ALONE_UNTIL = 0.08  # the share of a run before the guide is worth showing real images
_ANNEALED_BY = 0.6


class MatchingObjective(SquareObjective):
    """loss = -ELBO + boundary_weight · boundary + sleep_weight · sleep.

    The ELBO is taken with relaxed samples and noisy boxes, so it is logged as a `surrogate`: it bounds nothing.
    Without the sleep term there is no KL warm-up either, which leaves the paper's objective.
    """

    library: PartLibrary
    """Only `for_images` gives it one; without it an objective can hold weights, but not simulate."""

    def __init__(self, config: RICHTraining, guide: RICHGuide | None = None) -> None:
        super().__init__(config, guide)
        self.replay = Replay(config.model, wary=config.occlusion > 0)

    @classmethod
    def for_guide(cls, config: RICHTraining, guide: RICHGuide, images: Source) -> RICHTraining:
        """The sleep term teaches the matching encoder's search, so any other encoder learns from the ELBO alone."""
        return config if isinstance(guide.encoder, MatchingEncoder) else replace(config, sleep_weight=0.0)

    @classmethod
    def for_images(cls, config: RICHTraining, images: Source, guide: RICHGuide | None = None) -> Self:
        found = measure(images.images(some_of(images, max(64, 20 * config.batch_size))), config.model)
        objective = cls(replace(config, model=found.config), guide)
        objective.start_from(found)
        if objective.matches:
            objective.library = PartLibrary(found, objective.search.resolution)
        return objective

    @property
    def matches(self) -> bool:
        """Whether the encoder is the matching one, and not a caller's own."""
        return isinstance(self.guide.encoder, MatchingEncoder)

    @property
    def search(self) -> TopDownSearch:
        """The part of the guide that the sleep term trains."""
        return cast(MatchingEncoder, self.guide.encoder).search

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        with self.model.memory.decoded_once():
            return self._terms(x, self._stage(progress))

    def _terms(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        config, terms = self.config, {}
        loss = x.new_zeros(())
        if config.sleep_weight:
            search, maturity = self.search, ramp(progress, 0.15, 0.3)
            simulated = simulate(self.model, self.library, self.replay, config, search.resolution, maturity)
            terms["sleep"] = sleep_loss(search, simulated)
            loss = loss + config.sleep_weight * terms["sleep"]
        if progress >= _SLEEP_ALONE_UNTIL or not config.sleep_weight:
            annealing = 1 - ramp(progress, 0, _ANNEALED_BY)
            terms["surrogate"], scene = self.wake_loss(x, annealing, config.ratio_noise * (1 - progress))
            loss = loss + terms["surrogate"]
            if config.boundary_weight:
                terms["boundary"] = boundary_loss(x, scene)
                loss = loss + config.boundary_weight * annealing * terms["boundary"]
            terms |= {f"{name}s": alive.detach().sum() / len(x) for name, _, alive in walk(scene.nodes)}
            self._parsed = x, scene
        return {"loss": loss, **terms}

    def wake_loss(self, x: Tensor, annealing: float, ratio_noise: float) -> tuple[Tensor, Scene]:
        """The relaxed -ELBO of real images, and the scenes that were drawn for it."""
        scenes = []
        # At full weight from the start, their KL would silence these latents before anything could read them.
        kl_weight = 0.03**annealing if self.config.sleep_weight else 1.0
        warm_up = weight_sites({"scene_what", "group_pose", "group_what", "object_pose", "object_what"}, kl_weight)
        model = warm_up(lambda x: scenes.append(self.model.forward(x)))
        # Beside the sleep term the ELBO adds only noise to the proposers' gradient, at a tenth of the step's time.
        resting = frozen(self.search) if self.config.sleep_weight else nullcontext()
        with self.model.using("relaxed", ratio_noise), resting:
            return negative_elbo(model, warm_up(self.guide.forward), x), scenes[0]

    def parameter_groups(self) -> list[Group]:
        search, memory = self.search if self.matches else nn.Identity(), list(self.model.memory.parameters())
        mixtures = [parameter for name, parameter in self.model.named_parameters() if ".components." in name]
        background = [] if self.model.background is None else list(self.model.background.parameters())
        taken = {*memory, *search.parameters(), *mixtures, *background}
        proposer_matrices, proposer_others = split_for_muon(search)
        # For trained proposers the ELBO's gradient is mostly noise, which the optimiser would follow at full speed.
        pace = 0.003 if self.config.init is not None and not self.config.sleep_weight else 1.0
        groups = [
            Group(proposer_matrices, 4 * pace, muon=True),
            Group(proposer_others, pace),
            Group(memory, 3.0),
            Group(mixtures, 10.0),
            Group(background, 0.003),  # it starts nearly right, and has little room to be wrong
            Group([parameter for parameter in self.parameters() if parameter not in taken], 1.5),
        ]
        return [group for group in groups if group.params]

    @torch.no_grad()
    def after_step(self, step: int, progress: float) -> None:
        if self._parsed is None:
            return
        (x, scene), memory, progress = self._parsed, self.model.memory, self._stage(progress)
        self.replay.remember(x, scene, memory.rare())
        self.count_usage(scene)
        # First every template is put to work; then copies of one shape are left to die out.
        if progress < 0.35 and step % 10 == 0:
            memory.reseed()
        if step % 20 == 0:
            self.replay.review()
        for level, (_, nodes, alive) in zip(self.model.levels, walk(scene.nodes), strict=True):
            if isinstance(level.appearance, Composite) and progress < 0.7:
                level.appearance.components.reseed(ranks.gather(nodes.what)[ranks.gather(alive) > 0.5])
        memory.deformation_weight.fill_(ramp(progress, 0.5, 0.6))
        memory.usage_bias.fill_(8 * ramp(progress, 0.35, 0.5))
