"""The one way in for images: every function of images passes them through `as_images`."""

import math
import os
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from probvc.errors import InputError, described
from probvc.models.guards import need_full_precision

Images = Tensor | NDArray[np.floating[Any]]
"""[n, 3, height, width] in [0, 1], of any floating-point type."""

_BLOCK, _BLOCK_SLACK, _PIXEL_SLACK = 8, 0.25, 3.0


def as_images(x: Any, module: object = None, pixel_mask: Any = None) -> Tensor:
    """`x` as a checked tensor of any height and width, in the type and on the device of `module`, if it is one.

    Pixels that `pixel_mask` hides may hold anything.
    """
    x = _as_tensor(x)
    if x.dim() != 4 or x.shape[1] != 3:
        raise InputError(f"images must have shape [n, 3, height, width], channels first, not {list(x.shape)}")
    if not x.numel():
        raise InputError(f"there are no images: the batch is empty, with shape {list(x.shape)}")
    weight = next(module.parameters(), None) if isinstance(module, nn.Module) else None
    x = x.to(weight) if weight is not None else x if x.dtype == torch.float64 else x.float()
    need_full_precision(x)
    if not torch.jit.is_tracing():
        visible = visible_pixels(pixel_mask, x)
        _check_values(x.detach() if visible is None else x.detach().where(visible, 0))
    return x


def visible_pixels(pixel_mask: Any, x: Tensor) -> Tensor | None:
    """`pixel_mask` ([H, W], [n, H, W] or [n, 1, H, W]) as booleans [n, 1, H, W], for images like `x`."""
    if pixel_mask is None:
        return None
    count, _, height, width = x.shape
    mask = pixel_mask
    if not isinstance(mask, Tensor):
        if not isinstance(mask, np.ndarray) or mask.dtype.kind not in "biuf":
            raise InputError(f"pixel_mask must be a tensor or NumPy array of booleans, not {described(mask)}")
        mask = torch.from_numpy(np.array(mask, np.float32))
    plated = mask[:, None] if mask.dim() == 3 else mask
    if plated.shape not in ((height, width), (1, 1, height, width), (count, 1, height, width)):
        raise InputError(
            f"pixel_mask must have shape [{height}, {width}] or [{count}, {height}, {width}], not {list(mask.shape)}"
        )
    if mask.dtype != torch.bool and not ((mask == 0) | (mask == mask.max().clamp(min=1))).all():
        raise InputError("pixel_mask must be true where a pixel is seen and false elsewhere, with nothing in between")
    return plated.to(x.device, torch.bool).expand(count, 1, height, width)


def as_concepts(concepts: Any, model: nn.Module, count: int | None, width: int) -> Tensor:
    """`concepts` as a tensor [..., count, width] like the model's weights. A `count` of None allows any."""
    concepts = torch.from_numpy(concepts.copy()) if isinstance(concepts, np.ndarray) else concepts
    shape = list(concepts.shape) if isinstance(concepts, Tensor) else []
    if len(shape) < 2 or shape[-1] != width or count not in (None, shape[-2]):
        raise InputError(
            f"concepts must have shape [n, {count or 'tokens'}, {width}], as this model's guide.encode gives them, "
            f"not {shape or described(concepts)}"
        )
    need_full_precision(weight := next(model.parameters()))
    return concepts.to(weight)


def _as_tensor(x: Any) -> Tensor:
    if isinstance(x, np.ndarray) and x.dtype.kind == "f":  # a copy, since torch takes no reversed or read-only array
        return torch.from_numpy(np.array(x, np.float64 if x.itemsize > 4 else np.float32, order="C"))
    if isinstance(x, Tensor) and x.is_floating_point():
        return x
    given = f"{x.dtype}; divide bytes by 255" if isinstance(x, Tensor | np.ndarray) else described(x)
    if isinstance(x, str | os.PathLike):
        given += "; probvc.data.load(path).images(indices) reads them"
    raise InputError(f"images must be a floating-point tensor or NumPy array in [0, 1], not {given}")


def _check_values(x: Tensor) -> None:
    """A model's own samples leave [0, 1] by their pixel noise. That averages out over a block; a wrong scale stays."""
    low, high = torch.stack(x.aminmax()).tolist()
    if low >= -_BLOCK_SLACK and high <= 1 + _BLOCK_SLACK:
        return
    if not math.isfinite(high - low):
        raise InputError("images must be finite, but these hold NaN or infinity; pixel_mask can hide missing pixels")
    blocks = avg_pool2d(x, min(_BLOCK, *x.shape[-2:]))
    if max(-low, high - 1) > _PIXEL_SLACK or (blocks - 0.5).abs().max() > 0.5 + _BLOCK_SLACK:
        raise InputError(f"images must lie in [0, 1], but these range from {low:.4g} to {high:.4g}; rescale them")
