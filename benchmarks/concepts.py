"""The VCT paper's two tables. A run that was stopped goes on where it left off.

python benchmarks/concepts.py table1 --data 3dshapes.h5 real3d_complicated_shapes_ordered.npz cars/ --seeds 0 1 2
python benchmarks/concepts.py table2
"""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro

import probvc
from probvc.config import PRESETS
from probvc.config.stored import from_dict
from probvc.machine import choose_device, tune_process
from probvc.training import train

TABLE_2: dict[str, dict[str, Any]] = {
    "wide": {},
    "no-disentangling": {"disentangling_weight": 0.0},
    "self-attention": {"model": {"concept_attention": True}},
    "no-stop-gradient": {"stop_gradient": False},
}
ADDITIONS: dict[str, dict[str, Any]] = {
    "compact": {},
    "no-disentangling": {"disentangling_weight": 0.0},
    "no-rate": {"rate_weight": 0.0},
    "no-spread": {"spread_weight": 0.0},
    "no-dependence": {"dependence_weight": 0.0},
    "no-noise": {"model": {"noise": 0.0}},
}


def table1(
    data: tuple[str, ...] = ("room",),
    seeds: tuple[int, ...] = (0, 1, 2),
    preset: Literal["compact", "wide", "paper"] = "compact",
    steps: int | None = None,
    quick: bool = False,
    out: Path = Path("runs/table1"),
    device: str = "auto",
) -> None:
    """Train on each source with each seed, and print the mean and deviation of the scores."""
    base = PRESETS["vct"][preset]
    for source in data:
        configs = (
            dataclasses.replace(base, data=probvc.data.absolute(source), seed=seed, steps=steps or base.steps)
            for seed in seeds
        )
        folder = out / os.path.basename(probvc.data.absolute(source))
        _summarise(source, [_scores(config, folder / f"seed{config.seed}", quick, device) for config in configs])


def table2(
    preset: Literal["wide", "compact"] = "wide",
    data: str = "room",
    seeds: tuple[int, ...] = (0, 1, 2),
    out: Path = Path("runs/table2"),
    device: str = "auto",
) -> None:
    """The paper's ablations of the preset wide, or those of what the preset compact adds; without swap accuracy."""
    base = dataclasses.replace(PRESETS["vct"][preset], data=probvc.data.absolute(data))
    for row, changes in (TABLE_2 if preset == "wide" else ADDITIONS).items():
        configs = (from_dict(base, {**changes, "seed": seed}) for seed in seeds)
        folder = out / preset / os.path.basename(base.data)
        _summarise(row, [_scores(config, folder / f"{row}-seed{config.seed}", True, device) for config in configs])


def _scores(config: Any, folder: Path, quick: bool, device: str) -> dict[str, float]:
    run = train(config, folder, resume=(folder / "config.json").exists(), device=choose_device(device))
    scores = probvc.evaluate(run, quick=quick)
    print(json.dumps({"run": str(folder), **scores}), flush=True)
    return scores


def _summarise(label: str, runs: list[dict[str, float]]) -> None:
    columns = {name: [scores[name] for scores in runs] for name in runs[0] if name not in ("images", "protocol")}
    print(
        f"{label}: " + ", ".join(f"{name} {np.mean(each):.3f} ± {np.std(each):.3f}" for name, each in columns.items())
    )


if __name__ == "__main__":
    tune_process()
    tyro.extras.subcommand_cli_from_dict({"table1": table1, "table2": table2})
