"""The connected components of images' foregrounds, and the usual object's width that they imply."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage
from torch import Tensor

from probvc.nn.rich.contrast import usual_difference

_LONG = 2.0  # the elongation from which an object's width is stretched ...
_MOST_STRETCH = 1.25  # ... by at most this, or two that lie side by side would share a cell


class Component(NamedTuple):
    area: int
    width: float  # of a disc that is spread as widely
    solidity: float  # 1 for an ellipse, and less for a cluster
    cut: bool  # by the image's edge
    elongation: float  # its length over its breadth


def components(difference: Float[Tensor, "3 height width"]) -> Iterator[Component]:
    """Those of an image less its background."""
    strength = ndimage.gaussian_filter(difference.square().sum(0).sqrt().numpy(), 0.7)
    foreground = ndimage.binary_fill_holes(strength > 0.45 * float(usual_difference(difference[None])))
    labels, _ = ndimage.label(foreground, np.ones((3, 3)))
    for number, box in enumerate(ndimage.find_objects(labels), start=1):
        if len(points := np.argwhere(labels[box] == number)) >= 5:
            covariance = np.cov(points.T, bias=True) + np.eye(2) / 12
            solidity = min(1.0, len(points) / (4 * math.pi * math.sqrt(np.linalg.det(covariance))))
            cut = any(side.start == 0 or side.stop == limit for side, limit in zip(box, labels.shape, strict=True))
            breadth, length = np.sqrt(np.linalg.eigvalsh(covariance))
            yield Component(len(points), math.sqrt(8 * np.trace(covariance)), solidity, cut, length / breadth)


def usual_width(differences: Iterable[Tensor]) -> float | None:
    """The mean log width around its mode, where lone objects gather. Specks, and clusters of any size, weigh little."""
    found = [each for difference in differences for each in components(difference)]
    if not (found := [each for each in found if not each.cut] or found):
        return None
    area, width, solidity, _, elongation = np.array(found).T
    log_width, weight = np.log(width), area**0.75 * solidity**2
    candidates = np.arange(log_width.min(), log_width.max() + 0.01, 0.02)
    mode = max(candidates, key=lambda each: weight @ np.exp(-0.5 * ((log_width - each) / 0.25) ** 2))
    weight *= np.exp(-0.5 * ((log_width - mode) / 0.8) ** 2)
    usual = math.exp(np.average(log_width, weights=weight / width**0.5))
    # Long, thin objects count for nearer their length, or training may settle on finding each in halves.
    return usual * np.clip(np.exp(np.average(np.log(elongation), weights=weight)) / _LONG, 1, _MOST_STRETCH)
