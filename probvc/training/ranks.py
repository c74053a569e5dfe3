"""Training in several processes, as `torchrun` starts them. In a lone process each function here does nothing."""

import gc
import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

from probvc.errors import InputError

Result = TypeVar("Result")


class EchoedError(InputError):
    """An error that rank 0 met, and will report, as the other ranks see it."""


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Join the other processes that `torchrun` started, unless the caller has already."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or count() > 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # Its functions take the default group as a default argument. Imported later, it would keep that group alive.
    importlib.import_module("torch.distributed.nn")
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
        distributed.barrier()
    finally:
        # Gloo's threads end only with the group's last user. One that outlives the interpreter aborts the process.
        gc.collect()
        distributed.destroy_process_group()


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def index() -> int:
    """This process's rank. Rank 0 alone reads and writes the run folder."""
    return distributed.get_rank() if count() > 1 else 0


def gather(rows: Tensor) -> Tensor:
    """Every rank's `rows`, which must have one shape, end to end."""
    if count() == 1:
        return rows
    gathered = rows.new_empty(count(), *rows.shape)
    distributed.all_gather(list(gathered), rows.detach().contiguous())
    return gathered.flatten(0, 1)


def mean(value: Tensor) -> Tensor:
    return gather(value[None]).mean(0)


def from_first(action: Callable[[], Result]) -> Result:
    """Do `action` on rank 0, and give every rank its result, or its error, so that none waits for ever."""
    if count() == 1:
        return action()
    outcome: list[Any] = [None, None]
    if index() == 0:
        try:
            outcome[0] = action()
        except (InputError, OSError) as error:
            distributed.broadcast_object_list([None, str(error)])
            raise
    distributed.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise EchoedError(outcome[1])
    return outcome[0]
