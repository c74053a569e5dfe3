"""What every source of images offers, and how its images are brought to one size."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from probvc.errors import InputError

if TYPE_CHECKING:
    import torch

SPLITS = ("train", "validation", "test")

Pixels = NDArray[np.uint8]
"""One image as [height, width, 3]."""

Objects = list[dict[str, Any]]
"""The objects of one scene, as in a line of `scenes.jsonl`: each has `x`, `y` and `parts`."""


class Source(ABC):
    """An indexed set of images, with whatever labels it has.

    Training reads `images` alone. `factors` and `masks` are None where the source has none.
    """

    factors: NDArray[np.int64] | None = None
    masks: NDArray[np.uint8] | None = None

    def __init__(self, size: int | None) -> None:
        self.size = size

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """The image's file name, relative to its source."""

    @abstractmethod
    def shape(self, index: int) -> tuple[int, int]:
        """The image's own (height, width), whatever `size` is."""

    @abstractmethod
    def pixels(self, index: int) -> Pixels:
        """The image at its own size."""

    @abstractmethod
    def objects(self, index: int) -> Objects | None:
        """The true objects and parts in the image's own pixels, or None without labels."""

    def lies_in(self, folder: Path) -> bool:
        """Whether the images' names are relative to `folder`, so that writing them there would replace them."""
        return False

    def resized(self, index: int) -> Pixels:
        """The image at `size`."""
        return self.pixels(index) if self.size is None else letterbox(self.pixels(index), self.size)

    def images(self, indices: Iterable[int]) -> torch.Tensor:
        """The images at `indices`, as float32 [n, 3, height, width] in [0, 1]."""
        import torch

        arrays = [self.resized(range(len(self))[index]) for index in indices]
        if len({array.shape for array in arrays}) > 1:
            raise InputError("these images differ in size; pass size= to probvc.data.load to bring them to one")
        if not arrays:
            return torch.empty(0, 3, *((self.size, self.size) if self.size else self.shape(0)))
        return torch.from_numpy(np.stack([array.transpose(2, 0, 1) for array in arrays])).contiguous().float().div_(255)


def letterbox(pixels: Pixels, size: int) -> Pixels:
    """Centre an image on a black square and resize that to `size`, so that nothing is stretched."""
    height, width = pixels.shape[:2]
    if (height, width) == (size, size):
        return pixels
    side = max(height, width)
    square = Image.new("RGB", (side, side))
    square.paste(Image.fromarray(pixels), letterbox_margins(height, width))
    return np.asarray(square.resize((size, size), Image.Resampling.BILINEAR))


def unletterbox(square: Image.Image, height: int, width: int) -> Image.Image:
    """Undo `letterbox`, for an image that was `height` x `width`."""
    (left, top), side = letterbox_margins(height, width), max(height, width)
    return square.resize((side, side), Image.Resampling.BILINEAR).crop((left, top, left + width, top + height))


def letterbox_margins(height: int, width: int) -> tuple[int, int]:
    """The (left, top) margins that `letterbox` adds, in the image's own pixels."""
    side = max(height, width)
    return (side - width) // 2, (side - height) // 2
