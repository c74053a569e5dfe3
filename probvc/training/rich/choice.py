"""Choose RICH's guide, from the settings or else from the images."""

import operator
from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import max_pool2d

from probvc import data
from probvc.config import RICHTraining
from probvc.config.base import IN_MEMORY, flag
from probvc.config.rich import ONLY_FOR, GuideName
from probvc.data import Source
from probvc.errors import InputError
from probvc.nn.rich.contrast import usual_difference
from probvc.nn.rich.lighting import fit_light, light
from probvc.runs.folder import RunFolder
from probvc.training.rich.learned.components import components
from probvc.training.rich.learned.statistics import Sample, estimate_polarity


def with_guide(config: RICHTraining, images: Source) -> RICHTraining:
    """`config`, with its guide settled."""
    if config.init is not None and config.init != IN_MEMORY and config.model.guide:
        _check_start(config.init, config.model.guide)
    guide = _asked_for(config)
    if guide is None:
        guide = "matching" if data.is_built_in(config.data) or looks_like_sprites(images) else "learned"
    return replace(config, model=replace(config.model, guide=guide))


def _check_start(init: str, guide: GuideName) -> None:
    start = RunFolder.find(init).read_config()
    if isinstance(start, RICHTraining) and start.model.tiled != (guide == "learned"):
        raise InputError(
            f"--init {init} has the {start.model.guide} guide, so it cannot start a run with --guide {guide}; "
            "leave out one of the two"
        )


def _asked_for(config: RICHTraining) -> GuideName | None:
    defaults = RICHTraining()

    def changed(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if operator.attrgetter(name)(config) != operator.attrgetter(name)(defaults)]

    wishes = {guide: flag(names[0]) for guide, own in ONLY_FOR.items() if (names := changed(own))}
    if config.model.guide:
        wishes[config.model.guide] = f"--guide {config.model.guide}"
    if len(wishes) > 1:
        raise InputError(f"{wishes['learned']} is for the learned guide, and {wishes['matching']} for the matching one")
    return next(iter(wishes), "matching" if changed(("model.depth", "model.image_size")) else None)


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
