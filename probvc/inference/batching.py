"""Work through many images, a few at a time."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from probvc.data.readers.folder import ImageFolder
from probvc.data.source import Source, progress
from probvc.machine import concatenate

_AHEAD, _LARGEST_AHEAD = 8, 2**22  # images, and the pixels of one


def batches(count: int, label: str, size: int = 32) -> Iterator[range]:
    """The indices up to `count`, a batch at a time, behind a progress bar."""
    with progress(label, count) as bar:
        for start in range(0, count, size):
            yield (batch := range(start, min(start + size, count)))
            bar.update(len(batch))


def read_ahead(source: Source, indices: Sequence[int]) -> Iterator[NDArray[Any]]:
    """The images at their own sizes and depths. A folder's next few are decoded meanwhile, unless they are large.

    Other sources stay on this thread, since a renderer is bound to it and a user's `Dataset` may be.
    """
    if not isinstance(source, ImageFolder) or any(math.prod(source.shape(at)) > _LARGEST_AHEAD for at in indices):
        yield from map(source.full_depth, indices)
        return
    with ThreadPoolExecutor(1) as decoder:
        waiting = deque(decoder.submit(source.full_depth, index) for index in indices[:_AHEAD])
        for index in indices[_AHEAD:]:
            waiting.append(decoder.submit(source.full_depth, index))
            yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def alike(images: Iterable[NDArray[Any]], room: Callable[[tuple[int, ...]], int]) -> Iterator[list[NDArray[Any]]]:
    """The images in order, in groups of one shape and type, and of at most `room(shape)`."""
    for (shape, _), run in groupby(images, lambda pixels: (pixels.shape, pixels.dtype)):
        while group := list(islice(run, room(shape))):
            yield group


def image_batches(source: Source, indices: Sequence[int], device: torch.device, label: str) -> Iterator[Tensor]:
    """The images at `indices`, a batch at a time, behind a progress bar."""
    return (source.images(indices[batch.start : batch.stop], device) for batch in batches(len(indices), label))


@torch.no_grad()
def over_images(
    function: Callable[[Tensor], Tensor], source: Source, indices: Sequence[int], device: torch.device, label: str
) -> Tensor:
    """`function` of the images at `indices`, gathered on the CPU."""
    return concatenate((function(x).cpu() for x in image_batches(source, indices, device, label)), len(indices))


def spread(count: int, most: int) -> list[int]:
    """Up to `most` of `count` indices. They are drawn at random, since files are often sorted in a cycle."""
    return sorted(np.random.default_rng(0).permutation(count)[:most].tolist())


def first_images(source: Source, count: int, module: nn.Module) -> Tensor:
    """Up to `count` of them, on the device of `module`."""
    return source.images(range(min(count, len(source))), next(module.parameters()).device)


def whole_images(source: Source, most: int, module: nn.Module) -> list[Tensor]:
    """Up to `most` images [1, 3, H, W] as they are, whatever size the source gives; fewer if they are very large."""
    indices = spread(len(source), max(1, min(most, 2**24 // max(1, math.prod(source.shape(0))))))
    return [whole_image(source, index).to(next(module.parameters()).device) for index in indices]


def whole_image(source: Source, index: int) -> Tensor:
    return as_tensor(source.full_depth(index))


def as_tensor(pixels: NDArray[Any], device: torch.device | None = None) -> Tensor:
    """An image [height, width, 3], or several, in bytes or in [0, 1], as a batch."""
    x = torch.from_numpy(np.array(np.moveaxis(pixels, -1, -3), order="C", ndmin=4)).to(device)
    return x.float().div_(255) if pixels.dtype == np.uint8 else x


def as_pixels(image: Tensor) -> NDArray[Any]:
    return image.detach().permute(1, 2, 0).cpu().numpy()
