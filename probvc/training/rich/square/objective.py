"""What training a square model takes, whichever guide it has."""

import logging
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from probvc.config import RICHTraining
from probvc.data import Source
from probvc.guides.rich import RICHGuide
from probvc.inference.rich.square.diagnosis import diagnose
from probvc.models.rich import Composite, RICHModel, Scene
from probvc.models.rich.scene import flat_parts, walk
from probvc.nn.rich.frames import glimpse
from probvc.nn.rich.hues import same_hue
from probvc.training import ranks
from probvc.training.objective import Objective
from probvc.training.rich.square.statistics import Statistics
from probvc.training.rich.typical import typical_fit

log = logging.getLogger(__name__)


class SquareObjective(Objective):
    config: RICHTraining
    model: RICHModel
    guide: RICHGuide

    def __init__(self, config: RICHTraining, guide: RICHGuide | None = None) -> None:
        super().__init__(config, guide)
        self.model.memory.deformation_weight.zero_()  # the templates form first
        self._parsed: tuple[Tensor, Scene] | None = None

    def start_from(self, found: Statistics) -> None:
        if self.model.background is not None:
            self.model.background.start_from(found.backgrounds)
        if self.model.memory.color_variance is not None:
            self.model.memory.color_variance.fill_(found.cutouts.variances()[1])

    def describe(self) -> str:
        model = self.config.model
        width = model.levels["part"].size * model.image_size
        background = "smooth" if model.background else "black"
        return f"guide {model.guide}; parts' window {width:.0f} of {model.image_size} pixels; background {background}"

    def check(self, images: Source) -> bool:
        x = images.images(some_of(images, 64), self.model.memory.usage.device)
        warnings, found_something = diagnose(self.guide.eval(), x)
        for warning in warnings:
            log.warning(warning)
        return found_something

    def find(self, images: Source) -> dict[str, Any]:
        return {"typical_fit": typical_fit(self.guide.eval(), images)}

    def count_usage(self, scene: Scene) -> None:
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
