"""A look at some training images before the first step, which settles what a user would otherwise tune by hand.

It takes away each image's smooth background and measures the islands of ink that remain. The smallest islands are
usually lone parts: they give the parts' size, and the dreams borrow them until the templates have formed.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from probvc.config import SMALLEST_WINDOW, RICHConfig
from probvc.nn.background import Background
from probvc.nn.frames import through
from probvc.nn.templates import SIDE, SPREAD

_BLACK = 0.03


class Specimens(NamedTuple):
    """Lone parts, each in a template's frame. A colour here is a contrast: the colour less the background's."""

    mask: Float[Tensor, "n 1 side side"]
    pixels: Float[Tensor, "n 3 side side"]

    @property
    def color(self) -> Float[Tensor, "n 3 1 1"]:
        return (self.mask * self.pixels).sum((2, 3), keepdim=True) / self.mask.sum((2, 3), keepdim=True)

    @property
    def shade(self) -> Float[Tensor, "n 1 side side"]:
        """Each point's brightness, as a multiple of its part's colour."""
        return (self.pixels * self.color).sum(1, keepdim=True) / (self.color.square().sum(1, keepdim=True) + 1e-6)

    def variances(self) -> tuple[float, float]:
        """Inside the parts, away from their edges: of the shade, and of the colour that no shade explains."""
        inside = -max_pool2d(-self.mask, 5, 1, 2) > 0.3
        shade = self.mask * self.shade
        shade = (shade - (shade * inside).sum((2, 3), True) / inside.sum((2, 3), True).clamp(min=1)).square()
        off_hue = (self.pixels - self.shade * self.color).square().sum(1, keepdim=True)
        return (float(shade[inside].mean()), float(off_hue[inside].mean())) if inside.any() else (0.0, 0.0)


@dataclass(frozen=True)
class Survey:
    config: RICHConfig
    """The given one, with everything that it left open settled."""
    backgrounds: Float[Tensor, "n 3 orders orders"]
    backdrops: Float[Tensor, "some 3 size size"]
    """What the smooth backgrounds leave unexplained, between the islands."""
    palette: Float[Tensor, "colors 3"]
    """The contrast at the heart of each island."""
    specimens: Specimens


class _Island(NamedTuple):
    """Lengths are in pixels."""

    mask: NDArray[np.float32]
    pixels: NDArray[np.float32]
    centre: NDArray[np.float64]
    spread: float  # the root mean square distance of its ink from its centre
    reach: float
    thickness: float  # the radius of the largest disc within it
    heart: NDArray[np.float32]  # the contrast at the middle of that disc
    core_spread: float  # of the ink that has that hue
    core_share: float


@torch.no_grad()
def survey(x: Float[Tensor, "n 3 size size"], config: RICHConfig) -> Survey:
    vague, half = Background.vague(), x.shape[-1] / 2
    z, _ = vague.fit(x, config.sigma)
    if config.background is None:
        config = replace(config, background=bool(vague(z, 8).amax(1).flatten(1).mean(1).quantile(0.9) > _BLACK))
    contrast = x - vague(z, x.shape[-1]) if config.background else x
    strength = contrast.abs().amax(1).numpy()
    strongest = max(0.2, float(np.median(strength.max((1, 2)))))
    views = zip(x.numpy(), contrast.numpy(), strength > 0.2 * strongest, strict=True)
    islands = _without_specks([island for view in views for island in _islands(*view)])

    lone = _lone_parts(islands)
    if not (size := config.parts.size) and islands:
        spreads = [each.spread for each in lone] or [max(each.core_spread, 0.75 * each.thickness) for each in islands]
        # Too small a start recovers, and too large a one does not.
        size = _window(0.8 * np.quantile(spreads, 0.25) / SPREAD / half)
    size = size or config.levels["part"].size
    reach = np.quantile([each.reach for each in islands] or [0], 0.8) / half
    objects = config.objects.size or _window(np.clip(1.15 * reach, 2 * size, 3 * size))
    specimens = _cut_out([each for each in lone if 0.6 < each.spread / (SPREAD * size * half) < 2])
    shading, variegation = specimens.variances()
    config = replace(
        config,
        parts=replace(config.parts, size=size),
        objects=replace(config.objects, size=objects),
        groups=replace(config.groups, size=config.groups.size or _window(2 * objects)),
        textured=shading + variegation > 0.007 if config.textured is None else config.textured,
    )
    palette = torch.from_numpy(np.array([each.heart for each in islands] or np.eye(3), np.float32))
    backdrops = (
        contrast[:64] * torch.from_numpy(np.stack([_clear(each / strongest) for each in strength[:64]]))[:, None]
    )
    return Survey(config, vague.weights(z), backdrops, palette, specimens)


def _clear(strength: NDArray[np.float32]) -> NDArray[np.bool_]:
    """The pixels that are neither strong ink, nor fainter ink that joins it, nor beside either."""
    return ~ndimage.binary_dilation(ndimage.binary_propagation(strength > 0.3, mask=strength > 0.1), iterations=2)


def _islands(image: NDArray[np.float32], contrast: NDArray[np.float32], ink: NDArray[np.bool_]) -> list[_Island]:
    """Ink that a gap of two pixels does not divide, and that the image's edge does not cut."""
    labels, _ = ndimage.label(ndimage.binary_dilation(ink), np.ones((3, 3)))
    islands = []
    for number, box in enumerate(ndimage.find_objects(labels), start=1):
        region, pixels = labels[box] == number, contrast[:, *box]
        if any(side.start == 0 or side.stop == len(ink) for side in box) or (region & ink[box]).sum() < 4:
            continue
        strength = np.abs(pixels).max(0) * region
        mask = np.clip(strength / (0.5 * np.quantile(strength[region & ink[box]], 0.75)), 0, 1)
        mask = (mask * (mask > 0.1)).astype(np.float32)
        depth = ndimage.distance_transform_edt(np.pad(ndimage.binary_fill_holes(mask > 0.5), 1))[1:-1, 1:-1]
        deepest = np.unravel_index((depth * (mask == 1)).argmax(), mask.shape)
        # A soft edge blends a colour with the background, and shadow blends it with black.
        core = mask * (_same_hue(pixels, deepest) | _same_hue(image[:, *box], deepest))
        heart = pixels[:, *deepest]
        centre, spread, reach = _extent(mask)
        straight = pixels * region / np.maximum(mask, 0.1)
        islands.append(
            _Island(
                mask,
                straight,
                centre,
                spread,
                reach,
                depth.max() - 0.5,
                heart,
                _extent(core)[1],
                core.sum() / mask.sum(),
            )
        )
    return islands


def _same_hue(pixels: NDArray[np.float32], at: tuple[Any, ...]) -> NDArray[np.bool_]:
    """The pixels that are nearly a multiple of the one `at` a place."""
    direction, length = pixels[:, *at] / (np.linalg.norm(pixels[:, *at]) + 1e-6), np.linalg.norm(pixels, axis=0)
    return length**2 - np.tensordot(direction, pixels, 1) ** 2 < (0.02 + 0.1 * length) ** 2


def _extent(mask: NDArray[np.float32]) -> tuple[NDArray[np.float64], float, float]:
    """The centre (row, column) of some ink, and its root mean square and greatest distance from there."""
    points, weights = np.argwhere(mask > 0) + 0.5, mask[mask > 0]
    centre = np.average(points, 0, weights)
    distance = np.linalg.norm(points - centre, axis=1)
    return centre, math.sqrt(np.average(distance**2, weights=weights)), distance.max()


def _without_specks(islands: list[_Island]) -> list[_Island]:
    """Without the islands that are tiny or faint."""
    areas = np.sort([each.mask.sum() for each in islands] or [0])
    usual = areas[np.searchsorted(areas.cumsum(), areas.sum() / 2)]  # half of all ink lies in smaller islands
    faintest = 0.35 * np.median([abs(each.heart).max() for each in islands] or [0])
    return [each for each in islands if each.mask.sum() > 0.08 * usual and abs(each.heart).max() > faintest]


def _lone_parts(islands: list[_Island]) -> list[_Island]:
    """The smallest islands, unless even they are made of several parts."""
    least = np.quantile([each.spread for each in islands] or [0], 0.1)
    smallest = [each for each in islands if 0.7 * least < each.spread < 1.3 * least]
    plain = torch.tensor([each.core_share > 0.85 for each in smallest])
    if plain.sum() > 0.45 * len(smallest):
        # Two parts may share a hue by chance. Then most islands of that outline have two.
        plain &= plain[_look_alikes(_cut_out(smallest).mask, 6)].float().mean(1) > 0.6
        return list(itertools.compress(smallest, plain))
    # Where a part may have many hues, a second hue is no sign of a second part, but a thin waist is.
    stout = [each for each in smallest if each.core_share > 0.85 or each.spread < 1.1 * each.thickness]
    return stout if len(stout) > 0.35 * len(smallest) else []


def _look_alikes(masks: Float[Tensor, "n 1 side side"], count: int) -> Int[Tensor, "n count"]:
    """For each mask, itself and the others that are most like it at their best angle."""
    turns = pad(torch.arange(24.0)[:, None] * math.pi / 12, (3, 0))
    turned = through(masks[None, :, 0].expand(len(turns), -1, -1, -1), turns, SIDE).flatten(2)
    return torch.cdist(turned[:1], turned).amin(0).topk(min(count, len(masks)), largest=False).indices


def _cut_out(islands: list[_Island]) -> Specimens:
    patches = [torch.zeros(0, 4, SIDE, SIDE)]
    for island in islands:
        side = max(island.mask.shape) + 2
        layers = np.concatenate([island.mask[None], island.mask * island.pixels])
        square = np.pad(layers, [(0, 0), *((1, side - 1 - length) for length in island.mask.shape)])
        y, x = 2 * (island.centre + 1) / side - 1
        frame = torch.tensor([[x, y, math.log(2 * island.spread / SPREAD / side), 0]], dtype=torch.float32)
        patches.append(through(torch.from_numpy(square).float()[None], frame, SIDE))
    mask, masked = torch.cat(patches).split([1, 3], 1)
    return Specimens(mask, masked / mask.clamp(min=0.05))


def _window(share: float) -> float:
    return round(min(max(float(share), SMALLEST_WINDOW), 1.0), 3)
