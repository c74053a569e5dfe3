"""What a run starts with: its images, its settings and its first weights."""

import copy
import logging
from typing import NamedTuple

import torch

from probvc import data, memory
from probvc.config.base import IN_MEMORY, TrainingConfig
from probvc.config.registry import model_name, row_of
from probvc.config.stored import differences
from probvc.data import Source
from probvc.data.notes import counted
from probvc.errors import InputError
from probvc.machine import reseed
from probvc.runs.folder import RunFolder
from probvc.runs.run import warn_if_unfinished
from probvc.training import ranks, sizing
from probvc.training.objective import Objective

log = logging.getLogger(__name__)


class Given(NamedTuple):
    """What `fit` is handed, and `train` makes from a config."""

    module: torch.nn.Module
    """A `Guide` or a `Pair`."""
    images: Source
    start: TrainingConfig | None
    """The settings of the run whose weights it begins with."""


def prepare(
    config: TrainingConfig, given: Given | None, device: torch.device, resume: bool
) -> tuple[TrainingConfig, Objective, Source]:
    """The settings before anything is estimated, an objective with its first weights, and the images."""
    if given:
        module, images, start = given
    else:
        module, start = None, None if resume or config.init is None else RunFolder.find(config.init).read_config()
        config, images = data.load_to_train(config, start)
    if ranks.index() == 0:
        named = config.data if data.is_held(config.data) else f"{counted(len(images), 'image')} of {config.data}"
        log.info(f"training {model_name(config)} on {named}")
    if not given and (choose := row_of(config).choose):
        config = choose(config, images)
    kind = row_of(config).objective
    if start is not None and row_of(start).objective is kind:
        config = kind.following(config, start)
    if module is None:
        sizing.check_steps(kind, config, images, device)
    # `for_images` starts some weights from the images, which must not undo earlier training.
    earlier = copy.deepcopy(module.state_dict()) if module and config.init == IN_MEMORY and not resume else None
    reseed(device, config.seed)
    with memory.refusing_failures(sizing.describe(config)):
        objective = kind.for_images(config, images, module and module.cpu()).to(device)
    if earlier is not None:
        objective.guide.load_state_dict(earlier | objective.measured())
    elif config.init is not None and not resume:
        _start_from(RunFolder.find(config.init), objective, objective.config)
    if given and ranks.count() > 1:  # each rank has made its own
        objective.guide.load_state_dict(ranks.from_first(objective.guide.state_dict))
    return config, objective, images


def _start_from(source: RunFolder, objective: Objective, config: TrainingConfig) -> None:
    if ranks.index() == 0:
        warn_if_unfinished(source)
    try:
        source.read_weights(objective.guide, objective.measured())
    except InputError as error:
        stored = source.read_config()
        if type(stored) is type(config) and (changes := differences(stored.model, config.model, "--model.")):
            raise InputError(f"the weights of {config.init} do not fit this model: {'; '.join(changes)}") from error
        raise


def refuse_if_taught(start: RunFolder | str | None, given: Given | None) -> None:
    """Labels must not reach a run that would not say so."""
    if isinstance(start, str):
        start = None if start == IN_MEMORY else RunFolder.find(start)
    if (start and start.used_labels()) or (given and getattr(given.module, "lesson", None)):
        raise InputError("this run was taught with labels, which training would undo; use the run that it came from")
