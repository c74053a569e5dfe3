"""Refuse a size that cannot fit in memory, before the system kills the process for trying."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import torch

from probvc.errors import InputError
from probvc.exhaustion import address_limit, is_out_of_memory

_CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
CPU = torch.device("cpu")


def capacity(device: torch.device = CPU) -> int:
    """All the bytes that the device has, whether free or not, within a container's limit and that of `ulimit -v`."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = (path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists())
    total = psutil.virtual_memory().total
    return min([total, address_limit() or total, *(int(limit) for limit in limits if limit.isdigit())])


def require(size: float, what: str, device: torch.device = CPU) -> None:
    """Refuse `what` if it needs more than the device has. `size`, in bytes, should err on the low side."""
    if size > (most := capacity(device)):
        raise InputError(
            f"not enough memory for {what}: it needs at least {size / 2**30:,.1f} GiB, and there are {most / 2**30:.1f}"
        )


@contextmanager
def refusing_failures(what: str) -> Iterator[None]:
    """Within this context, an allocation that fails is an `InputError` about `what`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise InputError(f"not enough memory for {what}") from error
        raise


@contextmanager
def counting_weights(what: str) -> Iterator[None]:
    """Refuse modules whose weights would not fit. A layer declares a weight before it fills it."""
    total = 0

    def count(module: Any, name: str, weight: torch.Tensor) -> None:
        nonlocal total
        total += weight.nbytes * weight.is_cpu
        require(total, what)

    with torch.nn.modules.module.register_module_parameter_registration_hook(count), refusing_failures(what):
        yield
