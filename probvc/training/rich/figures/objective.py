"""The objective among clutter: narrow the tokenizer to the wanted things, and then train by the ELBO on its figures."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from probvc import data
from probvc.config import RICHTraining
from probvc.data import Source
from probvc.data.notes import examples as some_of
from probvc.data.source import Objects
from probvc.errors import InputError
from probvc.guides.rich import RICHGuide
from probvc.machine import seeded
from probvc.models.rich import RICHModel
from probvc.nn.rich.figures import FigureNet
from probvc.plots.grids import image_grid
from probvc.training.objective import Group, Objective, negative_elbo, ramp, weight_sites
from probvc.training.rich.figures import adaptation, likeness, scale
from probvc.training.rich.figures.diagnosis import failure
from probvc.training.rich.figures.tuning import VariedCrops
from probvc.training.rich.figures.views import View, marked_views, telling_views
from probvc.training.rich.learned.kinds import find_kinds
from probvc.training.rich.learned.objective import LearnedObjective
from probvc.training.rich.learned.statistics import Sample
from probvc.training.rich.typical import typical_fit

_BATCHES, _SIDE = 40, 128  # of crops, whose figures are kept
_MOST_EXAMPLES = 50
_OVERLAP_WEIGHT = 0.3  # a relaxed presence pays for duplicates that it may never have

log = logging.getLogger(__name__)


class FigureObjective(Objective):
    """loss = -ELBO(a crop's figure), with relaxed samples, so it is logged as a `surrogate`: it bounds nothing."""

    config: RICHTraining
    model: RICHModel
    guide: RICHGuide
    views: Sequence[View]
    crops: VariedCrops
    start: adaptation.Start
    """Only `for_images` gives it these."""

    following = LearnedObjective.following

    @classmethod
    def for_images(cls, config: RICHTraining, images: Source, guide: RICHGuide | None = None) -> Self:
        net, rng = FigureNet.shipped(), np.random.default_rng(config.seed)
        marked = _examples(config, images)
        boxes = [each for _, objects in marked for each in objects]
        size = config.model.object_size or scale.object_size(net, images, boxes, rng)
        views = telling_views(net, images, size, rng)
        views += [view for pixels, objects in marked for view in marked_views(net, pixels, objects, size, whole=False)]
        deep = likeness.deep_features(likeness.encoder(config.features), views)
        labels, start = adaptation.adapt(net, views, deep, config.steps)

        settled = replace(config.model, object_size=size, image_shape=Sample(images, config.model.image_shape).shape)
        objective = cls(replace(config, model=settled), guide)
        objective.model.tokenizer, objective.views, objective.start = net, views, start
        objective.crops = adaptation.crops_of(views, labels)
        return objective

    def describe(self) -> str:
        kind = "like the examples" if self.config.examples else "of the most object-like kind"
        return (
            f"tiles, among clutter; things {kind}, about {self.config.model.object_size:g} pixels wide; "
            f"{self.start.rivals:.0%} of what stands out is of other kinds, and is left out"
        )

    def measured(self) -> dict[str, Tensor]:
        return self.model.tokenizer.state_dict(prefix="model.tokenizer.")

    @cached_property
    def figures(self) -> Tensor:
        """They are read at the first step, when a resumed run has its own tokenizer again."""
        net = self.model.tokenizer
        with seeded(device := net.out.weight.device, self.config.seed):
            return torch.cat([net.read(self.crops(side=_SIDE)[0].to(device)).planes() for _ in range(_BATCHES)])

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Tensor:
        return self.figures[torch.randint(len(self.figures), (size,))]

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        # At full weight from the start, these costs would switch nodes off before they could draw anything.
        share = 0.1 + 0.9 * (1.0 if self.config.init is not None else ramp(progress, 0, 0.3))
        warm_up = weight_sites({"scene_what", "part_pose", "part_addr", "part_what"}, share)
        model = warm_up(weight_sites({"overlap"}, _OVERLAP_WEIGHT * share)(self.model.forward))
        blank = self.model.canvas.sample_background(self.model, (x.shape[2], x.shape[3]))
        with self.model.using("relaxed"), self.model.given(blank):
            surrogate = negative_elbo(model, warm_up(self.guide.forward), x)
        return {"loss": surrogate, "surrogate": surrogate}

    def parameter_groups(self) -> list[Group]:
        return [Group([each for each in self.parameters() if each.requires_grad], 1.5)]

    def find(self, images: Source) -> dict[str, Any]:
        guide = self.guide.eval()
        return {"kinds": find_kinds(guide, images), "siblings": None, "typical_fit": typical_fit(guide, images)}

    def pictures(self) -> dict[str, Image]:
        return {"things": image_grid(self.start.kinds, 64)} if self.start.kinds else {}

    def check(self, images: Source) -> bool:
        warning, found_something = failure(self.model.tokenizer, self.views, self.start.sureness)
        if warning:
            log.warning(warning)
        return found_something


def _examples(config: RICHTraining, images: Source) -> list[tuple[NDArray[Any], Objects]]:
    """Each image that holds examples, and those. They may lie in images that are held out of training."""
    if config.examples is None:
        return []
    source = images if data.is_held(config.data) else data.load_for(config, config.data)
    labels = data.read_labels(config.examples, source)
    if labels.unmatched:
        raise InputError(f"{config.examples} has examples in {some_of(labels.unmatched)}, which --data does not hold")
    marked = {at: [each for each in objects if not each["crowd"]] for at, objects in labels.objects.items()}
    if not (things := [each for objects in marked.values() for each in objects]):
        raise InputError(f"{config.examples} marks nothing; draw a box around each of three things")
    if not config.model.object_size and not any("box" in each for each in things):
        raise InputError(f"the points in {config.examples} say nothing of size; draw boxes, or give --object-size")
    if len(things) > _MOST_EXAMPLES:
        raise InputError(
            f"{config.examples} marks {len(things)} things, and --examples takes up to {_MOST_EXAMPLES}; "
            "for images in which everything is marked, use probvc teach"
        )
    return [(source.full_depth(at), objects) for at, objects in marked.items() if objects]
