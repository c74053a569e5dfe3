"""Find the fixed scenes behind some images of one shape, without the objects in front of them."""

import itertools
import warnings

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy import ndimage
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn.functional import pad

from probvc.nn.rich.contrast import usual_difference
from probvc.nn.rich.lighting import fit_light, light
from probvc.nn.rich.tiles import resample
from probvc.training.rich.pixels.components import components

Stack = Float[Tensor, "n 3 height width"]
Plane = Float[Tensor, "3 height width"]
Groups = list[Int[Tensor, " members"]]

FEWEST = 8  # images of one scene; the median of fewer would hold their objects
_MOST_SCENES = 8
_SMALL_SIDE = 96


def group_by_scene(x: Stack, count: int | None) -> Groups:
    """The images of each of `count` scenes. By default, of as many as predict held-out images clearly better."""
    zoom = min(1, _SMALL_SIDE / max(x.shape[2:]))
    x = resample(x, (max(1, round(zoom * x.shape[2])), max(1, round(zoom * x.shape[3]))))
    if count is not None:
        return _clusters(x, count) if count else []
    best: Groups = []
    if len(x) < FEWEST:
        return best
    least, clearest = _errors(x[1::4])
    for count in range(1, min(_MOST_SCENES, len(x) // FEWEST) + 1):
        groups = [group for group in _clusters(x, count) if len(group) >= FEWEST]
        if len(groups) <= len(best):
            continue
        scenes = torch.stack([x[group[group % 4 != 1].tolist() or group].median(0).values for group in groups])
        # Scenes that differ in few pixels are one scene, with its objects in their usual places.
        if any(((a - b).abs().amax(0) > 0.08).float().mean() < 0.12 for a, b in itertools.combinations(scenes, 2)):
            continue
        if all(map(_holds_only_objects, scenes)):
            continue
        nearest = torch.cdist(x[1::4].flatten(1), scenes.flatten(1), p=1).argmin(1)
        mean, clear = _errors(x[1::4] - scenes[nearest])
        # The median of a crowd of objects also lowers the mean error, but it spoils the clear pixels.
        if mean < (0.95 if len(groups) == 1 else 0.8) * least and clear < clearest + 0.002:
            best, least = groups, mean
    return best


def _clusters(x: Stack, count: int) -> Groups:
    with warnings.catch_warnings(action="ignore"):  # that some images are equal
        labels = KMeans(min(count, len(x)), n_init=3, random_state=0).fit_predict(resample(x, (16, 16)).flatten(1))
    groups = [torch.from_numpy(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    return list(itertools.islice(itertools.cycle(groups), count))


def _holds_only_objects(scene: Plane) -> bool:
    """Whether it is a plain ground with blobs on it: objects that keep their places, as centred specimens do."""
    found = list(components(scene - light(fit_light(scene[None], "either")[0], (scene.shape[1], scene.shape[2]))))
    blobs = (each for each in found if not each.cut and each.solidity > 0.85 and each.area < 0.2 * scene[0].numel())
    return sum(each.area for each in blobs) >= 0.8 * sum(each.area for each in found)


def _errors(x: Stack) -> tuple[float, float]:
    """What uneven light leaves unexplained: on average, and in the clearest pixels of the usual image."""
    errors = (x - light(fit_light(x, "either"), (x.shape[2], x.shape[3]))).abs().mean(1).flatten(1)
    return float(errors.mean()), float(errors.quantile(0.3, 1).median())


def fit_scene(x: Stack, width: float) -> tuple[Float[Tensor, "2 3 height width"], Float[Tensor, "height width"]]:
    """Each pixel's usual and second colour, and how often it shows the second, among objects `width` pixels wide.

    Backgrounds is told from objects by its colour, which it shares with a good part of its surroundings.
    """
    median = x.median(0).values
    unit = float(usual_difference(x[:10] - median).median())
    scene = _without_still_objects(median, width, unit)
    changed = torch.stack([_distance(image, scene) > 0.2 * unit for image in x])
    second = x.where(changed[:, None], torch.nan).nanmedian(0).values.nan_to_num()
    share = (changed & torch.stack([_distance(image, second) < 0.05 * unit for image in x])).float().mean(0)
    switches = (share > 0.015) & (_distance(second, scene) > 0.5 * unit)
    switches &= _share_nearby(second, scene, width, 0.05 * unit) > 0.15
    return torch.stack([scene, second.where(switches, scene)]), share * switches


def _without_still_objects(scene: Plane, width: float, unit: float) -> Plane:
    """Paint over each thing of an object's size and of a rare colour that stands alone: an object that never moved."""
    rare = (_share_nearby(scene, scene, width, 0.15 * unit) < 0.1).numpy()
    labels, thickness = ndimage.label(rare, np.ones((3, 3)))[0], ndimage.distance_transform_edt(rare)
    scene = scene.clone()
    for number, box in enumerate(ndimage.find_objects(labels), start=1):
        if (labels[box] == number).mean() < 0.3:  # a frame or a fence
            continue
        box = tuple(slice(max(0, side.start - 2), side.stop + 2) for side in box)
        thing, patch = labels[box] == number, scene[:, *box]
        sized = max(thing.shape) - 4 <= 3 * width and thing.sum() >= 0.2 * width**2
        if not sized or thickness[box][thing].max() <= max(1, 0.125 * width):  # lettering and lines are background
            continue
        thing = ndimage.binary_dilation(thing)
        ring = patch[:, torch.from_numpy(ndimage.binary_dilation(thing) & ~thing)]
        if ring.numel() and (_distance(ring, around := ring.median(1, True).values) < 0.15 * unit).float().mean() > 0.7:
            patch[:, torch.from_numpy(thing)] = around
    return scene


def _share_nearby(colors: Plane, scene: Plane, width: float, tolerance: float) -> Float[Tensor, "height width"]:
    """For each pixel, the share of the scene within a few objects' widths that has that pixel's colour in `colors`."""
    reach, (rows, columns) = int(2.5 * width), scene.shape[1:]
    padded, shifts = pad(scene, [reach] * 4, mode="replicate"), np.linspace(0, 2 * reach, 12).round().astype(int)
    alike = torch.zeros(rows, columns)
    for top, left in itertools.product(shifts, shifts):
        alike += _distance(padded[:, top : top + rows, left : left + columns], colors) < tolerance
    return alike / len(shifts) ** 2


def _distance(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square().sum(0).sqrt()
