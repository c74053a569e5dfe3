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

ABLATIONS: dict[str, dict[str, Any]] = {
    "compact": {},
    "vq": {"model": {"tokenizer": "vq"}},
    "joint": {"model": {"tokenizer": "joint"}},
    "patch": {"model": {"tokenizer": "patch"}},
    "no-disentangling": {"disentangling_weight": 0.0},
    "self-attention": {"model": {"concept_attention": True}},
    "no-stop-gradient": {"stop_gradient": False},
}
# A step of these costs more, so they get fewer, to take about as long as the default.
STEP_SHARES = {"vq": 0.6, "joint": 0.35}


def table1(
    data: tuple[str, ...] = ("room",),
    seeds: tuple[int, ...] = (0, 1, 2),
    preset: Literal["unmixed", "compact", "paper"] = "unmixed",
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
    rows: tuple[str, ...] = tuple(ABLATIONS),
    data: str = "room",
    seeds: tuple[int, ...] = (0,),
    out: Path = Path("runs/table2"),
    device: str = "auto",
) -> None:
    """Compare the image tokenizers and the paper's main ablations, from the preset compact, without swap accuracy."""
    base = dataclasses.replace(PRESETS["vct"]["compact"], data=probvc.data.absolute(data))
    if unknown := set(rows) - set(ABLATIONS):
        raise SystemExit(f"there is no row {unknown.pop()!r}; choose from {', '.join(ABLATIONS)}")
    for row in rows:
        steps = round(base.steps * STEP_SHARES.get(row, 1))
        configs = (from_dict(base, {**ABLATIONS[row], "seed": seed, "steps": steps}) for seed in seeds)
        _summarise(row, [_scores(config, out / f"{row}-seed{config.seed}", True, device) for config in configs])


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
