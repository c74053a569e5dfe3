"""Vary each concept of an image in turn."""

import warnings

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from probvc.errors import InputError, need, whole_number
from probvc.guides.vct.guide import ConceptGuide
from probvc.inference.arguments import guide_or_run
from probvc.inference.vct.swaps import mix
from probvc.models.images import Images, as_images
from probvc.neighbours import short_path

_MOST_STEPS = 1000


@guide_or_run
@torch.no_grad()
def traverse(
    guide: ConceptGuide, x: Images, examples: Images, steps: int = 9
) -> Float[Tensor, "concepts steps 3 side side"]:
    """One image, redrawn as each concept runs through the values that it takes in some examples.

    A straight line would not do: a hue is a circle, and a token of shapes has gaps that decode to nothing real.

    Args:
        guide: The guide of a VCT or a β-VAE.
        x: One image [1, 3, H, W] in [0, 1].
        examples: Some hundreds of images like those of training.
        steps: Pictures for each concept.

    Returns:
        A row of images in [0, 1] for each of `guide.groups()`.

    Example:
        >>> import probvc
        >>> run, x = probvc.load("vct-room"), probvc.data.load("room", "test").images(range(50))
        >>> traverse(run, x[:1], x, steps=5).shape[1:]
        torch.Size([5, 3, 64, 64])
    """
    need(guide, ConceptGuide, "traverse needs the guide of a VCT or β-VAE run")
    x, examples = as_images(x, guide), as_images(examples, guide)
    steps = whole_number(steps, "steps", least=0, most=_MOST_STEPS)
    if len(x) != 1 or steps < 2:
        raise InputError(f"traverse takes one image and at least two steps, not {len(x)} and {steps}")
    if not guide.groups():
        raise InputError("this run has no concepts to vary")
    own, others = guide.encode(x).repeat(steps, 1, 1), torch.cat([guide.encode(part) for part in examples.split(32)])
    paths = ((group, tour(others[:, group].flatten(1).cpu().numpy(), steps)) for group in guide.groups())
    return torch.stack([guide.model.decode(mix(own, others[path], group)) for group, path in paths])


def tour(points: NDArray[np.floating], steps: int) -> list[int]:
    """So many of `points` [n, dim] that stand for the rest, by k-means, in the order of a short path through them."""
    from scipy.spatial.distance import cdist
    from sklearn.cluster import KMeans

    count = min(steps, len(np.unique(points, axis=0)))
    with warnings.catch_warnings(action="ignore"):  # of too few clusters, where points differ only by rounding
        stops = KMeans(count, n_init=3, random_state=0).fit(points).transform(points).argmin(0)
    path = stops[short_path(cdist(points[stops], points[stops]))]
    if points[path[0], 0] > points[path[-1], 0]:  # so that one number runs upward
        path = path[::-1]
    return path[np.arange(steps) * count // steps].tolist()
