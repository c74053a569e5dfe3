"""Choose between RICH's tiled form and its square one, from the settings or else from the images."""

import logging
from dataclasses import replace
from operator import attrgetter

import numpy as np
import torch
from torch.nn.functional import max_pool2d

from probvc import data
from probvc.config import RICHConfig, RICHTraining
from probvc.config.base import flag
from probvc.config.rich import ONLY_FOR
from probvc.data import Source
from probvc.errors import InputError
from probvc.nn.rich.contrast import usual_difference
from probvc.nn.rich.lighting import fit_light, light
from probvc.training.rich.figures.ground import among_clutter
from probvc.training.rich.pixels.components import components
from probvc.training.rich.pixels.statistics import Sample, estimate_polarity

_OF_PIXELS = "scenes", "polarity", "contrast", "lettering"

log = logging.getLogger(__name__)


def with_form(config: RICHTraining, images: Source, built: bool = False) -> RICHTraining:
    """`config`, with its model's form settled. Once the model is `built`, the images can no longer choose."""
    model = config.model
    refuse_matching(model)
    if built:
        if not model.tiled and with_form(config, images).model.tiled:
            log.warning("these images suit a tiled RICH better: make the model with RICHConfig(tiles=True)")
        model = replace(model, tiles=model.tiled, things="objects" if model.things == "either" else model.things)
    asked = _asked_for(replace(config, model=model))
    tiles = "tiles" in asked if asked else not (data.is_built_in(config.data) or looks_like_sprites(images))
    model = replace(model, tiles=tiles, retired=model.retired if built else None)
    if config.examples is not None and (model.figure is False or built and not model.figure):
        raise InputError("examples are for a model that observes a figure, as with --model.figure True")
    if tiles and model.figure is None:
        model = replace(model, figure=not built and (config.examples is not None or among_clutter(images, model)))
    if model.figure and (given := [name for name in _OF_PIXELS if getattr(model, name) != getattr(RICHConfig, name)]):
        raise InputError(f"{flag(given[0], '--model.')} describes plain ground, so it cannot go with a figure")
    return replace(config, model=model)


def refuse_matching(model: RICHConfig) -> None:
    if model.retired == "matching":
        raise InputError(
            "this run has the matching guide of an earlier release, which can be applied but no longer trained or "
            "saved again; train a new run"
        )


def _asked_for(config: RICHTraining) -> dict[str, str]:
    """Which of the keys of `ONLY_FOR` the settings ask for, each with a flag that does."""
    model = config.model

    def changed(*names: str) -> list[str]:
        return [name for name in names if attrgetter(name)(config) != attrgetter(name)(RICHTraining())]

    asked: dict[str, str] = {form: flag(changed(*own)[0]) for form, own in ONLY_FOR.items() if changed(*own)}
    if model.tiles is not None:
        asked.setdefault("tiles" if model.tiles else "square", f"--model.tiles {model.tiles}")
    elif model.depth == 3 or "tiles" not in asked and changed("model.depth", "model.image_size"):
        asked.setdefault("square", "--model.depth")
    if len(asked) > 1:
        raise InputError(f"{asked['tiles']} is for a tiled model, and {asked['square']} for a tree in a square")
    return asked


@torch.no_grad()
def looks_like_sprites(images: Source) -> bool:
    """Whether these suit a tree in a square: a few crisp things made of parts, in full view on a smooth ground."""
    sample = Sample(images)
    some = sample.at(min(1, 160 / max(sample.shape)))
    polarity, counts, things, halos = estimate_polarity(some), [], [], []
    for x in some:
        difference = x - light(fit_light(x, polarity), (x.shape[2], x.shape[3]))
        found = list(components(difference[0]))
        found = [each for each in found if each.area > 0.1 * max(other.area for other in found)]
        counts.append(len(found))
        things += found
        # Shadows, glow and texture leave faint pixels that are not at any thing's edge.
        strength = difference.square().sum(1).sqrt() / usual_difference(difference)
        near = max_pool2d(strength, 3, 1, 1) > 0.45
        halos.append(float(((strength > 0.15) & ~near).sum() / near.sum().clamp(min=1)))
    if not things:
        return False
    few, crisp = np.median(counts) <= 4 and np.quantile(counts, 0.8) <= 6, np.median(halos) < 0.12
    whole, assembled = np.mean([[not each.cut, each.solidity < 0.95] for each in things], 0) > [0.8, 0.25]
    return bool(few and crisp and whole and assembled)
