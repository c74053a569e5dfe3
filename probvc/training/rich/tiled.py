"""What the objectives of all tiled models share: a warmed-up ELBO of crops whose background is given."""

from dataclasses import replace
from typing import Any

from pyro import poutine
from torch import Tensor

from probvc.config import RICHConfig, RICHTraining
from probvc.config.base import ramp
from probvc.config.rich import EXACT_OVERLAP
from probvc.data import Source, absolute
from probvc.guides.rich import RICHGuide
from probvc.models.rich import RICHModel, Scene
from probvc.nn.rich.backgrounds import Backdrop
from probvc.training.objective import Objective, negative_elbo, weight_sites
from probvc.training.rich.kinds import find_kinds
from probvc.training.rich.typical import typical_fit

_ESTIMATED = "object_size", "scenes", "polarity", "contrast", "noise", "image_shape", "lettering", "part_size"


class TiledObjective(Objective):
    """Samples are relaxed, so the loss is logged as a `surrogate`: it bounds nothing."""

    config: RICHTraining
    model: RICHModel
    guide: RICHGuide

    @classmethod
    def following(cls, config: RICHTraining, start: RICHTraining) -> RICHTraining:
        """What was measured on other images is measured again, unless a flag has changed it."""
        if absolute(config.data) == absolute(start.data):
            return config
        names = *_ESTIMATED, *["overlap"] * (start.model.overlap == EXACT_OVERLAP)
        kept = [name for name in names if getattr(config.model, name) == getattr(start.model, name)]
        return replace(config, model=replace(config.model, **{name: getattr(RICHConfig, name) for name in kept}))

    def warm_up_share(self, progress: float) -> float:
        """From 0 to 1 over the first 30% of a new run. Full costs would switch nodes off before they could draw."""
        return 1.0 if self.config.init is not None else ramp(progress, 0, 0.3)

    def surrogate(self, x: Tensor, behind: Backdrop, progress: float, charges: float) -> tuple[Tensor, Scene]:
        """Minus the ELBO, in which the model's `charges` have this weight; and what was drawn."""
        appearances = (f"{level.name}_{site}" for level in self.model.levels for site in ("pose", "addr", "what"))
        warm_up, scenes = weight_sites({"scene_what", *appearances}, 0.1 + 0.9 * self.warm_up_share(progress)), []
        model = weight_sites({"overlap", "part_charge"}, charges)(lambda x: scenes.append(self.model.forward(x)))
        model = poutine.block(model, hide=["edge"])  # a crop's edge is not its image's
        with self.model.using("relaxed"), self.model.given(behind):
            return negative_elbo(warm_up(model), warm_up(self.guide.forward), x), scenes[0]

    def summarise(self, images: Source) -> dict[str, Any]:
        guide = self.guide.eval()
        return {"kinds": find_kinds(guide, images), "siblings": None, "typical_fit": typical_fit(guide, images)}
