"""The connected components of images' foregrounds, and the lone parts among them."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from probvc.nn.rich.frames import through
from probvc.nn.rich.templates import SIDE, SPREAD


class Component(NamedTuple):
    """Lengths are in pixels."""

    mask: NDArray[np.float32]
    pixels: NDArray[np.float32]
    centre: NDArray[np.float64]
    spread: float  # the root mean square distance of its foreground from its centre
    reach: float
    thickness: float  # the radius of the largest disc within it
    heart: NDArray[np.float32]  # the contrast at the middle of that disc
    core_spread: float  # of the foreground that has that hue
    core_share: float


class CutOuts(NamedTuple):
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


def _components_of(
    image: NDArray[np.float32], contrast: NDArray[np.float32], foreground: NDArray[np.bool_]
) -> list[Component]:
    """Foreground that a gap of two pixels does not divide, and that the image's edge does not cut."""
    labels, _ = ndimage.label(ndimage.binary_dilation(foreground), np.ones((3, 3)))
    components = []
    for number, box in enumerate(ndimage.find_objects(labels), start=1):
        region, pixels = labels[box] == number, contrast[:, *box]
        if any(side.start == 0 or side.stop == len(foreground) for side in box) or (region & foreground[box]).sum() < 4:
            continue
        strength = np.abs(pixels).max(0) * region
        mask = np.clip(strength / (0.5 * np.quantile(strength[region & foreground[box]], 0.75)), 0, 1)
        mask = (mask * (mask > 0.1)).astype(np.float32)
        depth = ndimage.distance_transform_edt(np.pad(ndimage.binary_fill_holes(mask > 0.5), 1))[1:-1, 1:-1]
        deepest = np.unravel_index((depth * (mask == 1)).argmax(), mask.shape)
        # A soft edge blends a colour with the background, and shadow blends it with black.
        core = mask * (_same_hue(pixels, deepest) | _same_hue(image[:, *box], deepest))
        heart = pixels[:, *deepest]
        straight, thickness, share = pixels * region / np.maximum(mask, 0.1), depth.max() - 0.5, core.sum() / mask.sum()
        components.append(Component(mask, straight, *_extent(mask), thickness, heart, _extent(core)[1], share))
    return components


def _same_hue(pixels: NDArray[np.float32], at: tuple[Any, ...]) -> NDArray[np.bool_]:
    """The pixels that are nearly a multiple of the one `at` a place."""
    direction, length = pixels[:, *at] / (np.linalg.norm(pixels[:, *at]) + 1e-6), np.linalg.norm(pixels, axis=0)
    return length**2 - np.tensordot(direction, pixels, 1) ** 2 < (0.02 + 0.1 * length) ** 2


def _extent(mask: NDArray[np.float32]) -> tuple[NDArray[np.float64], float, float]:
    """The centre (row, column) of some foreground, and its root mean square and greatest distance from there."""
    points, weights = np.argwhere(mask > 0) + 0.5, mask[mask > 0]
    centre = np.average(points, 0, weights)
    distance = np.linalg.norm(points - centre, axis=1)
    return centre, math.sqrt(np.average(distance**2, weights=weights)), distance.max()


def find_components(views: Iterable[tuple[Any, ...]]) -> list[Component]:
    """Those of each view (image, contrast, foreground), without the tiny or faint."""
    components = [component for view in views for component in _components_of(*view)]
    areas = np.sort([each.mask.sum() for each in components] or [0])
    usual = areas[np.searchsorted(areas.cumsum(), areas.sum() / 2)]  # half of all foreground lies in smaller components
    faintest = 0.35 * np.median([abs(each.heart).max() for each in components] or [0])
    return [each for each in components if each.mask.sum() > 0.08 * usual and abs(each.heart).max() > faintest]


def lone_parts(components: list[Component]) -> list[Component]:
    """The smallest components, unless even they are made of several parts."""
    least = np.quantile([each.spread for each in components] or [0], 0.1)
    smallest = [each for each in components if 0.7 * least < each.spread < 1.3 * least]
    plain = torch.tensor([each.core_share > 0.85 for each in smallest])
    if plain.sum() > 0.45 * len(smallest):
        # Two parts may share a hue by chance. Then most components of that outline have two.
        plain &= plain[_look_alikes(cut_out(smallest).mask, 6)].float().mean(1) > 0.6
        return list(itertools.compress(smallest, plain))
    # Where a part may have many hues, a second hue is no sign of a second part, but a thin waist is.
    stout = [each for each in smallest if each.core_share > 0.85 or each.spread < 1.1 * each.thickness]
    return stout if len(stout) > 0.35 * len(smallest) else []


def _look_alikes(masks: Float[Tensor, "n 1 side side"], count: int) -> Int[Tensor, "n count"]:
    """For each mask, itself and the others that are most like it at their best angle."""
    turns = pad(torch.arange(24.0)[:, None] * math.pi / 12, (3, 0))
    turned = through(masks[None, :, 0].expand(len(turns), -1, -1, -1), turns, SIDE).flatten(2)
    return torch.cdist(turned[:1], turned).amin(0).topk(min(count, len(masks)), largest=False).indices


def cut_out(components: list[Component]) -> CutOuts:
    """Each component, centred and scaled as a template is."""
    patches = [torch.zeros(0, 4, SIDE, SIDE)]
    for component in components:
        side = max(component.mask.shape) + 2
        layers = np.concatenate([component.mask[None], component.mask * component.pixels])
        square = np.pad(layers, [(0, 0), *((1, side - 1 - length) for length in component.mask.shape)])
        y, x = 2 * (component.centre + 1) / side - 1
        frame = torch.tensor([[x, y, math.log(2 * component.spread / SPREAD / side), 0]], dtype=torch.float32)
        patches.append(through(torch.from_numpy(square).float()[None], frame, SIDE))
    mask, masked = torch.cat(patches).split([1, 3], 1)
    return CutOuts(mask, masked / mask.clamp(min=0.05))
