"""The one training loop: steps, logging, figures and checkpoints."""

import logging
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pyro
import torch
from tqdm import tqdm

from probvc import memory
from probvc.config.base import IN_MEMORY, TrainingConfig
from probvc.config.registry import model_name, row_of
from probvc.config.stored import filled_from
from probvc.errors import InputError
from probvc.machine import forked_rng, usable_device
from probvc.plots.charts import plot_curves
from probvc.runs import replacing
from probvc.runs.folder import Progress, RunFolder
from probvc.runs.own import own_code
from probvc.runs.run import AnyRun, Run, trained
from probvc.training import ranks, resuming, sizing, workplace
from probvc.training.preparing import Given, prepare, refuse_if_taught
from probvc.training.stepper import Stepper
from probvc.training.watching import Board, Callback, need_tensorboard

_PATIENCE = 20  # non-finite steps in a row before a run stops

log = logging.getLogger(__name__)


class _Audience(NamedTuple):
    callbacks: Sequence[Callback]
    board: Board | None
    figures: bool


def train(
    config: TrainingConfig,
    out: str | os.PathLike[str],
    *,
    resume: bool = False,
    device: str | torch.device = "cpu",
    overwrite: bool = False,
    tensorboard: bool = False,
) -> AnyRun:
    """Train the model that `config` describes.

    A resumed run ends exactly where an unbroken one would. Ctrl-C and SIGTERM save a checkpoint, then raise
    KeyboardInterrupt. Under `torchrun` every process calls this, and each takes `batch_size` images a step.

    Args:
        config: Such as a `RICHTraining`; its class chooses the model, and its `data` names the images.
        out: The run folder.
        resume: Continue the run in `out`. Of its settings, only `steps` may differ. A finished run stays as it is
            until the longer one has finished.
        device: Such as "cpu" or "cuda".
        overwrite: Replace another run, once the new one has finished and has found something.
        tensorboard: Also log the curves and the figures to `out/tensorboard`.

    Returns:
        The trained run, as `probvc.load(out)` would give it.
    """
    return run_training(config, out, resume, usable_device(device), overwrite, tensorboard)


def run_training(
    config: TrainingConfig,
    out: str | os.PathLike[str] | None,
    resume: bool,
    device: torch.device,
    overwrite: bool,
    tensorboard: bool,
    callbacks: Sequence[Callback] = (),
    given: Given | None = None,
) -> AnyRun:
    """What `train` and `fit` both do. Without `out`, the checkpoints are temporary and no figure is drawn."""
    if tensorboard:
        need_tensorboard()
    with ranks.joined(device), forked_rng(device), pyro.validation_enabled(False), ExitStack() as held:
        folder = RunFolder(held.enter_context(TemporaryDirectory()) if out is None else out)
        own = own_code(given.module) if given else {}
        agreed = partial(_agreed, folder, own=own, resume=resume, overwrite=overwrite)
        refuse_if_taught(folder.latest() if resume else config.init, given)
        config = ranks.from_first(partial(agreed, row_of(config).objective.inherit(config)))
        asked, objective, images = prepare(config, given, device, resume)
        config, identity = objective.config, {"count": len(images), "checksum": images.checksum()}

        def claim() -> None:
            held.enter_context(replacing.locked(folder))
            agreed(asked)  # another trainer may have come and gone meanwhile
            if resume:
                resuming.same_images(folder.latest(), config, identity)
                resuming.warn_of_other_ranks(folder.latest())

        ranks.from_first(claim)
        if ranks.index() == 0 and (estimates := objective.describe()):
            log.info(estimates)
        stepper = held.enter_context(closing(Stepper(objective, config, images)))
        held.enter_context(_deferred_interrupts(stepper.interrupted))
        counts = _restore(folder, stepper) if resume else {"step": 0, "skipped": 0}
        progress = Progress(False, ranks.count(), ranks.from_first(partial(workplace.role, folder, resume)))
        work = ranks.from_first(partial(workplace.begin, folder, resume, stepper, counts, identity, own, progress))
        with ExitStack() as watched:
            board = None
            if tensorboard and ranks.index() == 0:
                board = watched.enter_context(closing(Board(work.path, counts["step"])))
            advice = "go on with --resume and more memory, or start afresh with lower sizes and --overwrite"
            with memory.refusing_failures(f"{sizing.describe(config)}; {advice}"):
                _run(work, stepper, counts, _Audience(callbacks, board, figures=out is not None))
        found_something = ranks.from_first(partial(objective.check, images))
        summaries = ranks.from_first(partial(objective.summarise, images))
        if progress.role == "replacement" and ranks.from_first(stepper.interrupted.is_set):
            raise KeyboardInterrupt
        ranks.from_first(partial(workplace.finish, work, folder, progress, summaries, found_something))
        vars(objective.guide).update(summaries)
    objective.eval().zero_grad()
    return trained(objective.guide, config)


def _run(folder: RunFolder, stepper: Stepper, counts: dict[str, int], audience: _Audience) -> None:
    config, failures, board = stepper.config, 0, audience.board

    def draw() -> None:
        if audience.figures:
            ranks.from_first(partial(_draw, folder, stepper))
        if board:
            board.figures(counts["step"], folder.figures)

    steps, name = range(counts["step"], config.steps), model_name(config)
    hidden = ranks.index() > 0
    with tqdm(desc=name, total=config.steps, initial=steps.start, unit="step", mininterval=1, disable=hidden) as bar:
        for step in steps:
            terms = stepper.step(step)
            bar.update()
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
                if board:
                    board.curves(counts["step"], terms)
            if audience.callbacks:
                ranks.from_first(partial(_call, audience.callbacks, counts["step"], terms, stepper))
            if stepper.stopping or last or counts["step"] % config.save_every == 0:
                ranks.from_first(partial(folder.write_checkpoint, stepper.objective, stepper.optimizer, counts))
                if stepper.stopping:
                    raise KeyboardInterrupt
                if not last:
                    draw()
    draw()


def _call(callbacks: Sequence[Callback], step: int, terms: dict[str, float], stepper: Stepper) -> None:
    """They see the run as `load` would give it, and leave it training."""
    run = Run.of(stepper.objective.guide.eval(), stepper.config)
    for callback in callbacks:
        callback(step, dict(terms), run)
    stepper.objective.train()


def _agreed(
    folder: RunFolder, config: TrainingConfig, own: dict[str, str], resume: bool, overwrite: bool
) -> TrainingConfig:
    """Check `config` against the folder. What it leaves open comes from the run that it resumes or starts from."""
    if resume:
        return resuming.same_settings(folder, config, own)
    replacing.claim(folder, overwrite, "Continue it with --resume, choose another --out, or pass --overwrite")
    if config.init is None or config.init == IN_MEMORY:
        return config
    return filled_from(config, RunFolder.find(config.init).read_config())


def _restore(folder: RunFolder, stepper: Stepper) -> dict[str, int]:
    """Go back to the last checkpoint, and return its counts of steps."""
    latest = folder.latest()
    counts = latest.restore(ranks.from_first(latest.read_checkpoint), stepper.objective, stepper.optimizer)
    if stepper.config.steps < counts["step"]:
        raise InputError(f"{latest.path} is already at step {counts['step']}, past --steps {stepper.config.steps}")
    return counts


def _draw(folder: RunFolder, stepper: Stepper) -> None:
    with folder.drawing() as figures:
        row_of(stepper.config).figures(stepper.objective.guide, stepper.images, figures)
        for name, picture in stepper.objective.pictures().items():
            picture.save(figures / f"{name}.png")
        plot_curves(folder.read_metrics()).savefig(figures / "curves.png")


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
