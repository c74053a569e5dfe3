"""Sources whose images are held by the caller: tensors, arrays, torch `Dataset`s, and other sources."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from probvc.data.formats.ranges import BYTES, SLACK, Range
from probvc.data.readers.pixels import to_bytes
from probvc.data.source import Objects, Origin, Pixels, Source
from probvc.errors import InputError

_CHANNELS = 1, 3, 4
_CHECKED = 64


class Held(Source):
    """`items[i]` is an image, or a tuple that begins with one. Like a file's, its pixels are read as bytes."""

    def __init__(self, items: Any, size: int | None, span: Range | None = None) -> None:
        super().__init__(size)
        if not (hasattr(items, "__getitem__") and hasattr(type(items), "__len__")) or isinstance(items, dict):
            raise InputError(
                "data must be a path, a name, a Source, a tensor, an array, or a Dataset with a length, "
                f"not a {type(items).__name__}" + "; pass its .dataset" * hasattr(items, "dataset")
            )
        shape = tuple(getattr(items, "shape", ())) if hasattr(items, "ndim") else None
        if shape is not None and len(shape) != 4 and (len(shape) != 3 or {shape[0], shape[2]} & set(_CHANNELS)):
            raise InputError(
                f"images must have shape [n, 3, height, width] or [n, height, width, 3], not {list(shape)}"
            )
        if not len(items):
            raise InputError("there are no images: the data is empty")
        self._items, self._span = items, span

    def __len__(self) -> int:
        return len(self._items)

    def name(self, index: int) -> str:
        return f"{index:07d}.png"

    def shape(self, index: int) -> tuple[int, int]:
        height, width, _ = self.pixels(index).shape
        return height, width

    def pixels(self, index: int) -> Pixels:
        image = _channels_last(self._items[int(index)], index)
        pixels = to_bytes(image[None], self._span or _span_of(image, index), conventions=2)[0]
        return np.ascontiguousarray(pixels if pixels.shape[-1] == 3 else pixels.repeat(3, -1))

    def checksum(self) -> int:
        return self._checksum

    @cached_property
    def _checksum(self) -> int:
        import torch

        with torch.random.fork_rng(devices=[]):  # a Dataset may vary its images at random
            torch.default_generator.manual_seed(0)
            indices = np.unique(np.linspace(0, len(self) - 1, _CHECKED, dtype=int)).tolist()
            return zlib.crc32(repr([zlib.crc32(self.pixels(index).tobytes()) for index in indices]).encode())


class Resized(Source):
    """Another source, with its labels, at another `size`."""

    def __init__(self, source: Source, size: int | None) -> None:
        super().__init__(size)
        self._source = source
        for name in "factors", "factor_names", "masks", "value_range", "object_factors", "root", "unread":
            setattr(self, name, getattr(source, name))

    def __len__(self) -> int:
        return len(self._source)

    def name(self, index: int) -> str:
        return self._source.name(index)

    def shape(self, index: int) -> tuple[int, int]:
        return self._source.shape(index)

    def pixels(self, index: int) -> Pixels:
        return self._source.pixels(index)

    def full_depth(self, index: int) -> NDArray[Any]:
        return self._source.full_depth(index)

    def values(self, index: int) -> NDArray[Any]:
        return self._source.values(index)

    def channels(self, index: int) -> dict[str, NDArray[Any]]:
        return self._source.channels(index)

    def origin(self, index: int) -> Origin:
        return self._source.origin(index)

    def objects(self, index: int) -> Objects | None:
        return self._source.objects(index)

    def all_names(self) -> Sequence[str]:
        return self._source.all_names()

    def checksum(self) -> int:
        return self._source.checksum()


def _channels_last(item: Any, index: int) -> NDArray[Any]:
    import torch

    item = item[0] if isinstance(item, tuple | list) and item else item
    if isinstance(item, Image.Image):
        deep, mode = item.mode[0] in "IF", "RGBA" if item.has_transparency_data else "RGB"
        return np.atleast_3d(np.asarray(item if deep else item.convert(mode)))
    if is_tensor := isinstance(item, torch.Tensor):
        item = (item.float() if item.is_floating_point() else item).numpy(force=True)
    if not isinstance(item, np.ndarray) or item.dtype.kind not in "buif":
        raise InputError(f"item {index} of the data is a {type(item).__name__}, which is not an image")
    first, last = (item.ndim == 3 and item.shape[axis] in _CHANNELS for axis in (0, -1))
    if not item.size or not (item.ndim == 2 or first or last):
        raise InputError(f"item {index} of the data has shape {list(item.shape)}, which is not an image's")
    if not np.isfinite(item).all():
        raise InputError(f"image {index} holds NaN or infinity")
    return np.moveaxis(item, 0, -1) if first and (is_tensor or not last) else np.atleast_3d(item)


def _span_of(image: NDArray[Any], index: int) -> Range:
    """By its type alone, so that every image of a set is read alike."""
    if image.dtype == np.uint8:
        return BYTES
    if image.dtype.kind in "fb" and image.min() >= -SLACK and image.max() <= 1 + SLACK:
        return 0, 1
    raise InputError(
        f"images must be bytes, or floats in [0, 1], but image {index} is {image.dtype} from {image.min():.4g} to "
        f"{image.max():.4g}; say which values are black and white with range=(LOW, HIGH)"
    )
