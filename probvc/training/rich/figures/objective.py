"""The objective among clutter: narrow the tokenizer to the wanted things, and then train by the ELBO on its figures."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import pad

from probvc import data
from probvc.config import RICHTraining
from probvc.data import Source
from probvc.data.notes import examples as some_of
from probvc.data.source import Objects
from probvc.errors import InputError
from probvc.guides.rich import RICHGuide
from probvc.machine import seeded
from probvc.models.rich.figures import Figures
from probvc.nn.rich.figures import ZOOM, FigureNet
from probvc.plots.grids import image_grid
from probvc.training.objective import Group
from probvc.training.rich.figures import adaptation, likeness, scale
from probvc.training.rich.figures.diagnosis import failure
from probvc.training.rich.figures.tuning import VariedCrops
from probvc.training.rich.figures.views import View, marked_views, telling_views
from probvc.training.rich.figures.wholes import with_tree
from probvc.training.rich.pixels.statistics import Sample
from probvc.training.rich.tiled import TiledObjective

_BATCHES, _SIDE = 40, 128  # of crops, whose figures are kept
_MOST_EXAMPLES = 50
_OVERLAP_WEIGHT = 0.3  # a relaxed presence pays for duplicates that it may never have
_ROLES = {"objects": "objects that have parts", "parts": "parts of larger objects"}
_PRIOR_RATE = 10.0  # a tree's priors over colours have far to go in a short run

log = logging.getLogger(__name__)


class FigureObjective(TiledObjective):
    """loss = -ELBO(a crop's figure)."""

    views: Sequence[View]
    crops: VariedCrops
    start: adaptation.Start
    """Only `for_images` gives it these."""

    @classmethod
    def for_images(cls, config: RICHTraining, images: Source, guide: RICHGuide | None = None) -> Self:
        net, rng = FigureNet.shipped(), np.random.default_rng(config.seed)
        marked = _examples(config, images)
        boxes = [each for _, objects in marked for each in objects]
        size = config.model.object_size or scale.object_size(net, images, boxes, rng)
        views = telling_views(net, images, size, rng)
        views += [view for pixels, objects in marked for view in marked_views(net, pixels, objects, size, whole=False)]
        deep = likeness.deep_features(likeness.encoder(config.features), views)
        labels, start = adaptation.adapt(net, views, deep, adaptation.survey(net, views, deep), config.steps)

        settled = replace(config.model, object_size=size, image_shape=Sample(images, config.model.image_shape).shape)
        objective = cls(replace(config, model=with_tree(settled, net, views)), guide)
        objective.model.tokenizer, objective.views, objective.start = net, views, start
        objective.crops = adaptation.crops_of(views, labels)
        return objective

    def describe(self) -> str:
        model = self.config.model
        kind = "like the examples" if self.config.examples else "of the most object-like kind"
        tree = "" if not model.things else f", as {_ROLES[model.things]}"
        return (
            f"tiles, among clutter; things {kind}{tree}, from {model.object_size / 4:.0f} to "
            f"{4 * model.object_size:.0f} pixels wide; {self.start.rivals:.0%} of what stands out is of other kinds, "
            "and is left out"
        )

    def measured(self) -> dict[str, Tensor]:
        return self.model.tokenizer.state_dict(prefix="model.tokenizer.")

    @cached_property
    def figures(self) -> Tensor:
        """They are read at the first step, when a resumed run has its own tokenizer again."""
        model, planes = self.model, cast(Figures, self.model.canvas).planes
        with seeded(device := model.tokenizer.out.weight.device, self.config.seed):
            if model.config.things != "parts":
                return torch.cat([planes(model, self.crops(12, _SIDE)[0].to(device)) for _ in range(_BATCHES)])
        # A crop is too small for such an object, so these are whole views, in four orientations.
        whole = [planes(model, x.rot90(turns, (2, 3)).to(device)) for x in self.crops.images for turns in range(4)]
        side = max(each.shape[2] for each in whole)
        return torch.cat([pad(each, (0, side - each.shape[3], 0, side - each.shape[2])) for each in whole])

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Tensor:
        count = math.ceil(size * (_SIDE / ZOOM / self.figures.shape[2]) ** 2)
        return self.figures[torch.randint(len(self.figures), (count,))]

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        blank = cast(Figures, self.model.canvas).sample_background(self.model, (x.shape[2], x.shape[3]))
        surrogate, _ = self.surrogate(x, blank, progress, _OVERLAP_WEIGHT * (0.1 + 0.9 * self.warm_up_share(progress)))
        return {"loss": surrogate, "surrogate": surrogate}

    def parameter_groups(self) -> list[Group]:
        levels = self.model.levels if self.config.model.things else ()
        priors = [each for level in levels for each in level.appearance.parameters()]
        rest = [each for each in self.parameters() if each.requires_grad and each not in set(priors)]
        return [group for group in (Group(rest, 1.5), Group(priors, _PRIOR_RATE)) if group.params]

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
