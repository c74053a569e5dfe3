"""What every model and guide shares: its own names in Pyro's parameter store, and the checks on its arguments."""

import itertools
from typing import Any

import torch
from pyro.nn import PyroModule
from torch import Tensor

from probvc.errors import InputError

_instances = itertools.count()


class Program(PyroModule):
    """A `PyroModule` whose parameters never collide with another instance's.

    Pyro's parameter store is global and keyed by name, so `SVI` would otherwise train the first instance only,
    and say nothing.
    """

    amortised = False
    """Whether this is a guide that serves any images, so that a batch may be split."""

    def __init__(self) -> None:
        super().__init__(self._fresh_name())

    def __setstate__(self, state: dict[str, Any]) -> None:  # a copy is another instance
        super().__setstate__({**state, "_pyro_name": self._fresh_name()})

    def _fresh_name(self) -> str:
        return f"{type(self).__name__}{next(_instances)}"


def count_images(x: Tensor | None, batch_size: int | None, size: int) -> int:
    """The size of the images plate, after checking that `x`, if given, is what the model expects."""
    if x is None:
        if batch_size is None or batch_size < 1:
            raise InputError("pass images x, or a positive batch_size to generate without them")
        return batch_size
    if not isinstance(x, Tensor) or not x.is_floating_point():
        raise InputError(f"images must be a floating-point tensor in [0, 1], not {getattr(x, 'dtype', type(x))}")
    if x.shape[1:] != (3, size, size) or not len(x):
        raise InputError(f"images must have shape [n, 3, {size}, {size}], channels first, not {list(x.shape)}")
    if batch_size not in (None, len(x)):
        raise InputError(f"batch_size is {batch_size}, but x holds {len(x)} images")
    return len(x)


def visible_pixels(pixel_mask: Tensor | None, count: int, size: int) -> Tensor | None:
    """`pixel_mask` ([size, size], [n, size, size] or [n, 1, size, size]) as booleans [n, 1, size, size]."""
    if pixel_mask is None:
        return None
    mask = pixel_mask[:, None] if pixel_mask.dim() == 3 else pixel_mask
    try:
        return mask.to(torch.bool).expand(count, 1, size, size)
    except RuntimeError:
        raise InputError(
            f"pixel_mask must have shape [{size}, {size}] or [{count}, {size}, {size}], not {list(pixel_mask.shape)}"
        ) from None


def observed_images(x: Tensor | None, batch_size: int | None, pixel_mask: Tensor | None, size: int) -> Tensor:
    """What a guide may look at: the checked images, with their hidden pixels black."""
    if x is None:
        raise InputError("a guide needs images x; only the model can run on a batch_size alone")
    visible = visible_pixels(pixel_mask, count_images(x, batch_size, size), size)
    return x if visible is None else x.where(visible, 0)
