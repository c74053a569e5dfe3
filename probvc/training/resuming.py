"""What must stay the same when a run is resumed: its classes, its settings and its images."""

import dataclasses
import logging

from probvc.config.base import TrainingConfig
from probvc.config.registry import row_of
from probvc.config.stored import differences, filled_from
from probvc.errors import InputError
from probvc.runs.folder import RunFolder
from probvc.runs.own import in_words
from probvc.training import ranks

log = logging.getLogger(__name__)


def same_settings(out: RunFolder, config: TrainingConfig, own: dict[str, str]) -> TrainingConfig:
    """`config`, with what it leaves open taken from the run that it resumes. Any difference but `steps` is refused."""
    folder = out.latest()
    if not folder.holds_a_run():
        raise InputError(f"there is no run to resume in {folder.path}")
    stored = dataclasses.replace(folder.read_config(), steps=config.steps)  # a run may be made longer
    if (trained_with := folder.read_own()) != own:
        raise InputError(
            f"cannot resume {folder.path} with {in_words(own)}: it was trained with {in_words(trained_with)}. "
            "Pass those to probvc.fit, with resume=True"
        )
    config = dataclasses.replace(config, conventions=stored.conventions)  # and goes on reading its data as it did
    config = filled_from(config, stored)
    before, now = (dataclasses.replace(each, model=each.model.absolute()) for each in (stored, config))
    if changes := differences(*(row_of(each).objective.as_trained(each) for each in (before, now))):
        advice = f"To go on with these, start a new run with --init {folder.path}"
        if folder is not out:
            advice = f"To give it up, and resume the run in {out.path} itself, delete that folder"
        raise InputError(f"cannot resume {folder.path} with other settings: {'; '.join(changes)}. {advice}")
    return config


def same_images(folder: RunFolder, config: TrainingConfig, identity: dict[str, int]) -> None:
    if (stored := folder.read_images()) not in (None, identity):
        same_count = stored["count"] == identity["count"]
        change = "the pixels have changed" if same_count else f"it now has {identity['count']}"
        raise InputError(
            f"cannot resume {folder.path} with other data: {config.data} had {stored['count']} training images, and "
            f"{change}. To go on with these, start a new run with --init {folder.path}"
        )


def warn_of_other_ranks(folder: RunFolder) -> None:
    """Under `torchrun` each process adds a batch to the step, so their number is part of the run."""
    if (earlier := folder.read_progress()) and earlier.ranks != ranks.count():
        log.warning(
            f"the number of processes was {earlier.ranks}, and is now {ranks.count()}, "
            "so this run will not end where an unbroken one would"
        )
