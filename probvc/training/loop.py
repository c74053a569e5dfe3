"""The one training loop: SVI with a torch optimiser, logging, figures and checkpoints."""

import dataclasses
import functools
import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyro
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from probvc import data
from probvc.config import TrainingConfig, differences, model_name
from probvc.errors import InputError
from probvc.nn.optimizer import Optimizer
from probvc.plots.curves import plot_curves
from probvc.training.objective import Objective
from probvc.training.run import OBJECTIVES, Run, RunFolder, load

_PATIENCE = 20  # non-finite steps in a row before a run stops

log = logging.getLogger(__name__)


def train(
    config: TrainingConfig,
    out: str | os.PathLike[str],
    *,
    resume: bool = False,
    device: str | torch.device = "cpu",
) -> Run:
    """Train the model that `config` describes into the run folder `out`, and return it as `probvc.load` would.

    A step's images and random numbers depend on (seed, step) alone, so a resumed run ends exactly where an
    unbroken one would. Ctrl-C and SIGTERM save a checkpoint, then raise KeyboardInterrupt.
    """
    folder = RunFolder(out)
    _check_folder(folder, config, resume)
    images = data.load(config.data, "train", config.model.image_size, **config.reading())
    identity = {"count": len(images), "checksum": images.checksum()}
    if resume and (stored := folder.read_images()) not in (None, identity):
        change = "the pixels have changed" if stored["count"] == len(images) else f"it now has {len(images)}"
        raise InputError(
            f"cannot resume {out} with other data: {config.data} had {stored['count']} training images, and {change}. "
            f"To go on with these, start a new run with --init {out}"
        )
    examples = images.images(range(min(8, len(images)))).to(device)

    def fetch(number: int, size: int) -> Tensor:
        return images.images(_batch(config.seed, len(images), number, size)).to(device)

    with torch.random.fork_rng(devices=[]), pyro.validation_enabled(False):
        torch.manual_seed(config.seed)
        objective = OBJECTIVES[model_name(config)](config).to(device)
        objective.check(examples)
        if config.init is not None and not resume:
            _start_from(RunFolder.find(config.init), objective, config)
        optimizer = Optimizer([group._asdict() for group in objective.parameter_groups()])

        with folder.locked(), _deferred_interrupts() as interrupted:
            _check_folder(folder, config, resume)  # another trainer may have come and gone meanwhile
            if resume:
                counts = folder.read_checkpoint(objective, optimizer)
                if config.steps < counts["step"]:
                    raise InputError(f"{out} is already at step {counts['step']}, past --steps {config.steps}")
            else:
                counts = {"step": 0, "skipped": 0}
                folder.truncate_metrics(0)
                folder.write_checkpoint(objective, optimizer, counts)
            folder.write_config(config, identity)

            failures = 0
            steps = range(counts["step"], config.steps)
            with tqdm(steps, model_name(config), config.steps, initial=steps.start, unit="step", mininterval=1) as bar:
                for step in bar:
                    torch.manual_seed(int(np.random.SeedSequence([config.seed, step]).generate_state(1)[0]))
                    x = objective.batch(fetch, step, config.batch_size)
                    terms = _step(objective, optimizer, config, x, step)
                    failures = 0 if terms else failures + 1
                    if failures == _PATIENCE:
                        raise InputError(
                            f"the gradient was not finite for {_PATIENCE} steps in a row, up to step {step + 1}. "
                            f"The last checkpoint in {out} is sound; try a new run with a lower --lr"
                        )
                    counts = {"step": step + 1, "skipped": counts["skipped"] + (not terms)}
                    last = counts["step"] == config.steps
                    if terms and (last or step == 0 or counts["step"] % config.log_every == 0):
                        line = {name: round(term.item(), 4) for name, term in terms.items()}
                        folder.log({**counts, **line})
                        bar.set_postfix(loss=f"{line['loss']:.5g}", refresh=False)
                    if interrupted.is_set():
                        folder.write_checkpoint(objective, optimizer, counts)
                        raise KeyboardInterrupt
                    if last or counts["step"] % config.save_every == 0:
                        folder.write_checkpoint(objective, optimizer, counts)
                        if not last:
                            _draw(objective, images, examples, folder)
            _draw(objective, images, examples, folder)
    return load(folder.path, device)


def _draw(objective: Objective, images: data.Source, examples: Tensor, folder: RunFolder) -> None:
    objective.draw(examples, folder.figures)
    plot_curves(folder.read_metrics()).savefig(folder.figures / "curves.png")
    try:
        objective.draw_labelled(images, folder.figures)
    except InputError as error:  # training needs no labels, so a mistake in them does not stop it
        log.warning("no figure of the labels: %s", error)


def _step(
    objective: Objective, optimizer: torch.optim.Optimizer, config: TrainingConfig, x: Tensor, step: int
) -> dict[str, Tensor]:
    """One update. Returns the objective's terms, or nothing if the step was skipped as non-finite."""
    progress = step / config.steps
    terms: dict[str, Tensor] = objective(x, progress)
    optimizer.zero_grad()
    terms["loss"].backward()
    norms = [torch.nn.utils.clip_grad_norm_(group["params"], 1.0).to(x.device) for group in optimizer.param_groups]
    if not torch.stack([terms["loss"].detach(), *norms]).isfinite().all():
        return {}
    for group in optimizer.param_groups:
        group["lr"] = config.lr * group["rate"] * objective.schedule(step, config.steps)
    optimizer.step()
    objective.after_step(step, progress)
    return terms


def _batch(seed: int, count: int, number: int, size: int) -> list[int]:
    """The images of one batch. Epochs run into each other, so a batch is full even with very few images."""
    positions = range(number * size, (number + 1) * size)
    return [int(_epoch(seed, position // count, count)[position % count]) for position in positions]


@functools.lru_cache(maxsize=2)
def _epoch(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)


def _start_from(source: RunFolder, objective: Objective, config: TrainingConfig) -> None:
    try:
        source.read_weights(objective.guide)
    except InputError as error:
        stored = source.read_config()
        if type(stored) is type(config) and (changes := differences(stored.model, config.model, "--model.")):
            raise InputError(f"the weights of {config.init} do not fit this model: {'; '.join(changes)}") from error
        raise


def _check_folder(folder: RunFolder, config: TrainingConfig, resume: bool) -> None:
    if not resume:
        if folder.holds_a_run():
            raise InputError(f"{folder.path} already holds a run. Continue it with --resume, or choose another --out")
        return
    if not folder.holds_a_run():
        raise InputError(f"there is no run to resume in {folder.path}")
    stored = dataclasses.replace(folder.read_config(), steps=config.steps)  # a run may be made longer
    if changes := differences(stored, config):
        raise InputError(
            f"cannot resume {folder.path} with other settings: {'; '.join(changes)}. "
            f"To go on with these, start a new run with --init {folder.path}"
        )


@contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event, so that a run stops between steps rather than inside one."""
    interrupted = threading.Event()
    names = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {name: signal.signal(name, lambda *_: interrupted.set()) for name in names}
    try:
        yield interrupted
    finally:
        for name, handler in before.items():
            signal.signal(name, handler)
