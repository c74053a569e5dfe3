"""The training that is timed. As a script it takes some steps in a process of its own, or under torchrun."""

import itertools
import sys
import time
from dataclasses import replace

import pyro
import torch

import probvc
from probvc.config import RICHConfig, RICHTraining, default_config
from probvc.config.registry import row_of
from probvc.machine import tune_process
from probvc.training import ranks
from probvc.training.stepper import Stepper


def workload(name, images=None):
    """A default run's settings, and shipped weights for it, since a step's work depends on how much the guide finds."""
    return {
        "tiled": (RICHTraining(model=RICHConfig(tiles=True), data=images or ""), "rich-nuclei"),
        "tree": (RICHTraining(model=RICHConfig(tiles=False), data=images or "shapes2d"), "rich-shapes2d"),
        "vct": (replace(default_config("vct", "room"), data=images or "room"), None),
    }[name]


def stepper(config, weights=None):
    torch.manual_seed(config.seed)
    config, images = probvc.data.load_to_train(config, None)
    objective = row_of(config).objective.for_images(config, images)
    if weights:  # all that fit
        own, trained = objective.guide.state_dict(), probvc.load(weights).guide.state_dict()
        objective.guide.load_state_dict(
            own | {key: trained[key] for key in own.keys() & trained.keys() if own[key].shape == trained[key].shape}
        )
    return Stepper(objective, objective.config, images)


def late_steps(config, weights=None):
    """A function that takes the next step, from where every term of the loss is on. The weights stay as they are."""
    config = replace(config, lr=0.0, steps=10 * config.steps)
    trainer, steps = stepper(config, weights), itertools.count(int(0.8 * config.steps))
    return lambda: trainer.step(next(steps))


def throughput(name, images=None):
    """Images a second by the clock, of all ranks together."""
    config, weights = workload(name, images)
    step, count = late_steps(config, weights), 60 if name == "vct" else 20
    for _ in range(count // 4):
        step()
    start = time.perf_counter()
    for _ in range(count):
        step()
    return count * config.batch_size * ranks.count() / (time.perf_counter() - start)


if __name__ == "__main__":
    threads, *args = sys.argv[1:]
    tune_process()
    torch.set_num_threads(int(threads))
    with ranks.joined(torch.device("cpu")), pyro.validation_enabled(False):
        rate = throughput(*args)
        if ranks.index() == 0:
            print(rate)
