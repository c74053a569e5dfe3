"""Let probvc and its peers take turns on one core, so that a slow spell of the machine falls on all alike."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import torch

from probvc.training.loop import run_training

# Each gets one thread, and the allocator's settings that probvc gives itself.
_SETTINGS = {"OMP_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**29)}


class Peer(subprocess.Popen):
    """A script of workers/, run by the peers' own `python` on an array of training images [n, height, width, 3]."""

    def __init__(self, worker, python, clone, images, batch_size, *more):
        if not clone.is_dir():
            sys.exit(f"there is no clone at {clone}")
        script = Path(__file__).with_name("workers") / f"{worker}.py"
        self.log = images.with_name(f"{worker}.log")
        with self.log.open("w") as log:
            super().__init__(
                [python.absolute(), script.absolute(), clone.absolute(), images, *map(str, (batch_size, *more))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | _SETTINGS,
            )
        self.train_until(0)  # so that its start-up falls in nobody's turn

    def ask(self, **order):
        print(json.dumps(order), file=self.stdin, flush=True)
        if not (reply := self.stdout.readline()):
            sys.exit(f"{self.log.stem} failed:\n{self.log.read_text()[-3000:]}")
        return json.loads(reply)

    def train_until(self, seconds):
        """Train until its steps have had so many seconds of CPU in all. Returns its steps, images, seconds and GB."""
        return self.ask(train_until=seconds)


class Ours:
    """probvc's default run. Its `seconds` of CPU include all that it estimates before and after its steps."""

    def __init__(self, config):
        self.config, self.steps, self.seconds, self.rate = config, 0, 0.0, 0.0  # the rate is in steps a second

    def train(self, between, every):
        """Call `between(run)` after `every` seconds of training, off the clock. Stop early if it returns true."""
        start, due, first = time.process_time(), every, 0.0

        def after_step(step, _, run):
            nonlocal start, due, first
            self.steps, self.seconds = step, self.seconds + time.process_time() - start
            first = first or self.seconds
            self.rate = (step - 1) / max(self.seconds - first, 1e-9)
            if self.seconds >= due:
                due = self.seconds + every
                if between(run):
                    raise _Enough(run)
            start = time.process_time()

        try:
            run = run_training(self.config, None, False, torch.device("cpu"), False, False, [after_step])
        except _Enough as enough:
            return enough.args[0]
        self.seconds += time.process_time() - start
        return run

    @property
    def gb(self):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


class _Enough(Exception):
    pass


def show(method, **figures):
    rounded = {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in figures.items()}
    print(json.dumps({"method": method} | rounded), flush=True)
