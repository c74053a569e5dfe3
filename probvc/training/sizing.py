"""Find out whether a run's steps fit in memory, before anything is written."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from probvc import memory
from probvc.config.base import TrainingConfig, flag
from probvc.data import Source
from probvc.training.objective import Objective

_COPIES = 4  # a weight, its gradient, and the optimiser's two moments
_COUNTS = "batch_size", "pretraining_batch_size"  # a step's memory grows in line with each
_NOT_SIZES = "steps", "seed", "log_every", "save_every", "embedded"
_FEW, _MODEST = 2, 4


def describe(config: TrainingConfig) -> str:
    """A run, by the sizes that are to blame if it does not fit."""
    large = " ".join(_large(config, type(config)()))
    return f"training with {large}" if large else "training with these settings"


def check_steps(kind: type[Objective], config: TrainingConfig, images: Source, device: torch.device) -> None:
    """Measure steps of a few images, and scale them up. Sizes near the defaults are not worth the time."""
    if not any(_large(config, type(config)())):
        return
    counts = {name: getattr(config, name) for name in _COUNTS if hasattr(config, name)}
    few: dict[str, Any] = {name: min(count, _FEW) for name, count in counts.items()}
    what = describe(config)

    with memory.counting_weights(what), _Unfilled():
        memory.require(_COPIES * sum(weight.nbytes for weight in kind(config).parameters()), what, device)

    def measure(**more: Any) -> Tensor:
        objective = kind.for_images(dataclasses.replace(config, **few | more), images).to(device)
        return torch.tensor([_kept(objective, images, step, device, what) for step in (0, config.steps - 1)]).double()

    with memory.refusing_failures(what):
        needed = (base := measure()).clone()
        for name in (name for name, count in counts.items() if count > _FEW):
            needed += (measure(**{name: 2 * _FEW}) - base).clamp(min=0) * (counts[name] - _FEW) / _FEW
    memory.require(float(needed.max()), what, device)


class _Unfilled(TorchFunctionMode):
    """Layers built in this mode skip their initialisation, so the system never has to find room for their weights."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def _kept(objective: Objective, images: Source, step: int, device: torch.device, what: str) -> int:
    """The bytes that a step keeps for its backward pass."""
    storages: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        memory.require(sum(storages.values()), what, device)
        return tensor.detach()

    def fetch(number: int, size: int) -> Tensor:
        return images.images([index % len(images) for index in range(size)], device)

    config = objective.config
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        objective(objective.batch(fetch, step, config.batch_size), step / config.steps)
    return sum(storages.values())


def _large(config: Any, defaults: Any, prefix: str = "--") -> Iterator[str]:
    """The flags whose values are several times their defaults."""
    for item in dataclasses.fields(config):
        value, default = getattr(config, item.name), getattr(defaults, item.name)
        if dataclasses.is_dataclass(value):
            yield from _large(value, default, f"{flag(item.name, prefix)}.")
        elif type(value) is int and item.name not in _NOT_SIZES:
            power = 2 if item.name in ("image_size", "grid") else 1  # these are sides of squares
            if value**power > _MODEST * max(1, default or 0) ** power:
                yield f"{flag(item.name, prefix)} {value}"
