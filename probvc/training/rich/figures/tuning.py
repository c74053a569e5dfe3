"""Gradient steps that bring the tokenizer's figure nearer to that of some label images."""

import math
from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import (
    affine_grid,
    avg_pool2d,
    binary_cross_entropy_with_logits,
    grid_sample,
    interpolate,
    smooth_l1_loss,
)
from tqdm import trange

from probvc.nn.optimizer import Optimizer, split_for_muon
from probvc.nn.rich.figures import ZOOM, Figure, FigureNet
from probvc.training.rich.figures.regions import Labels
from probvc.training.rich.figures.views import UNKNOWN

_USUAL_AREA = 150  # in the model's pixels
_ZOOM, _GAIN, _TINT = 0.4, 0.2, 0.025  # how far a crop's log scale, log contrast and colour vary
_BATCH, _LARGE_BATCH, _LARGE = (12, 96), (4, 160), 0.4  # crops and their side, and the share of large batches
_HIDDEN, _GRAIN = 0.25, 16  # the share of the crops whose things are partly hidden, by patches of this side
_PASTED = 0.3  # the share of the crops that get another's things

Batch = tuple[Float[Tensor, "n 3 side side"], Int[Tensor, "n side side"]]
"""Crops, and each pixel's thing from 1, 0 for stuff, or `UNKNOWN`."""


def figure_loss(figure: Figure, labels: Int[Tensor, "n 2*height 2*width"]) -> Tensor:
    """The cross-entropy of the cover, and the errors of place and size. Small things count nearly as much as large."""
    (count, height, width), things = labels.shape, int(labels.max().clamp(min=0)) + 1
    owner = labels.clamp(min=0) + things * torch.arange(count, device=labels.device)[:, None, None]
    points = (
        torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy")).to(figure.place) / ZOOM
    )
    index, every = owner.view(1, -1).expand(2, -1), points.view(2, 1, -1).expand(2, count, -1).flatten(1)
    low, high = (
        every.new_zeros(2, count * things).scatter_reduce(1, index, every, each, include_self=False)
        for each in ("amin", "amax")
    )
    area = owner.flatten().bincount(minlength=count * things) / ZOOM**2

    owner = owner[:, ::ZOOM, ::ZOOM].where(labels[:, ::ZOOM, ::ZOOM] > 0, owner[:, 1::ZOOM, 1::ZOOM])
    centre, half = (each[:, owner].transpose(0, 1) / 2 for each in (high + low + 1 / ZOOM, high - low + 1 / ZOOM))
    half, (cover, known) = (
        half.clamp(min=1),
        avg_pool2d(torch.stack([labels > 0, labels >= 0], 1).to(half), ZOOM).chunk(2, 1),
    )
    weight = cover * ((owner % things > 0) * (_USUAL_AREA / area[owner].clamp(min=15)).sqrt())[:, None]
    place = ((points[:, 1::ZOOM, 1::ZOOM] - centre) / half).clamp(-1.2, 1.2)
    errors = (
        smooth_l1_loss(*pair, reduction="none", beta=0.1)
        for pair in ((figure.place, place), (figure.log_half, half.log()))
    )
    return (
        binary_cross_entropy_with_logits(figure.logit, cover, known)
        + (weight * (4 * next(errors) + 2 * next(errors))).mean()
    )


def tune(net: FigureNet, draw: Callable[[], Batch], steps: int, rate: float) -> None:
    """The rate rises briefly, and falls over the last 70%. `net` ends frozen."""
    matrices, rest = split_for_muon(net.requires_grad_())
    optimizer = Optimizer(
        [{"params": matrices, "muon": True, "bfloat16": True, "weight_decay": 0.05}, {"params": rest}]
    )
    for step in trange(steps, desc="tokenizer", unit="step", mininterval=1, delay=2, leave=False):
        for group in optimizer.param_groups:
            group["lr"] = rate * min((step + 1) / min(50, 0.1 * steps), 1, (1 - step / steps) / 0.7)
        x, labels = (each.to(net.out.weight.device) for each in draw())
        with torch.enable_grad():
            figure_loss(net(x), labels).backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 2.0)
        optimizer.step()
        net.zero_grad()
    net.requires_grad_(False)


class VariedCrops:
    """Crops of labelled views that are turned, scaled and tinted, and of which some get another's things as well."""

    def __init__(self, images: Sequence[Tensor], labels: Sequence[Labels], weights: Sequence[float]) -> None:
        self.images, self.weights = images, torch.tensor(weights)
        self.labels = [torch.from_numpy(each)[None, None].float() - UNKNOWN for each in labels]
        self.places = [torch.from_numpy(each > 0).nonzero().flip(1) / torch.tensor(each.shape[::-1]) for each in labels]

    def mixed(self) -> Batch:
        """Now and then a few large crops, in which large things show whole."""
        return self(*(_LARGE_BATCH if torch.rand(()) < _LARGE else _BATCH))

    def __call__(self, count: int, side: int) -> Batch:
        x, labels = map(
            torch.cat, zip(*(self._cut(at, side) for at in self.weights.multinomial(count, True).tolist()), strict=True)
        )
        for row in range(round(_PASTED * count)):
            x[row], labels[row] = _pasted(x[row], labels[row], x[-1 - row], labels[-1 - row])
        for row in range(count - round(_HIDDEN * count), count):
            x[row] = _partly_hidden(x[row], x[row - count // 2], labels[row - count // 2] == 0)
        gain, power = (_GAIN * torch.randn(2, count, 1, 1, 1) * torch.tensor([1, 0.5]).view(2, 1, 1, 1, 1)).exp()
        mean = x.mean((2, 3), keepdim=True)
        return (mean + gain * (x - mean) + _TINT * torch.randn_like(mean) * mean).clamp(0, 1) ** power, labels

    def _cut(self, at: int, side: int) -> Batch:
        (zoom, turn, mirror, anywhere), image, places = torch.rand(4).tolist(), self.images[at], self.places[at]
        half = side * math.exp(_ZOOM * (2 * zoom - 1)) / torch.tensor(image.shape[:1:-1])
        middle = 2 * torch.rand(2) - 1
        if len(places) and anywhere > 0.4:
            middle = 2 * places[torch.randint(len(places), ())] - 1 + 0.6 * half * middle
        cos, sin, sign = math.cos(2 * math.pi * turn), math.sin(2 * math.pi * turn), 1 if mirror < 0.5 else -1
        axes = half[:, None] * torch.tensor([[sign * cos, -sin], [sign * sin, cos]])
        middle = middle.clamp(-(room := (1 - 0.8 * half).relu()), room)
        grid = affine_grid(torch.column_stack([axes, middle])[None], [1, 1, side, side], align_corners=False)
        labels = grid_sample(self.labels[at], grid, "nearest", align_corners=False)[:, 0].long() + UNKNOWN
        return grid_sample(image, grid, padding_mode="reflection", align_corners=False), labels


def _pasted(x: Tensor, labels: Tensor, donor: Tensor, things: Tensor) -> tuple[Tensor, Tensor]:
    """With those of a `donor`'s things on top that hide little. Things that touch are hard, and seldom sure."""
    things = things.clamp(min=0)
    hides = things.flatten().bincount((labels != 0).flatten().float()) / things.flatten().bincount().clamp(min=1)
    chosen = (things > 0) & (hides < 0.3)[things]
    cover = avg_pool2d(chosen[None].float(), 3, 1, 1)
    return x.lerp(donor, cover), (things + labels.max().clamp(min=0)).where(chosen, labels)


def _partly_hidden(x: Tensor, donor: Tensor, stuff: Tensor) -> Tensor:
    """With patches of a `donor`'s `stuff` on top. The labels stay, since a half hidden thing is never sure."""
    noise = interpolate(torch.randn(1, 1, *[len(stuff) // _GRAIN] * 2), stuff.shape, mode="bicubic")[0]
    return x.lerp(donor, avg_pool2d(((noise > 0.4) & stuff).float(), 3, 1, 1))
