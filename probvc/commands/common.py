"""What several verbs share."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import tyro
from numpy.typing import NDArray
from PIL.Image import Image

from probvc import data
from probvc.config import TrainingConfig, model_name
from probvc.config.base import Reading, flag
from probvc.data import Source
from probvc.errors import InputError

if TYPE_CHECKING:
    from probvc.runs.run import AnyRun

Split = Literal["train", "validation", "test"]
ReadingFlags = Annotated[Reading, tyro.conf.arg(name="")]
Words = tuple[str, ...]
Parses = Iterator[tuple[dict[str, Any], Callable[[], Image], dict[str, NDArray[Any]], NDArray[Any] | None]]
"""Each image's line of scenes.jsonl, what draws its overlay, the mask of each level, and that of unreported objects."""
UNAMBIGUOUS = Reading()


G = TypeVar("G")


def open_run(run: str, device: str, seed: int = 0) -> AnyRun:
    """Load a run, and seed what follows."""
    with _importing_torch():
        import pyro
        import torch

        from probvc.machine import choose_device, tune_process
        from probvc.runs.run import load

    tune_process()
    pyro.enable_validation(False)
    check_seed(seed)
    loaded = load(run, choose_device(device))
    torch.manual_seed(seed)
    return loaded


@contextmanager
def _importing_torch() -> Iterator[None]:
    """What it makes lasts as long as the process, so the collector need not search it: neither now, nor at exit."""
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def check_seed(seed: int) -> None:
    if not 0 <= seed <= 2**31:
        raise InputError(f"--seed must be between 0 and {2**31}, not {seed}")


def having(ability: G | None, need: str, name: str, config: TrainingConfig) -> G:
    """Refuse the run `name` if it lacks `ability`. `need` is such as "parse needs a rich run"."""
    if ability is None:
        raise InputError(f"{need}, but {name} is a {model_name(config)} run")
    return ability


def guide_of(run: AnyRun, kind: type[G], need: str, name: str) -> G:
    return having(run.guide if isinstance(run.guide, kind) else None, need, name, run.config)


def open_images(source: str, split: Split | None, config: TrainingConfig, reading: Reading, out: Path) -> Source:
    """A source at the run's size, for a verb that will write pictures into the folder `out`."""

    images = data.load_for(config, source, split, reading)
    if images.lies_in(out):
        raise InputError(f"{out} holds the images themselves; choose another --out")
    return images


def at_least(minimum: int, **flags: int | None) -> None:
    for name, value in flags.items():
        if value is not None and value < minimum:
            raise InputError(f"{flag(name)} must be at least {minimum}, not {value}")


def print_table(values: Mapping[str, Any]) -> None:
    print_rows([(name, in_figures(value)) for name, value in values.items()])


def in_figures(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.{1 if abs(value) >= 10 else 4}f}"
    return str(value)


def print_rows(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    for row in rows:
        line = "".join(map(str.ljust, row, [max(20, widths[0]), *widths[1:]])).rstrip()
        line = "".join(each if each.isprintable() else "?" for each in line)  # names are the user's text
        print(line.encode(encoding := sys.stdout.encoding or "utf-8", "replace").decode(encoding))
