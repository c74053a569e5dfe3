"""The one training loop: steps, logging, figures and checkpoints."""

import copy
import dataclasses
import logging
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pyro
import torch
from tqdm import tqdm

from probvc import data, memory
from probvc.config.base import IN_MEMORY, TrainingConfig
from probvc.config.registry import model_name, row_of
from probvc.config.stored import differences, settle
from probvc.data import Source
from probvc.errors import InputError
from probvc.machine import forked_rng, reseed, usable_device
from probvc.plots.charts import plot_curves
from probvc.runs.folder import RunFolder
from probvc.runs.own import in_words, own_code
from probvc.runs.run import AnyRun, Run, trained
from probvc.training import ranks, sizing
from probvc.training.objective import Objective
from probvc.training.round_robin import RoundRobin, count_processes
from probvc.training.stepper import Stepper
from probvc.training.watching import Board, Callback, need_tensorboard

_PATIENCE = 20  # non-finite steps in a row before a run stops

log = logging.getLogger(__name__)


class Given(NamedTuple):
    """What `fit` is handed, and `train` makes from a config."""

    module: torch.nn.Module
    """A `Guide` or a `Pair`."""
    images: Source
    start: TrainingConfig | None
    """The settings of the run whose weights it begins with."""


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
    processes: int | None = 1,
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
        tensorboard: Also log the curves and the figures to `out/tensorboard`.
        processes: So many processes, up to 4, take the steps in turn: for a tiled RICH or the matching guide, on a
            CPU under Linux. None is two, where that works and there are two cores. The result depends on their
            number, as it does on the seed.

    Returns:
        The trained run, as `probvc.load(out)` would give it.
    """
    return run_training(config, out, resume, usable_device(device), overwrite, tensorboard, processes=processes)


def run_training(
    config: TrainingConfig,
    out: str | os.PathLike[str] | None,
    resume: bool,
    device: torch.device,
    overwrite: bool,
    tensorboard: bool,
    callbacks: Sequence[Callback] = (),
    given: Given | None = None,
    processes: int | None = 1,
) -> AnyRun:
    """What `train` and `fit` both do. Without `out`, the checkpoints are temporary and no figure is drawn."""
    if tensorboard:
        need_tensorboard()
    with ranks.joined(device), forked_rng(device), pyro.validation_enabled(False), ExitStack() as held:
        folder = RunFolder(held.enter_context(TemporaryDirectory()) if out is None else out)
        own = own_code(given.module) if given else {}
        _refuse_if_taught(folder if resume else config.init, given)
        config = ranks.from_first(
            partial(_agreed, folder, row_of(config).objective.inherit(config), own, resume, overwrite)
        )
        config, objective, images = _prepare(config, given, device, resume)
        identity = {"count": len(images), "checksum": images.checksum()}
        asked, config, processes = config, objective.config, count_processes(processes, objective, images, device)

        def claim() -> None:
            if resume:
                _check_images(folder, config, identity)
            held.enter_context(folder.locked())
            _agreed(folder, asked, own, resume, overwrite)  # another trainer may have come and gone meanwhile

        ranks.from_first(claim)
        if ranks.index() == 0 and (estimates := objective.describe()):
            log.info(estimates)
        stepper = held.enter_context(closing(Stepper(objective, config, images)))
        held.enter_context(_deferred_interrupts(stepper.interrupted))
        if resume:
            counts = _restore(folder, stepper)
            ranks.from_first(partial(folder.write_config, config, identity, own))
        else:
            counts = ranks.from_first(partial(_begin, folder, stepper, identity, own, overwrite))
        board = None
        if tensorboard and ranks.index() == 0:
            board = held.enter_context(closing(Board(folder.path, counts["step"])))
        with memory.refusing_failures(f"{sizing.describe(config)}; lower them, and add --overwrite to start afresh"):
            _run(folder, stepper, processes, counts, _Audience(callbacks, board, figures=out is not None))
        ranks.from_first(partial(objective.check, images))
        if findings := ranks.from_first(partial(objective.find, images)):
            ranks.from_first(partial(folder.write_findings, findings))
            vars(objective.guide).update(findings)
    objective.eval().zero_grad()
    return trained(objective.guide, config)


def _prepare(
    config: TrainingConfig, given: Given | None, device: torch.device, resume: bool
) -> tuple[TrainingConfig, Objective, Source]:
    """The settings before anything is estimated, an objective with its first weights, and the images."""
    if given:
        module, images, start = given
    else:
        module, start = None, None if resume or config.init is None else RunFolder.find(config.init).read_config()
        config, images = data.load_to_train(config, start)
        config = choose(config, images) if (choose := row_of(config).choose) else config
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


def _run(folder: RunFolder, stepper: Stepper, processes: int, counts: dict[str, int], audience: _Audience) -> None:
    config, failures, board = stepper.config, 0, audience.board

    def draw() -> None:
        if audience.figures:
            ranks.from_first(partial(_draw, folder, stepper))
        if board:
            board.figures(counts["step"], folder.figures)

    steps, name = range(counts["step"], config.steps), model_name(config)
    if processes > 1:
        log.info(f"{processes} processes take the steps in turn")
    with (
        closing(RoundRobin(stepper, processes)) if processes > 1 else nullcontext(stepper) as taker,
        tqdm(
            None, name, config.steps, initial=steps.start, unit="step", mininterval=1, disable=ranks.index() > 0
        ) as bar,
    ):
        for step, terms in zip(steps, taker.steps(steps), strict=True):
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


def _begin(
    folder: RunFolder, stepper: Stepper, identity: dict[str, int], own: dict[str, str], overwrite: bool
) -> dict[str, int]:
    counts = {"step": 0, "skipped": 0}
    with folder.beginning(overwrite) as first:
        first.write_checkpoint(stepper.objective, stepper.optimizer, counts)
        first.write_config(stepper.config, identity, own)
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


def _refuse_if_taught(start: RunFolder | str | None, given: Given | None) -> None:
    """Labels must not reach a run that would not say so."""
    if isinstance(start, str):
        start = None if start == IN_MEMORY else RunFolder.find(start)
    if (start and start.used_labels()) or (given and getattr(given.module, "lesson", None)):
        raise InputError("this run was taught with labels, which training would undo; use the run that it came from")


def _agreed(
    folder: RunFolder, config: TrainingConfig, own: dict[str, str], resume: bool, overwrite: bool
) -> TrainingConfig:
    """Check `config` against the folder. What it leaves open comes from the run that it resumes or starts from."""
    if not resume:
        if folder.holds_a_run() and not overwrite:
            raise InputError(
                f"{folder.path} already holds a run. Continue it with --resume, choose another --out, "
                "or pass --overwrite"
            )
        if config.init is None or config.init == IN_MEMORY:
            return config
        return settle(config, RunFolder.find(config.init).read_config())
    if not folder.holds_a_run():
        raise InputError(f"there is no run to resume in {folder.path}")
    stored = dataclasses.replace(folder.read_config(), steps=config.steps)  # a run may be made longer
    if (trained_with := folder.read_own()) != own:
        raise InputError(
            f"cannot resume {folder.path} with {in_words(own)}: it was trained with {in_words(trained_with)}. "
            "Pass those to probvc.fit, with resume=True"
        )
    config = dataclasses.replace(config, conventions=stored.conventions)  # and goes on reading its data as it did
    config = settle(config, stored)
    before, now = (dataclasses.replace(each, model=each.model.absolute()) for each in (stored, config))
    if changes := differences(before, now):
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
