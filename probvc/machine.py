"""The device, its random numbers, and the process-wide settings that make the command line faster.

The library never applies those settings on import.
"""

import ctypes
import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor

from probvc.errors import InputError, need

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_UNSUITED = {"meta": "it holds no numbers", "mps": "it lacks float64 and several operations that probvc needs"}

is_tuned = False
"""Whether this process is probvc's own to arrange, as a command's is."""


def tune_process() -> None:
    global is_tuned
    is_tuned = True
    torch.set_flush_denormal(True)  # the tails of masks and of probabilities are otherwise slow to multiply
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor is mapped afresh and returned, and a step spends its time on page faults.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**29)


def trim_heap() -> None:
    """Give freed memory back to the system. After `tune_process` the heap would stay as large as it has ever been."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def concatenate(parts: Iterable[Tensor], length: int) -> Tensor:
    """`torch.cat` of parts as they are computed. Kept apart, each would pin the freed heap around it."""
    start = 0
    for part in parts:
        if not start:
            whole = part.new_empty(length, *part.shape[1:])
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def has_bfloat16(device: torch.device) -> bool:
    """Whether this is a CPU that multiplies bfloat16 itself; others emulate it, slowly. PROBVC_FLOAT32=1 says no."""
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return device.type == "cpu" and native and os.environ.get("PROBVC_FLOAT32", "0") in ("", "0")


def choose_device(name: str) -> torch.device:
    """The device called `name`; `auto` is CUDA where there is one. Under `torchrun` each process has its own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    return usable_device(name)


def usable_device(name: str | torch.device) -> torch.device:
    need(name, str | torch.device | int, 'device must be a name such as "cpu" or "cuda"')
    try:
        if reason := _UNSUITED.get(torch.device(name).type):
            raise RuntimeError(f"{reason}; use cpu or cuda")
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"cannot use the device {str(name)!r}: {str(error).splitlines()[0][:200]}") from error


def forked_rng(device: torch.device) -> AbstractContextManager[None]:
    """Leave the random numbers of the CPU and of `device` as they were. A bare `fork_rng` would start every GPU."""
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


@contextmanager
def seeded(device: torch.device, seed: int = 0) -> Iterator[None]:
    with forked_rng(device):
        reseed(device, seed)
        yield


def reseed(device: torch.device, seed: int) -> None:
    """The CPU and `device` alone. `torch.manual_seed` would reseed every GPU, and is slow."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type != "cpu":
        torch.manual_seed(seed)
