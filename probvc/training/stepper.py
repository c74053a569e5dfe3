"""One step of SVI with a torch optimiser, in one process or in several."""

import functools
import inspect
import math
import threading
import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from probvc.config.base import TrainingConfig
from probvc.data import Source
from probvc.machine import reseed, trim_heap
from probvc.nn.optimizer import Optimizer
from probvc.training import ranks
from probvc.training.objective import Objective


class Stepper:
    """Updates `objective` on batches of `images`.

    A step's images and random numbers depend on (seed, step, rank) alone, so a resumed run ends exactly where an
    unbroken one would.
    """

    def __init__(self, objective: Objective, config: TrainingConfig, images: Source) -> None:
        trim_heap()  # of what the objective needed to look at the images
        self.objective, self.config, self.images = objective, config, images
        self.device = next(objective.parameters()).device
        groups = objective.parameter_groups()
        self.optimizer, self._clipped = Optimizer([group._asdict() for group in groups]), groups
        self.interrupted, self.stopping = threading.Event(), False
        """Once any rank's `interrupted` is set, the next step turns `stopping` on in all of them."""
        self._loss = objective if ranks.count() == 1 else _shared(objective)

    def step(self, step: int) -> dict[str, float]:
        """Returns the objective's terms, averaged over the ranks, or nothing if the step was skipped as non-finite."""
        if terms := self._differentiate(step):
            self._update(step)
        return terms

    def _differentiate(self, step: int) -> dict[str, float]:
        """Leave the clipped gradients in the weights, and return what `step` does."""
        objective, config, progress = self.objective, self.config, step / self.config.steps
        self._seed(step, ranks.index())
        terms: dict[str, Tensor] = self._loss(objective.batch(self.fetch, step, config.batch_size), progress)
        self.optimizer.zero_grad()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Grad strides do not match")  # of weights with a side of 1; harmless
            terms["loss"].backward()
        norms = [torch.nn.utils.clip_grad_norm_(each.params, each.longest, foreach=True) for each in self._clipped]
        # All that the host, and the other ranks, must know about the step comes over in this one transfer.
        flag = terms["loss"].new_full((), self.interrupted.is_set())
        report = torch.stack([each.detach().to(flag) for each in (*terms.values(), *norms, flag)])
        *figures, stopping = ranks.mean(report).tolist()
        self.stopping = stopping > 0
        return dict(zip(terms, figures, strict=False)) if all(map(math.isfinite, figures)) else {}

    def _update(self, step: int) -> None:
        """The optimiser's step, and then the objective's own changes."""
        objective, config = self.objective, self.config
        for group in self.optimizer.param_groups:
            group["lr"] = config.lr * group["rate"] * objective.schedule(step, config.steps)
        self.optimizer.step()
        if ranks.count() > 1:
            self._seed(step, ranks.count())  # a stream that no rank has used, and all now share
        objective.after_step(step, step / config.steps)

    def close(self) -> None:
        """Let go of the other ranks, before they are left.

        Were DistributedDataParallel the last user of their group, it would hold the interpreter's lock while it waited
        for gloo's threads to end, and one of those may be waiting for that lock.
        """
        if self._loss is not self.objective:
            vars(self._loss).clear()  # an error's traceback may still hold the wrapper itself
            self._loss = self.objective

    def fetch(self, number: int, size: int) -> Tensor:
        """This rank's `number`th batch. Epochs run into each other, so a batch is full even with very few images."""
        count, first = len(self.images), (number * ranks.count() + ranks.index()) * size
        rows = [int(_epoch(self.config.seed, at // count, count)[at % count]) for at in range(first, first + size)]
        return self.images.images(rows, self.device)

    def _seed(self, step: int, stream: int) -> None:
        reseed(self.device, int(np.random.SeedSequence([self.config.seed, step, stream]).generate_state(1)[0]))


def _shared(objective: Objective) -> DistributedDataParallel:
    """The objective, with its gradients averaged over the ranks."""
    # Buffers need no copying, since `after_step` keeps them equal. torch 2.13 renamed that setting.
    known = inspect.signature(DistributedDataParallel).parameters
    buffers: Any = {"forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers": False}
    # Each stage of a run leaves some weights out. These models are small, so one exchange carries them whole.
    return DistributedDataParallel(
        objective, find_unused_parameters=True, bucket_cap_mb=64, gradient_as_bucket_view=True, **buffers
    )


@functools.lru_cache(maxsize=2)
def _epoch(seed: int, epoch: int, count: int) -> NDArray[np.int32]:
    return np.random.default_rng([seed, epoch]).permutation(np.arange(count, dtype=np.int32))
