"""Runs that differ in their seeds: where they lie, and one table of their scores."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from probvc.commands.common import in_figures, print_rows

Scores = Mapping[str, Mapping[str, Any]]
"""Each run's scores, by its name."""


def seed_folder(out: Path, seed: int) -> Path:
    return out / f"seed-{seed}"


def seed_folders(out: Path) -> list[Path]:
    """The runs that `--seeds` left in `out`, unless that is a run itself."""
    found = [each.parent for each in out.glob("seed-*/config.json") if re.fullmatch(r"seed-\d+", each.parent.name)]
    return [] if (out / "config.json").exists() else sorted(found, key=lambda folder: int(folder.name[5:]))


def summary(scores: Scores, runs: Sequence[str]) -> dict[str, Any]:
    """The mean and the sample standard deviation of each number that all of these runs have."""
    columns = {key: [scores[run].get(key) for run in runs] for key in scores[runs[0]]}
    numbers: dict[str, Any] = {key: all_ for key, all_ in columns.items() if set(map(type, all_)) <= {int, float}}
    mean = {key: float(np.mean(values)) for key, values in numbers.items()}
    std = {key: float(np.std(values, ddof=1)) if len(runs) > 1 else None for key, values in numbers.items()}
    return {"runs": list(runs), "mean": mean, "std": std}


def print_comparison(scores: Scores, groups: Sequence[Sequence[str]]) -> None:
    """A column for each run, and after each group of several, its mean and deviation."""
    keys = list(dict.fromkeys(key for each in scores.values() for key in each))
    columns = [["", *keys]]
    for runs in groups:
        columns += [[run, *(in_figures(scores[run].get(key, "")) for key in keys)] for run in runs]
        if len(runs) > 1:
            pooled = summary(scores, runs)
            columns += [[name, *(in_figures(pooled[name].get(key, "")) for key in keys)] for name in ("mean", "std")]
    print_rows(list(zip(*columns, strict=True)))
