"""Draw the same random numbers every time, and leave the caller's as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(device: torch.device, seed: int = 0) -> Iterator[None]:
    """Only `device` is touched: a bare `fork_rng` would start every GPU, and `torch.manual_seed` reseed them all."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield
