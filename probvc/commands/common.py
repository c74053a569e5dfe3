"""What several verbs share."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

from probvc.config.base import Reading
from probvc.errors import InputError

if TYPE_CHECKING:
    import torch

    from probvc.data import Source
    from probvc.training.run import Run

Split = Literal["train", "validation", "test"]
ReadingFlags = Annotated[Reading, tyro.conf.arg(name="")]
UNAMBIGUOUS = Reading()


def open_run(run: str, device: str, seed: int = 0, unless: str = "", **needs: str) -> tuple[Run, torch.device]:
    """Load a run and seed what follows. `rich="parse"` says that `parse` needs a RICH run, or one of model `unless`."""
    import pyro
    import torch

    from probvc.config.presets import MODELS, family, model_name
    from probvc.machine import choose_device, tune_process
    from probvc.training.run import load

    tune_process()
    pyro.enable_validation(False)
    if not 0 <= seed <= 2**31:
        raise InputError(f"--seed must be between 0 and {2**31}, not {seed}")
    chosen = choose_device(device)
    loaded = load(run, chosen)
    config = loaded.config
    for name, use in needs.items():
        if not isinstance(config, MODELS[name]) and not {name, unless} & {family(config), model_name(config)}:
            raise InputError(f"{use} needs a {name} run, but {run} is a {model_name(config)} run")
    torch.manual_seed(seed)
    return loaded, chosen


def open_images(source: str, split: Split | None, run: Run, reading: Reading, out: Path) -> Source:
    """A source at the run's size, for a verb that will write pictures into the folder `out`."""
    from probvc import data

    images = data.load_for(run.config, source, split, reading)
    if images.lies_in(out):
        raise InputError(f"{out} holds the images themselves; choose another --out")
    return images


def held_out(run: Run, source: str | None, split: Split | None, reading: Reading) -> Source:
    """By default the test split of the run's own data or of a built-in set, or all of any other source."""
    from probvc import data

    if split is None and (source is None or data.is_built_in(source)):
        split = "test"
    return data.load_for(run.config, source or run.config.data, split, reading)


def at_least(minimum: int, **flags: int | None) -> None:
    for name, value in flags.items():
        if value is not None and value < minimum:
            raise InputError(f"--{name.replace('_', '-')} must be at least {minimum}, not {value}")


def print_table(values: Mapping[str, Any]) -> None:
    width = max(20, *(len(name) + 2 for name in values))
    for name, value in values.items():
        digits = 1 if isinstance(value, float) and abs(value) >= 10 else 4
        line = f"{name:{width}}{value:.{digits}f}" if isinstance(value, float) else f"{name:{width}}{value}"
        line = "".join(each if each.isprintable() else "?" for each in line)  # names are the user's text
        print(line.encode(encoding := sys.stdout.encoding or "utf-8", "replace").decode(encoding))
