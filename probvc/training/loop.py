"""The one training loop: steps, logging, figures and checkpoints."""

import dataclasses
import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import pyro
import torch
from tqdm import tqdm

from probvc import data, memory
from probvc.config.base import TrainingConfig
from probvc.config.registry import model_name, row_of
from probvc.config.stored import differences, settle
from probvc.errors import InputError
from probvc.machine import reseed, usable_device
from probvc.plots.charts import plot_curves
from probvc.runs.folder import RunFolder
from probvc.runs.run import AnyRun, Run
from probvc.training import ranks, sizing
from probvc.training.objective import Objective
from probvc.training.stepper import Stepper

_PATIENCE = 20  # non-finite steps in a row before a run stops

log = logging.getLogger(__name__)


def train(
    config: TrainingConfig,
    out: str | os.PathLike[str],
    *,
    resume: bool = False,
    device: str | torch.device = "cpu",
    overwrite: bool = False,
) -> AnyRun:
    """Train the model that `config` describes.

    A resumed run ends exactly where an unbroken one would. Ctrl-C and SIGTERM save a checkpoint, then raise
    KeyboardInterrupt. Under `torchrun` every process calls this, and each takes `batch_size` images a step.

    Args:
        config: Such as a `RICHTraining`; its class chooses the model, and its `data` names the images.
        out: The run folder.
        resume: Continue the run in `out`. Of its settings, only `steps` may differ.
        device: Such as "cpu" or "cuda".
        overwrite: Replace another run, or files of the same names, once the first checkpoint is whole.

    Returns:
        The trained run, as `probvc.load(out)` would give it.
    """
    device = usable_device(device)
    with ranks.joined(device), torch.random.fork_rng(devices=[]), pyro.validation_enabled(False):
        return _train(config, RunFolder(out), device, resume, overwrite)


def _train(config: TrainingConfig, folder: RunFolder, device: torch.device, resume: bool, overwrite: bool) -> AnyRun:
    row = row_of(config)
    config = ranks.from_first(partial(_agreed, folder, row.objective.inherit(config), resume, overwrite))
    start = None if resume or config.init is None else RunFolder.find(config.init).read_config()
    config, images = data.load_to_train(config, start)
    config = row.choose(config, images) if row.choose else config
    kind = row_of(config).objective
    if start is not None and row_of(start).objective is kind:
        config = kind.following(config, start)
    identity = {"count": len(images), "checksum": images.checksum()}
    sizing.check_steps(kind, config, images, device)
    reseed(device, config.seed)
    with memory.refusing_failures(sizing.describe(config)):
        objective = kind.for_images(config, images).to(device)
    given, config = config, objective.config
    if config.init is not None and not resume:
        _start_from(RunFolder.find(config.init), objective, config)

    with ExitStack() as held:

        def prepare() -> None:
            if resume:
                _check_images(folder, config, identity)
            held.enter_context(folder.locked())
            _agreed(folder, given, resume, overwrite)  # another trainer may have come and gone meanwhile

        ranks.from_first(prepare)
        if ranks.index() == 0 and (estimates := objective.describe()):
            log.info(estimates)
        stepper = Stepper(objective, config, images)
        held.enter_context(_deferred_interrupts(stepper.interrupted))
        if resume:
            counts = _restore(folder, stepper)
            ranks.from_first(partial(folder.write_config, config, identity))
        else:
            counts = ranks.from_first(partial(_begin, folder, stepper, identity, overwrite))
        with memory.refusing_failures(f"{sizing.describe(config)}; lower them, and add --overwrite to start afresh"):
            _run(folder, stepper, counts)
        ranks.from_first(partial(objective.check, images))
    objective.eval().zero_grad()
    return Run(objective.model, objective.guide, config)


def _run(folder: RunFolder, stepper: Stepper, counts: dict[str, int]) -> None:
    config, failures = stepper.config, 0
    steps, name = range(counts["step"], config.steps), model_name(config)
    with tqdm(
        steps, name, config.steps, initial=steps.start, unit="step", mininterval=1, disable=ranks.index() > 0
    ) as bar:
        for step in bar:
            terms = stepper.step(step)
            failures = 0 if terms else failures + 1
            if failures == _PATIENCE:
                raise InputError(
                    f"the gradient was not finite for {_PATIENCE} steps in a row, up to step {step + 1}. "
                    f"The last checkpoint in {folder.path} is sound; try a new run with a lower --lr"
                )
            counts = {"step": step + 1, "skipped": counts["skipped"] + (not terms)}
            last = counts["step"] == config.steps
            if terms and (last or step == 0 or counts["step"] % config.log_every == 0):
                ranks.from_first(partial(folder.log, counts | {name: round(term, 4) for name, term in terms.items()}))
                bar.set_postfix(loss=f"{terms['loss']:.5g}", refresh=False)
            if stepper.stopping or last or counts["step"] % config.save_every == 0:
                ranks.from_first(partial(folder.write_checkpoint, stepper.objective, stepper.optimizer, counts))
                if stepper.stopping:
                    raise KeyboardInterrupt
                if not last:
                    ranks.from_first(partial(_draw, folder, stepper))
    ranks.from_first(partial(_draw, folder, stepper))


def _begin(folder: RunFolder, stepper: Stepper, identity: dict[str, int], overwrite: bool) -> dict[str, int]:
    counts = {"step": 0, "skipped": 0}
    with folder.beginning(overwrite) as first:
        first.write_checkpoint(stepper.objective, stepper.optimizer, counts)
        first.write_config(stepper.config, identity)
    return counts


def _restore(folder: RunFolder, stepper: Stepper) -> dict[str, int]:
    """Go back to the last checkpoint, and cut the log back to it."""
    counts = folder.restore(ranks.from_first(folder.read_checkpoint), stepper.objective, stepper.optimizer)
    if stepper.config.steps < counts["step"]:
        raise InputError(f"{folder.path} is already at step {counts['step']}, past --steps {stepper.config.steps}")
    ranks.from_first(partial(folder.truncate_metrics, counts["step"]))
    return counts


def _draw(folder: RunFolder, stepper: Stepper) -> None:
    with folder.drawing() as figures:
        row_of(stepper.config).figures(stepper.objective.guide, stepper.images, figures)
        plot_curves(folder.read_metrics()).savefig(figures / "curves.png")


def _check_images(folder: RunFolder, config: TrainingConfig, identity: dict[str, int]) -> None:
    if (stored := folder.read_images()) not in (None, identity):
        same_count = stored["count"] == identity["count"]
        change = "the pixels have changed" if same_count else f"it now has {identity['count']}"
        raise InputError(
            f"cannot resume {folder.path} with other data: {config.data} had {stored['count']} training images, and "
            f"{change}. To go on with these, start a new run with --init {folder.path}"
        )


def _start_from(source: RunFolder, objective: Objective, config: TrainingConfig) -> None:
    try:
        source.read_weights(objective.guide, objective.measured())
    except InputError as error:
        stored = source.read_config()
        if type(stored) is type(config) and (changes := differences(stored.model, config.model, "--model.")):
            raise InputError(f"the weights of {config.init} do not fit this model: {'; '.join(changes)}") from error
        raise


def _agreed(folder: RunFolder, config: TrainingConfig, resume: bool, overwrite: bool) -> TrainingConfig:
    """Check `config` against the folder. What it leaves open comes from the run that it resumes or starts from."""
    if not resume:
        if folder.holds_a_run() and not overwrite:
            raise InputError(
                f"{folder.path} already holds a run. Continue it with --resume, choose another --out, "
                "or pass --overwrite"
            )
        return config if config.init is None else settle(config, RunFolder.find(config.init).read_config())
    if not folder.holds_a_run():
        raise InputError(f"there is no run to resume in {folder.path}")
    stored = dataclasses.replace(folder.read_config(), steps=config.steps)  # a run may be made longer
    config = dataclasses.replace(config, conventions=stored.conventions)  # and goes on reading its data as it did
    if changes := differences(stored, config := settle(config, stored)):
        raise InputError(
            f"cannot resume {folder.path} with other settings: {'; '.join(changes)}. "
            f"To go on with these, start a new run with --init {folder.path}"
        )
    return config


@contextmanager
def _deferred_interrupts(interrupted: threading.Event) -> Iterator[None]:
    """Turn Ctrl-C and SIGTERM into an event, so that a run stops between steps rather than inside one."""
    names = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {name: signal.signal(name, lambda *_: interrupted.set()) for name in names}
    try:
        yield
    finally:
        for name, handler in before.items():
            signal.signal(name, handler)
