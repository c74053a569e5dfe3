"""Work through many images, a few at a time."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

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
