"""Share a command's work out among the cores.

Parsing is many small operations, which threads hardly speed up, and Pyro's handlers are not thread-safe. So batches go
to forked processes of one thread each, as a `DataLoader` sends them. Only the command line does so: in a script, a
subclass's side effects would be lost with the process.
"""

import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from multiprocessing import current_process
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from probvc import machine

_MOST = 8  # processes; each needs the memory of a batch, and one process must write what all of them find

Job = TypeVar("Job")
Result = TypeVar("Result")


def shared_out(work: Callable[[Job], Result], jobs: Iterable[Job], device: torch.device) -> Iterator[Result]:
    """`map(work, jobs)`. The jobs are made in this process, and they and their results must pickle.

    Each job's random numbers follow from torch's seed and its place, so the number of cores changes no result.
    """
    seed, numbered = torch.initial_seed(), enumerate(jobs)

    def seeded_work(place: int, job: Job) -> Result:
        with machine.seeded(device, hash((seed, place)) % 2**63):
            return work(job)

    first = list(islice(numbered, min(torch.get_num_threads(), _MOST) if _may_fork(device) else 0))
    processes, numbered_jobs = len(first), chain(iter(first), numbered)
    del first  # so that each job's images are freed once it is done
    if processes < 2:
        yield from (seeded_work(*each) for each in numbered_jobs)
    else:
        yield from _forked(seeded_work, numbered_jobs, processes)


def _may_fork(device: torch.device) -> bool:
    """Where there is a GPU, even an unused one, autograd starts threads that a fork would lose."""
    on_cpu = device.type == "cpu" and not torch.accelerator.is_available()
    return machine.is_tuned and on_cpu and sys.platform == "linux" and not current_process().daemon


def _forked(work: Callable[..., Result], arguments: Iterable[Any], processes: int) -> Iterator[Result]:
    on_sigterm = signal.getsignal(signal.SIGTERM)

    def keep_handler(_: int) -> None:
        """Training handles SIGTERM, which a scheduler sends to every process. A `DataLoader`'s would die of it."""
        if callable(on_sigterm):
            signal.signal(signal.SIGTERM, on_sigterm)

    # Bytes go both ways. Tensors would go through /dev/shm, of which a container has little.
    replies = DataLoader(
        _Worker(work),
        batch_size=None,
        sampler=map(pickle.dumps, arguments),
        num_workers=processes,
        multiprocessing_context="fork",
        worker_init_fn=keep_handler,
        generator=torch.Generator(),
    )
    for result, error in map(pickle.loads, replies):
        if error is not None:
            raise error
        yield result


class _Worker(Dataset[bytes]):
    """Answers with a result or an error. A `DataLoader` itself would put a traceback into the error's message."""

    def __init__(self, work: Callable[..., Any]) -> None:
        self.work = work

    def __getitem__(self, arguments: bytes) -> bytes:
        try:
            return pickle.dumps((self.work(*pickle.loads(arguments)), None))
        except Exception as error:
            error.add_note(traceback.format_exc())
            return pickle.dumps((None, error))
