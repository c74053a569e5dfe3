"""The training that is timed. As a script it does one job in a process of its own, or in several under torchrun."""

import itertools
import sys
import time
from dataclasses import replace
from pathlib import Path

import pyro
import torch

import probvc
from probvc.config import MODELS
from probvc.config.registry import row_of
from probvc.evaluation.scores import evaluate
from probvc.machine import tune_process
from probvc.training import ranks
from probvc.training.stepper import Stepper

SHIPPED = {"rich": "rich-shapes2d", "vct": "vct-room"}
DETECTION = ["object_precision", "object_recall", "part_precision", "part_recall"]
GOALS = {"rich": (DETECTION, 0.99, 25, 1000), "vct": (["quick_dci"], 0.8, 500, 3000)}  # scores, bar, every, images


def stepper(config, weights=None):
    torch.manual_seed(config.seed)
    images = probvc.data.load(config.data, "train", config.model.image_size)
    objective = row_of(config).objective.for_images(config, images)
    if weights:  # all that fit, since a step's work depends on how many parts the guide finds
        own, trained = objective.guide.state_dict(), probvc.load(weights).guide.state_dict()
        objective.guide.load_state_dict(
            own | {key: trained[key] for key in own if own[key].shape == trained[key].shape}
        )
    return Stepper(objective, objective.config, images)


def late_steps(config, weights=None, first=None):
    """A function that takes the next step, from where every term of the loss is on. The weights stay as they are."""
    config = replace(config, lr=0.0, steps=10 * config.steps)
    trainer, steps = stepper(config, weights), itertools.count(int(0.8 * config.steps) if first is None else first)
    return lambda: trainer.step(next(steps))


def throughput(name):
    config, count = MODELS[name](), {"rich": 32, "vct": 256}[name]
    step = late_steps(config, SHIPPED[name])
    for _ in range(count // 4):
        step()
    start = time.perf_counter()
    for _ in range(count):
        step()
    return count * config.batch_size * ranks.count() / (time.perf_counter() - start)


def memory(name, source):
    step = late_steps(MODELS[name](data=source), SHIPPED[name])
    peak = 0
    for _ in range(100):
        step()
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        peak = max(peak, int(status["RssAnon"].split()[0]))
    return f"{peak / 1e6:.2f} GB resident, file cache aside"


def quality(name):
    """When the default run, with its schedules as they are, first passes the bar on validation images."""
    config, (names, bar, every, limit) = MODELS[name](), GOALS[name]
    trainer, spent = stepper(config), 0.0
    held_out = probvc.data.load(config.data, "validation", config.model.image_size)

    def worst():
        run = probvc.Run(trainer.objective.model, trainer.objective.guide, config)
        scores = evaluate(run, held_out, limit=limit, likelihood_limit=0, samples=4, quick=True)
        return min(scores[each] for each in names)

    for step in range(config.steps):
        start = time.perf_counter()
        trainer.step(step)
        spent += time.perf_counter() - start
        if (step + 1) % every == 0 and step > config.steps // 8 and ranks.from_first(worst) >= bar:
            return f"{bar} after {step + 1} steps and {spent:.0f} s"
    return f"under {bar} at the end, after {spent:.0f} s"


if __name__ == "__main__":
    threads, job, *args = sys.argv[1:]
    tune_process()
    torch.set_num_threads(int(threads))
    with ranks.joined(torch.device("cpu")), pyro.validation_enabled(False):
        result = {"throughput": throughput, "memory": memory, "quality": quality}[job](*args)
        if ranks.index() == 0:
            print(result)
