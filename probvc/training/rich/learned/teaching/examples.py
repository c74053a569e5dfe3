"""Labelled images at the model's scale, and the varied crops of them that a detector learns from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate, pad

from probvc.data.source import Objects
from probvc.guides.rich import RICHGuide
from probvc.inference.rich.traces import trace_evidence, tree_of
from probvc.neighbours import nearest_first, point_tree
from probvc.nn.rich.tiles import LARGEST_HALF, OBJECT_WIDTH, STRIDE, USUAL_HALF, resample
from probvc.nn.rich.windows import Boxes, Present

SIDE, _EXCERPT = 64, 50 * STRIDE
_BEYOND, _MARGIN = 6, 4  # pixels on each side of a cut, within which an object need be neither found nor left out
_SMALLEST_HALF = USUAL_HALF / 4
_ZOOM, _GAIN, _HUE, _TEXTURE, _HAZE = 0.3, 0.4, 0.05, 0.25, 0.1
_AT_A_LABEL, _WITH_A_NEIGHBOUR = 0.7, 0.4  # shares of the crops


@dataclass(frozen=True)
class Example:
    """An image or a crop, with the nodes that its labels stand for."""

    contrast: Float[Tensor, "3 height width"]
    ignored: Float[Tensor, "1 height width"]
    centre: Float[Tensor, "n 2"]
    half: Float[Tensor, "n 2"]

    @classmethod
    @torch.no_grad()
    def of(cls, guide: RICHGuide, x: Tensor, objects: Objects) -> Self:
        """From an image [1, 3, H, W]. A label that is a point takes the size of the node that `guide` finds there."""
        evidence = guide.read(x)
        assert evidence.contrast is not None
        contrast, nodes = evidence.contrast[0].cpu(), tree_of(trace_evidence(guide, evidence, x))["part"]
        zoom, ignored = torch.tensor(contrast.shape[:0:-1]) / torch.tensor(x.shape[:1:-1]), 0 * contrast[:1]
        for each in objects:
            if each["crowd"]:
                corner, sides = torch.tensor(each.get("box") or [each["x"], each["y"], 0, 0]).view(2, 2) * zoom
                (left, top), (right, bottom) = (corner - 1).int().clamp(0), (corner + sides + 2).int().clamp(0)
                ignored[:, top:bottom, left:right] = 1
        objects = [each for each in objects if not each["crowd"]]
        centre = torch.tensor([[each["x"], each["y"]] for each in objects]).float().view(-1, 2) * zoom
        half = _found_halves(Present.of(nodes).boxes(nodes), centre)
        for row, each in enumerate(objects):
            if "box" in each:
                half[row] = torch.tensor(each["box"][2:]) * zoom * USUAL_HALF / OBJECT_WIDTH
        return cls(contrast, ignored, centre.clamp(min=0).minimum(_size(contrast)), half)

    def is_ignored(self, points: Float[Tensor, "n 2"]) -> Bool[Tensor, " n"]:
        """Whether each point is in a crowd or at a cut."""
        x, y = points.detach().cpu().clamp(min=0).minimum(_size(self.contrast) - 1).long().T
        return self.ignored[0, y, x] > 0.5

    def holds(self, points: Float[Tensor, "n 2"]) -> Bool[Tensor, " n"]:
        """Whether each point is inside it. A part also keeps the labels that lie just beyond its cuts."""
        return ((points >= 0) & (points <= _size(self.contrast))).all(1)

    def cut(self, corner: Tensor, sides: Tensor) -> Self:
        """The part of it from the pixel `corner` (x, y)."""
        (left, top), (right, bottom), (width, height) = corner, corner + sides, _size(self.contrast)
        ignored = self.ignored[:, top:bottom, left:right].clone()
        for dim, first, last in (1, top > 0, bottom < height), (2, left > 0, right < width):
            ignored.transpose(0, dim)[: _MARGIN * int(first)] = 1
            ignored.transpose(0, dim)[ignored.shape[dim] - _MARGIN * int(last) :] = 1
        kept = ((self.centre > corner - _BEYOND) & (self.centre < corner + sides + _BEYOND)).all(1)
        return type(self)(
            self.contrast[:, top:bottom, left:right], ignored, self.centre[kept] - corner, self.half[kept]
        )

    def excerpt(self) -> Self:
        """All of it, or if it is large, the part around the label that is nearest to the labels' middle."""
        size = _size(self.contrast)
        sides, middle = size.clamp(max=_EXCERPT), size / 2
        if len(self.centre):
            middle = self.centre[(self.centre - self.centre.mean(0)).norm(dim=1).argmin()]
        return self.cut((middle - sides / 2).long().clamp(min=0).minimum(size - sides), sides)

    def halves(self) -> list[Self]:
        """It is cut between cells, across its longer side."""
        size = _size(self.contrast)
        step = (torch.arange(2) == size.argmax()) * (size // STRIDE // 2 * STRIDE)
        return [self.cut(0 * step, step.where(step > 0, size)), self.cut(step, size - step)]


def matches(found: Float[Tensor, "n 2"], centre: Float[Tensor, "m 2"], half: Tensor) -> NDArray[np.intp]:
    """For each found centre, the index of its label, or -1. The rule is that of `score_centres`."""
    reach = half.norm(dim=1).clamp(min=_SMALLEST_HALF) * OBJECT_WIDTH / 2 / USUAL_HALF
    near = point_tree(found.numpy()).query_ball_point(centre.numpy(), reach.numpy())
    rows, labels = np.array([(row, label) for label, each in enumerate(near) for row in each], int).reshape(-1, 2).T
    return nearest_first(rows, labels, (found[rows] - centre[labels]).norm(dim=1).numpy(), len(found))


def draw(examples: Sequence[Example], count: int) -> list[Example]:
    """Crops of `SIDE` pixels, from torch's global generator."""
    crops = [_crop(examples) for _ in range(count)]
    crowded = round(_WITH_A_NEIGHBOUR * count)
    crops[:crowded] = [_with_neighbour(crop, _crop(examples)) for crop in crops[:crowded]]
    # Few images show few textures, and a detector that knew only those would split objects with others.
    fields = [interpolate(torch.randn(count, 1, side, side), SIDE, mode="bicubic") for side in (16, 6, 3)]
    texture, haze = torch.rand(2, count, 1, 1, 1)
    factors = (_TEXTURE * texture * (fields[0] + fields[1])).exp()
    terms = _HAZE * haze * (fields[2] + 0.3 * torch.randn_like(fields[2]))
    return [replace(crop, contrast=crop.contrast * a + b) for crop, a, b in zip(crops, factors, terms, strict=True)]


def _crop(examples: Sequence[Example]) -> Example:
    whole = examples[int(torch.randint(len(examples), ()))]
    size, (zoom, gain, saturation) = _size(whole.contrast), 2 * torch.rand(3) - 1
    middle = torch.rand(2) * size
    if len(whole.centre) and torch.rand(()) < _AT_A_LABEL:
        middle = whole.centre[torch.randint(len(whole.centre), ())] + 0.8 * SIDE * (torch.rand(2) - 0.5)
    side = round(SIDE * math.exp(_ZOOM * zoom))
    sides = size.clamp(max=side)
    part = whole.cut((middle - sides / 2).round().long().clamp(min=0).minimum(size - sides), sides)
    planes = pad(torch.cat([part.contrast, part.ignored]), (0, side - int(sides[0]), 0, side - int(sides[1])))
    planes, centre, half = resample(planes, (SIDE, SIDE)), part.centre * SIDE / side, part.half * SIDE / side
    *mirrored, transposed = (torch.rand(3) < 0.5).tolist()
    planes = planes.flip([dim for dim, chosen in zip((2, 1), mirrored, strict=True) if chosen])
    centre = (SIDE - centre).where(torch.tensor(mirrored), centre)
    if transposed:
        planes, centre, half = planes.mT, centre.flip(1), half.flip(1)
    contrast = planes[:3].mean(0).lerp(planes[:3], math.exp(_GAIN * saturation))
    contrast = contrast * math.exp(_GAIN * gain) * (1 + _HUE * torch.randn(3, 1, 1))
    return Example(contrast, planes[3:], centre, half.clamp(_SMALLEST_HALF, LARGEST_HALF))


def _with_neighbour(crop: Example, donor: Example) -> Example:
    """Paste one of `donor`'s objects against one of `crop`'s. Objects that touch are hard, and labels hold few."""
    whole = ((donor.centre > donor.half) & (donor.centre + donor.half < SIDE)).all(1).nonzero()[:, 0]
    if not len(whole) or not len(crop.centre):
        return crop
    new, old = whole[torch.randint(len(whole), ())], torch.randint(len(crop.centre), ())
    half, direction = donor.half[new], torch.nn.functional.normalize(torch.randn(2), dim=0)
    place = crop.centre[old] + direction * (crop.half[old] + half) * (0.55 + 0.35 * torch.rand(()))
    shift = (place - donor.centre[new]).round()
    centre = donor.centre[new] + shift
    if ((crop.centre - centre) / (crop.half + half)).norm(dim=1).min() < 0.5 or centre.min() < 0 or centre.max() > SIDE:
        return crop
    across, down = (torch.arange(SIDE) + 0.5 - centre[:, None]) / half[:, None]
    mask = (5 * (1.05 - across.hypot(down[:, None]))).clamp(0, 1)
    pasted = donor.contrast.roll(shift.long().tolist(), (2, 1)) * mask
    contrast = crop.contrast.where(crop.contrast.square().sum(0) > pasted.square().sum(0), pasted)
    return Example(contrast, crop.ignored, torch.cat([crop.centre, centre[None]]), torch.cat([crop.half, half[None]]))


def _found_halves(found: Boxes, points: Float[Tensor, "n 2"]) -> Float[Tensor, "n 2"]:
    """The half sides of the nearest box to each point, if it holds the point; or else the usual ones."""
    if not len(found.half) or not len(points):
        return torch.full_like(points, USUAL_HALF)
    distance, nearest = torch.cdist(points, found.centre.cpu()).min(1)
    half = found.half.cpu()[nearest]
    return half.where(distance[:, None] < half.amax(1, keepdim=True), USUAL_HALF)


def _size(planes: Tensor) -> Tensor:
    """(width, height)."""
    return torch.tensor(planes.shape[:0:-1])
