"""Choose RICH's guide, from the settings or else from the images."""

import logging
from dataclasses import replace
from operator import attrgetter

import numpy as np
import torch
from torch.nn.functional import max_pool2d

from probvc import data
from probvc.config import RICHTraining, presets
from probvc.config.base import IN_MEMORY, flag
from probvc.config.rich import ONLY_FOR, GuideName
from probvc.data import Source
from probvc.errors import InputError
from probvc.nn.rich.contrast import usual_difference
from probvc.nn.rich.lighting import fit_light, light
from probvc.runs.folder import RunFolder
from probvc.training.rich.learned.components import components
from probvc.training.rich.learned.statistics import Sample, estimate_polarity

log = logging.getLogger(__name__)


def with_guide(config: RICHTraining, images: Source, built: bool = False) -> RICHTraining:
    """`config`, with its guide and its model's form settled. Once they are `built`, the images can no longer choose."""
    model = config.model
    if built:
        if not model.tiled and with_guide(config, images).model.tiled:
            log.warning("these images suit a tiled RICH better: make the model with RICHConfig(tiles=True)")
        model = replace(model, guide="matching" if model.matches else "learned", tiles=model.tiled)
    asked = _asked_for(replace(config, model=model))
    if config.init is not None and config.init != IN_MEMORY and model.guide:
        _check_start(config.init, model.guide)
    tiles = "tiles" in asked if asked else not (data.is_built_in(config.data) or looks_like_sprites(images))
    return replace(config, model=replace(model, guide=model.guide or ("learned" if tiles else "matching"), tiles=tiles))


def _check_start(init: str, guide: GuideName) -> None:
    start = RunFolder.find(init).read_config()
    if isinstance(start, RICHTraining) and start.model.matches != (guide == "matching"):
        raise InputError(
            f"--init {init} has the {start.model.guide} guide, so it cannot start a run with --guide {guide}; "
            "leave out one of the two"
        )


def _asked_for(config: RICHTraining) -> dict[str, str]:
    """Which of the keys of `ONLY_FOR` the settings ask for, each with a flag that does."""
    model = config.model

    def changed(names: tuple[str, ...], *defaults: RICHTraining) -> list[str]:
        return [name for name in names if attrgetter(name)(config) not in map(attrgetter(name), defaults)]

    asked: dict[str, str] = {}
    for form, own in ONLY_FOR.items():
        # A preset serves both guides, and the learned one has no use for some of its values.
        defaults = presets.RICH.values() if form == "matching" and model.guide == "learned" else [RICHTraining()]
        if names := changed(own, *defaults):
            asked[form] = flag(names[0])
    if model.guide == "matching":
        asked["matching"] = "--guide matching"
    if model.tiles is not None:
        asked.setdefault(
            "tiles" if model.tiles else "square", "--model.tiles True" if model.tiles else "--model.tiles False"
        )
    elif model.depth == 3 or "tiles" not in asked and changed(("model.depth", "model.image_size"), RICHTraining()):
        asked.setdefault("square", "--model.depth")
    learned = "--guide learned" if model.guide == "learned" else asked.get("tiles")
    if learned and "matching" in asked:
        raise InputError(f"{learned} is for the learned guide, and {asked['matching']} for the matching one")
    if "tiles" in asked and "square" in asked:
        raise InputError(f"{asked['tiles']} is for a tiled model, and {asked['square']} for a tree in a square")
    return asked


@torch.no_grad()
def looks_like_sprites(images: Source) -> bool:
    """Whether these suit the matching guide: a few crisp things made of parts, in full view on a smooth ground."""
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
