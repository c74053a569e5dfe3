"""Where a run trains: in its own folder, or in `replacement` inside it while an earlier run is to stay there."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from probvc.errors import InputError
from probvc.runs import replacing
from probvc.runs.folder import Progress, Role, RunFolder
from probvc.training.stepper import Stepper

log = logging.getLogger(__name__)


def role(folder: RunFolder, resume: bool) -> Role:
    """What a run that is about to train is to the one in `folder`."""
    latest = folder.latest()
    if resume:
        if latest is not folder and (progress := latest.read_progress()):
            return progress.role
        return "extension" if folder.stopped_at() is None else "first"
    with suppress(InputError):  # a damaged run may yet be mended, so it is kept too
        if not folder.holds_a_run() or folder.stopped_at() == 0:
            return "first"
    return "replacement"


def begin(
    folder: RunFolder,
    resume: bool,
    stepper: Stepper,
    counts: dict[str, int],
    identity: dict[str, int],
    own: dict[str, str],
    progress: Progress,
) -> RunFolder:
    """The folder to train in, which now has a checkpoint of the step in `counts`."""
    work = folder.latest()
    if resume and (progress.role == "first" or work is not folder):
        work.truncate_metrics(counts["step"])
        work.write_config(stepper.config, identity, own, progress)
    else:
        with replacing.staging(folder) as new:
            new.write_checkpoint(stepper.objective, stepper.optimizer, counts)
            new.write_config(stepper.config, identity, own, progress)
            if resume:
                folder.read_metrics()  # which names any damage
                new.copy_metrics(folder)
            if progress.role == "first":
                replacing.install(new, folder)
                return folder
            work = replacing.start_replacement(new, folder)
    if work is not folder:
        log.info(f"training in {work.path}; the run in {folder.path} stays until this one has finished")
    return work


def finish(
    work: RunFolder, folder: RunFolder, progress: Progress, summaries: dict[str, Any], found_something: bool
) -> None:
    """Mark the run in `work` as finished, and make it the run of `folder`."""
    work.write_summaries(summaries | {"progress": replace(progress, finished=True)})
    if progress.role == "replacement" and not found_something:
        replacing.reject(work, folder)
    if progress.role != "first":
        replacing.install(work, folder)
