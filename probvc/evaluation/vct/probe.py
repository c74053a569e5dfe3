"""A judge of pictures: a small network that is taught to read the labelled factors from real images."""

import numpy as np
import torch
from jaxtyping import Int
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, cross_entropy

from probvc.data import Source
from probvc.inference.batching import batches
from probvc.nn.networks import edges, shrink
from probvc.nn.optimizer import Optimizer, split_for_muon

_SIDE, _BATCH = 64, 32


class Probe(nn.Module):
    """It never sees a decoded image in training, so it cannot learn to excuse a model's habits."""

    def __init__(self, classes: list[int]) -> None:
        super().__init__()
        self.classes = classes
        self.network = nn.Sequential(
            *(nn.Conv2d(4, 24, 4, 4), nn.ReLU(), nn.Conv2d(24, 48, 4, 2, 1), nn.ReLU()),
            *(nn.Conv2d(48, 48, 4, 2, 1), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(48 * 4 * 4, 128), nn.LayerNorm(128), nn.ReLU(), nn.Linear(128, sum(classes))),
        )

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """The logits of each factor's classes."""
        x = shrink(x, _SIDE)
        return self.network(torch.cat([2 * x - 1, 2 * edges(x, 0.02)], 1)).split(self.classes, -1)

    @torch.no_grad()
    def read(self, x: Tensor) -> Int[Tensor, "n factors"]:
        return torch.stack([logits.argmax(-1) for logits in self(x)], -1)


@torch.enable_grad()
def train_probe(
    source: Source, indices: NDArray[np.intp], classes: NDArray[np.intp], steps: int, device: torch.device
) -> Probe:
    """Fit a probe to the images at `indices`. `classes` is [images, factors], for all of `source`."""
    probe = Probe((classes.max(0) + 1).tolist()).to(device)
    orthogonal, rest = split_for_muon(probe)
    optimizer = Optimizer([{"params": rest}, {"params": orthogonal, "muon": True}])
    for step, _ in enumerate(batches(steps * _BATCH, "training the probe", _BATCH)):
        batch = indices[torch.randint(len(indices), (_BATCH,)).numpy()]
        logits, labels = probe(_roughened(source.images(batch).to(device))), torch.from_numpy(classes[batch]).to(device)
        optimizer.zero_grad()
        torch.stack([cross_entropy(*pair) for pair in zip(logits, labels.T, strict=True)]).sum().backward()
        for group in optimizer.param_groups:
            group["lr"] = 5e-3 * min((step + 1) / 20, 1 - step / steps)
        optimizer.step()
    return probe


def _roughened(x: Tensor) -> Tensor:
    """Blur, tint and noise, of which a person would take no notice."""
    blur, noise = torch.rand(2, len(x), 1, 1, 1, device=x.device)
    blurred = x.lerp(avg_pool2d(x, 3, 1, 1, count_include_pad=False), blur)
    return blurred + 0.02 * (torch.randn_like(x[..., :1, :1]) + noise * torch.randn_like(x))
