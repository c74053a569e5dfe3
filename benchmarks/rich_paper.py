"""Reproduce the RICH paper: its Tables 1 to 4 and Figures 2 to 11, on the three rebuilt sets.

    python benchmarks/rich_paper.py                          # all of it, which takes an hour or two
    python benchmarks/rich_paper.py --experiments shipped    # what needs no training

The experiments:

    shipped            RICH's and the VAE's rows of Tables 1 to 4, and Fig. 2, 3, 4, 8 and 9
    generalisation     trains both on one and three objects, for the tables' other rows and Fig. 5, 6 and 10
    data-efficiency    trains classifiers on the shipped RICH and SPAIR, for Fig. 7 and 11

Figures and `tables.csv` go into `--out`. A run that was stopped goes on where it left off, and one that is finished is
only scored.
"""

import csv
import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

import data_efficiency
import torch
import tyro

import probvc
from probvc.config import default_config
from probvc.inference import generate, generate_objects
from probvc.machine import choose_device, tune_process
from probvc.plots import image_grid, object_grid, parse_grid, template_grid
from probvc.training import train

Name = Literal["shapes2d", "gaps", "digits", "shapes3d"]
Experiment = Literal["shipped", "generalisation", "data-efficiency"]
VAE_STEPS = 12_000  # as for the shipped ones


def draw(run: probvc.Run, scenes: str, out: Path, with_samples: bool) -> None:
    x = probvc.data.load(scenes, "test").images(range(8))
    figures = {"parses": parse_grid(run, x), "objects": object_grid(run, x)}
    if with_samples:
        samples = image_grid([generate_objects(run, 8).image, generate(run, 8)])
        figures |= {"templates": template_grid(run), "samples": samples}
    for kind, figure in figures.items():
        figure.save(out / f"{scenes}-{kind}.png")


def main(
    sets: tuple[Name, ...] = ("shapes2d", "digits", "shapes3d"),
    experiments: tuple[Experiment, ...] = get_args(Experiment),
    seeds: tuple[int, ...] = (0,),
    steps: int | None = None,
    limit: int | None = None,
    likelihood_limit: int = 1000,
    samples: int = 50,
    out: Path = Path("runs/paper"),
    device: str = "auto",
) -> None:
    """`steps` replaces every run's own number. A model is trained for any seed or set that has no shipped weights."""

    def trained(model: str, name: str, counts: str, seed: int) -> probvc.Run:
        if (counts, seed) == ("", 0) and name != "gaps":
            return probvc.load(f"{model}-{name}", choose_device(device))
        config = default_config(model, name)
        usual = VAE_STEPS if model == "vae" else config.steps
        config = dataclasses.replace(config, data=name + counts, seed=seed, steps=steps or usual)
        folder = out / f"{model}-{config.data}-{seed}"
        return train(config, folder, resume=(folder / "config.json").exists(), device=choose_device(device))

    def rows(name: str, model: str, trained_on: str, tested_on: list[str], seed: int) -> Iterator[list]:
        run = trained(model, name, trained_on, seed)
        for scenes in (name + counts for counts in tested_on):
            torch.manual_seed(0)
            if model == "rich" and seed == seeds[0]:
                draw(run, scenes, out, with_samples=not trained_on)
            source = probvc.data.load(scenes, "test")
            scores = probvc.evaluate(run, source, limit=limit, likelihood_limit=likelihood_limit, samples=samples)
            print(
                f"{model}, seed {seed}, {name + trained_on} -> {scenes}:", *(f"{k} {v:.5g}" for k, v in scores.items())
            )
            yield from ([model, seed, name + trained_on, scenes, *each] for each in scores.items())

    runs = {
        "shipped": [(model, "", [""]) for model in ("rich", "vae")],
        "generalisation": [(model, "@1,3", ["@2", "@4"]) for model in ("rich", "vae")],
    }
    out.mkdir(parents=True, exist_ok=True)
    with (out / "tables.csv").open("w", newline="", buffering=1) as file:
        table = csv.writer(file)
        table.writerow(["model", "seed", "trained_on", "tested_on", "score", "value"])
        for name, experiment, seed in itertools.product(sets, experiments, seeds):
            for each in runs.get(experiment, ()):
                table.writerows(rows(name, *each, seed))
    for name in sets:
        if "data-efficiency" in experiments and name in data_efficiency.TASKS:
            data_efficiency.main(name, out=out)


if __name__ == "__main__":
    tune_process()
    tyro.cli(main)
