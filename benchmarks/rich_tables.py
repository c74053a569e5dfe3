"""The RICH paper's Tables 1 to 4: detection and NLL against the VAE, and generalisation to other numbers of objects.

    python benchmarks/rich_tables.py shapes2d digits shapes3d

A run that was stopped goes on where it left off, and one that is finished is only scored.
"""

import dataclasses
from pathlib import Path
from typing import Literal

import torch
import tyro

import probvc
from probvc.config import default_config
from probvc.evaluation.scores import evaluate
from probvc.machine import choose_device, tune_process
from probvc.training import train


def main(
    sets: tuple[Literal["shapes2d", "gaps", "digits", "shapes3d"], ...],
    /,
    models: tuple[Literal["rich", "vae"], ...] = ("rich", "vae"),
    experiments: tuple[Literal["all", "generalisation"], ...] = ("all", "generalisation"),
    seeds: tuple[int, ...] = (0,),
    steps: int | None = None,
    vae_steps: int = default_config("vae").steps,
    limit: int | None = None,
    likelihood_limit: int = 1000,
    samples: int = 50,
    out: Path = Path("runs/tables"),
    device: str = "auto",
) -> None:
    """Train on all scenes and test on all; then train on one and three objects, and test on two and on four."""
    splits = {"all": ("", [""]), "generalisation": ("@1,3", ["@2", "@4"])}
    for name in sets:
        for trained_on, tested_on in map(splits.get, experiments):
            for model in models:
                for seed in seeds:
                    config = default_config("vae" if model == "vae" else "rich", name)
                    length = vae_steps if model == "vae" else steps or config.steps
                    config = dataclasses.replace(config, data=name + trained_on, seed=seed, steps=length)
                    folder = out / f"{model}-{config.data}-{seed}"
                    run = train(config, folder, resume=(folder / "config.json").exists(), device=choose_device(device))
                    for counts in tested_on:
                        torch.manual_seed(0)
                        scenes = probvc.data.load(name + counts, "test")
                        scores = evaluate(run, scenes, limit=limit, likelihood_limit=likelihood_limit, samples=samples)
                        row = ", ".join(f"{key} {value:.5g}" for key, value in scores.items())
                        print(f"{model}, seed {seed}, {config.data} -> {name + counts}: {row}", flush=True)


if __name__ == "__main__":
    tune_process()
    tyro.cli(main)
