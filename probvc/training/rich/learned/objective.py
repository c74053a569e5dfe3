"""The objective of the `learned` guide: Pyro's ELBO on crops of real images, and a charge on duplicates."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from torch import Tensor

from probvc.config import RICHTraining
from probvc.config.rich import ONLY_FOR
from probvc.data import Source, absolute
from probvc.guides.rich import RICHGuide
from probvc.guides.rich.learned.encoder import LearnedEncoder
from probvc.inference.batching import whole_images
from probvc.inference.rich.learned.diagnosis import diagnose
from probvc.models.rich import RICHModel
from probvc.nn.optimizer import split_for_muon
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.tiles import DISC, USUAL_HALF
from probvc.training.objective import Group, Objective, negative_elbo, ramp, weight_sites
from probvc.training.rich.learned import statistics
from probvc.training.rich.learned.crops import Crops
from probvc.training.rich.learned.kinds import find_kinds
from probvc.training.rich.typical import typical_fit

_DUPLICATE_NATS = 22.0

log = logging.getLogger(__name__)


class LearnedObjective(Objective):
    """loss = -ELBO(crop | background) + the charge on duplicates.

    The ELBO is taken with relaxed samples, so it is logged as a `surrogate`. The charge is no normalised prior, so it
    is here and not in the model, whose bounds it would spoil.
    """

    config: RICHTraining
    model: RICHModel
    guide: RICHGuide
    crops: Crops
    """Only `for_images` gives it these."""

    @classmethod
    def following(cls, config: RICHTraining, start: RICHTraining) -> RICHTraining:
        """What was measured on other images is measured again, unless a flag has changed it."""
        if absolute(config.data) == absolute(start.data):
            return config
        names = (name.removeprefix("model.") for name in ONLY_FOR["tiles"])
        kept = [name for name in names if getattr(config.model, name) == getattr(start.model, name)]
        reopened = {name: getattr(RICHTraining.model, name) for name in kept}
        return replace(config, model=replace(config.model, **reopened))

    @classmethod
    def bypassed(cls, config: RICHTraining) -> tuple[tuple[str, ...], tuple[str, ...], str]:
        advice = "a tiled model trains on crops, by given_background. Override likelihood, a prior or the encoder"
        return ("forward", "sample_image"), ("forward", "read"), advice

    @classmethod
    def for_images(cls, config: RICHTraining, images: Source, guide: RICHGuide | None = None) -> Self:
        settled, scenery = statistics.settle(images, config.model)
        objective = cls(replace(config, model=settled), guide)
        objective.model.scenery = scenery
        objective.crops = Crops(images, objective.model)
        return objective

    def describe(self) -> str:
        return f"guide learned; {statistics.describe(self.config.model)}"

    def measured(self) -> dict[str, Tensor]:
        return self.model.scenery.state_dict(prefix="model.scenery.")

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Tensor:
        return self.crops.draw(size).to(self.model.scenery.mean.device)

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        # At full weight from the start, these costs would switch nodes off before they could draw anything.
        warmth = 1.0 if self.config.init is not None else ramp(progress, 0, 0.3)
        warm_up = weight_sites({"scene_what", "part_pose", "part_addr", "part_what"}, 0.1 + 0.9 * warmth)
        trees = []
        model = warm_up(lambda x: trees.append(self.model.given_background(x)))
        with self.model.using("relaxed"):
            surrogate = negative_elbo(model, warm_up(self.guide.given_background), x)
        nodes = trees[0]["part"]
        duplicates = count_duplicates(nodes) / len(x)
        loss = surrogate + warmth * _DUPLICATE_NATS * duplicates
        objects = (nodes.pres > 0.5).sum() / len(x)
        return {"loss": loss, "surrogate": surrogate, "duplicates": duplicates, "objects": objects}

    def parameter_groups(self) -> list[Group]:
        encoder = self.guide.encoder
        matrices = split_for_muon(encoder.features)[0] if isinstance(encoder, LearnedEncoder) else []
        taken = set(matrices)
        groups = Group(matrices, 2.0, muon=True), Group([each for each in self.parameters() if each not in taken], 1.5)
        return [group for group in groups if group.params]

    def find(self, images: Source) -> dict[str, Any]:
        return find_kinds(self.guide.eval(), images) | {"typical_fit": typical_fit(self.guide, images)}

    def check(self, images: Source) -> bool:
        warnings, found_something = diagnose(self.guide.eval(), whole_images(images, 16, self))
        for warning in warnings:
            log.warning(warning)
        return found_something


def count_duplicates(nodes: Nodes) -> Tensor:
    """The pairs of nodes [images, cells] whose centres nearly coincide, counted softly and by their area.

    The ELBO would buy such a pair to patch an object's texture, and the more readily the larger the object. Only
    presence gets a gradient: given one for the poses, the two would step apart and share the object.
    """
    assert nodes.box is not None
    centre, size = nodes.frame[..., :2].detach(), nodes.frame[..., 2].detach().exp()
    half, weight = size[..., None] * nodes.box.detach(), nodes.pres * size / USUAL_HALF
    gap = ((centre[:, :, None] - centre[:, None]) / (DISC * half[:, :, None].maximum(half[:, None]))).square()
    return ((-0.5 * (gap[..., 0] + gap[..., 1])).exp().triu(1) * weight[:, :, None] * weight[:, None]).sum()
