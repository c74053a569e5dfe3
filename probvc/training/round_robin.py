"""Several processes of one machine take a run's steps in turn (Langford, Smola and Zinkevich, 2009).

A step's cost is mostly the number of its operations, so sharing out its images gains little. Here each of n processes
takes every nth step whole: it finds a gradient while the others do, waits for its turn, and updates the latest weights.
That gradient is always n - 1 updates old, whatever the timing, so a run can be repeated exactly. To make up for its
age, it is taken where the weights would be if the process's last update were made n - 1 times more.
"""

import mmap
import multiprocessing
import sys
from collections.abc import Iterator
from multiprocessing.connection import wait
from typing import Any

import torch
from torch import Tensor

from probvc.data import Source
from probvc.data.synthetic.shapes3d import Shapes3D
from probvc.errors import InputError
from probvc.training import ranks
from probvc.training.objective import Objective
from probvc.training.stepper import Stepper

_USUAL_PROCESSES, _MOST_PROCESSES = 2, 4  # more than two cost some quality
_FEWEST_STEPS = 100  # a shorter run has no time to save
_LAP = 48  # steps, after which no gradient is under way; only there can a run stop, and resume exactly


def count_processes(asked: int | None, objective: Objective, images: Source, device: torch.device) -> int:
    """As many as were `asked` for, or else two, where that works and torch has as many threads."""
    obstacles = {
        "it needs Linux": sys.platform != "linux",
        "torch cannot fork where it sees a GPU": device.type != "cpu" or torch.cuda.is_available(),
        "a daemonic process may start no other": multiprocessing.current_process().daemon,
        "torchrun has already started several": ranks.count() > 1,
        "it is only for a tiled RICH, and for the matching guide": not objective.tolerates_delay,
        "MuJoCo's renderer cannot be forked": isinstance(images, Shapes3D),
    }
    obstacle = next((reason for reason, holds in obstacles.items() if holds), None)
    if asked is None:
        alone = obstacle or objective.config.steps < _FEWEST_STEPS
        return 1 if alone else min(torch.get_num_threads(), _USUAL_PROCESSES)
    if not 1 <= asked <= _MOST_PROCESSES:
        raise InputError(f"--processes must be from 1 to {_MOST_PROCESSES}, not {asked}")
    if asked > 1 and obstacle:
        raise InputError(f"cannot train with --processes {asked}: {obstacle}")
    return asked


class RoundRobin:
    """Forks `count - 1` copies of this process. With it they form a ring, round which the turn is passed."""

    def __init__(self, stepper: Stepper, count: int) -> None:
        self.stepper, self.count, self.index, self._threads = stepper, count, 0, torch.get_num_threads()
        stepper.optimizer.allocate()
        for state in stepper.optimizer.state.values():
            state.update({name: _shared(moment) for name, moment in state.items()})
        self._latest = [_shared(each) for each in self._own()]
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
        context = multiprocessing.get_context("fork")
        self._inboxes, self._addresses = zip(*(context.Pipe(duplex=False) for _ in range(count)), strict=True)
        self._workers = [context.Process(target=self._serve, args=(index,), daemon=True) for index in range(1, count)]
        for worker in self._workers:
            worker.start()
        self._watched = [worker.sentinel for worker in self._workers]

    def steps(self, steps: range) -> Iterator[dict[str, float]]:
        """As `Stepper.steps`. The weights are those of the latest step only where a checkpoint may be due."""
        start = steps.start
        while start < steps.stop:
            ends = (start - start % every + every for every in (_LAP, self.stepper.config.save_every))
            lap = range(start, start := min(*ends, steps.stop))
            self._store()
            self._send(1, lap)
            self._receive()  # it has been round, so all have the same weights
            terms = self._take_turns(lap)
            *earlier, last = terms if len(terms) == len(lap) else self._receive()
            self._load()
            self.stepper.stopping = False
            yield from earlier
            self.stepper.stopping = self.stepper.interrupted.is_set()
            yield last

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
            worker.join()
        torch.set_num_threads(self._threads)

    def _serve(self, index: int) -> None:
        parent: Any = multiprocessing.parent_process()
        self.index, self._watched = index, [parent.sentinel]
        try:
            while True:
                lap = self._receive()
                self._load()
                self._send(index + 1, lap)
                if len(terms := self._take_turns(lap)) == len(lap):
                    self._send(0, terms)
        except Exception as error:
            self._send(0, error)

    def _take_turns(self, lap: range) -> list[dict[str, float]]:
        """The terms of the lap's steps, up to this process's last. They are what is passed on with the turn."""
        so_far: list[dict[str, float]] = []
        for step in lap[self.index :: self.count]:
            terms = self.stepper.differentiate(step)
            if step > lap.start:
                so_far = self._receive()
                self._load()
            if terms:
                self._update(step)
            so_far.append(terms)
            if step < lap[-1]:
                self._send(self.index + 1, so_far)
        return so_far

    def _update(self, step: int) -> None:
        """Move the latest weights, and leave this process's own where those are likely to be at its next turn."""
        weights = [each.detach() for each in self.stepper.objective.parameters()]
        self.stepper.update(step)
        moves = torch._foreach_sub(weights, self._latest[: len(weights)])
        self.stepper.finish(step)  # its changes, such as a reseeded template, will not go on
        self._store()
        torch._foreach_add_(weights, moves, alpha=self.count - 1)

    def _send(self, index: int, message: Any) -> None:
        self._addresses[index % self.count].send(message)

    def _receive(self) -> Any:
        inbox = self._inboxes[self.index]
        wait([inbox, *self._watched])
        if not inbox.poll():
            raise InputError(
                "one of the training processes was killed, perhaps for want of memory. "
                "Go on from the last checkpoint with --resume --processes 1"
            )
        if isinstance(message := inbox.recv(), Exception):
            raise message
        return message

    def _own(self) -> list[Tensor]:
        return [each.detach() for each in (*self.stepper.objective.parameters(), *self.stepper.objective.buffers())]

    def _load(self) -> None:
        torch._foreach_copy_(self._own(), self._latest)

    def _store(self) -> None:
        torch._foreach_copy_(self._latest, self._own())


def _shared(tensor: Tensor) -> Tensor:
    """A copy that forked processes share. `share_memory_` would need an open file for each, and room in /dev/shm."""
    pages = torch.frombuffer(mmap.mmap(-1, tensor.nbytes + tensor.itemsize), dtype=tensor.dtype)  # never empty
    return pages[:-1].view(tensor.shape).copy_(tensor)
