"""What Pyro's own loop makes of a fresh RICH on `shapes2d`: no schedule, no statistics of the data, a constant rate."""

import itertools
import time

import pyro
import torch
import tyro
from pyro.infer import SVI, TraceMeanField_ELBO
from pyro.optim import ClippedAdam
from torch.utils.data import DataLoader

import probvc
from probvc.evaluation.rich.square import DetectionTally
from probvc.guides import RICHGuide
from probvc.inference.batching import batches
from probvc.models import RICHModel


def main(seed: int = 0, steps: int = 1000, every: int = 500, limit: int = 1600) -> None:
    """Print the F1 of posterior samples on the first `limit` test scenes, after `every` steps."""
    pyro.set_rng_seed(seed)
    guide = RICHGuide(model := RICHModel())
    svi = SVI(model, guide, ClippedAdam({"lr": 1e-3}), TraceMeanField_ELBO())
    scenes, test, spent = (
        iter(DataLoader(probvc.data.load("shapes2d", "train"), 8)),
        probvc.data.load("shapes2d", "test"),
        0.0,
    )
    for done in range(every, steps + 1, every):
        began = time.process_time()
        for x in itertools.islice(scenes, every):
            svi.step(x)
        spent += time.process_time() - began
        tally = DetectionTally()
        with torch.random.fork_rng():
            for batch in batches(limit, "detection"):
                tally.add(guide, test, batch, samples=2)
        objects, parts = (tally.levels[name].f1 for name in ("object", "part"))
        print(f"seed {seed}, {done} steps, {spent:.0f} s: objects {objects:.4f}, parts {parts:.4f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
