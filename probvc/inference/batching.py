"""Work through many images, a few at a time."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from probvc.data.source import Source, progress


def batches(count: int, label: str, size: int = 32) -> Iterator[range]:
    """The indices up to `count`, a batch at a time, behind a progress bar."""
    with progress(label, count) as bar:
        for start in range(0, count, size):
            yield (batch := range(start, min(start + size, count)))
            bar.update(len(batch))


@torch.no_grad()
def over_images(
    function: Callable[[Tensor], Tensor], source: Source, indices: Sequence[int], device: torch.device, label: str
) -> Tensor:
    """`function` of the images at `indices`, gathered on the CPU."""
    parts = (indices[batch.start : batch.stop] for batch in batches(len(indices), label))
    return torch.cat([function(source.images(part, device)).cpu() for part in parts])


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
    return torch.tensor(source.pixels(index)).permute(2, 0, 1)[None].float().div_(255)
