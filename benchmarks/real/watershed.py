"""What a user would do without probvc: take away the background, threshold, and split blobs by watershed.

Labels of the val split choose its scale and one of its 96 settings, as a user would choose them by eye.
"""

import functools
import itertools
from typing import NamedTuple

import centres
import numpy as np
from layout import boxes_of
from overlaps import score_boxes
from PIL import Image
from scipy import ndimage
from skimage import feature, filters, measure, segmentation
from truth import has_only_centres, true_boxes, usual_width

WIDTH = 20  # images are shrunk until their usual object is no wider
TUNING_IMAGES = 16


class Settings(NamedTuple):
    median_image: np.ndarray
    shrink: float
    contrast: str
    threshold: str | float
    radius: int
    """How far apart the seeds of two objects must be. With 0, blobs are not split."""


def read(path, shrink):
    """The shrunken image, and its own width and height."""
    image = Image.open(path).convert("RGB")
    small = image.resize([round(side / shrink) for side in image.size], Image.BOX)
    return np.asarray(small, np.float32) / 255, np.array(image.size)


def local_median(image):
    small = ndimage.median_filter(image[::8, ::8], (11, 11, 1))
    return ndimage.zoom(small, (8, 8, 1), order=1)[: image.shape[0], : image.shape[1]]


def difference(image, background):
    return abs(image - background).max(-1)


CONTRASTS = {
    "from the local median": lambda image, _: difference(image, local_median(image)),
    "from the median colour": lambda image, _: difference(image, np.median(image, (0, 1))),
    "from the brightest colour": lambda image, _: difference(image, np.percentile(image, 90, (0, 1))),
    "from the median image": lambda image, usual: difference(image, usual if usual.shape == image.shape else 0),
    "brighter": lambda image, _: (image - local_median(image)).mean(-1),
    "darker": lambda image, _: (local_median(image) - image).mean(-1),
    "redder": lambda image, _: image @ (1, -1, 0),
    "greener": lambda image, _: image @ (-1, 2, -1),
}


def segment(contrast, threshold, radius):
    """A label image, without specks."""
    mask = contrast > (filters.threshold_otsu(contrast) if threshold == "otsu" else threshold)
    if radius:
        mask = ndimage.binary_fill_holes(mask)
        distance = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask), 1)
        peaks = feature.peak_local_max(distance, radius, threshold_abs=radius / 4, exclude_border=False)
        markers = np.zeros(mask.shape, int)
        markers[tuple(peaks.T)] = np.arange(len(peaks)) + 1
        labels = segmentation.watershed(-distance, markers, mask=mask)
    else:
        labels = measure.label(mask)
    return labels * (np.bincount(labels.ravel()) >= max(6, radius**2 / 2))[labels]


def labels_in(path, settings):
    """The label image of a file, at its own size."""
    image, size = read(path, settings.shrink)
    labels = segment(CONTRASTS[settings.contrast](image, settings.median_image), settings.threshold, settings.radius)
    return enlarged(labels, size)


def enlarged(labels, size):
    return np.asarray(Image.fromarray(labels.astype(np.int32)).resize(size.tolist(), Image.NEAREST))


def centres_in(folder, *settings):
    """The centres in each of a folder's files."""
    return {
        path.name: centres.of_boxes(boxes_of(labels_in(path, Settings(*settings)))) for path in sorted(folder.iterdir())
    }


@functools.cache
def tune(folder):
    """The `Settings` with the best box F1, or the best F1 of centres if the set has only those."""
    shrink, truth = max(1, usual_width(folder) / WIDTH), true_boxes(folder, "val")
    train = [read(path, shrink)[0] for path in sorted((folder / "train").iterdir())[::5]]
    usual = np.median([image for image in train if image.shape == train[0].shape], 0)
    val = {name: read(folder / "val" / name, shrink) for name in sorted(truth)[:TUNING_IMAGES]}
    contrasts = {kind: {name: find(val[name][0], usual) for name in val} for kind, find in CONTRASTS.items()}
    by_centres = has_only_centres(folder)

    def f1(settings):
        kind, threshold, radius = settings
        found = {
            name: boxes_of(enlarged(segment(contrast, threshold, radius), val[name][1]))
            for name, contrast in contrasts[kind].items()
        }
        if by_centres:
            return centres.score({name: centres.of_boxes(found[name]) for name in found}, folder / "val.json")["f1"]
        return score_boxes((found[name], truth[name]) for name in found)["box_f1"]

    return Settings(usual, shrink, *max(itertools.product(CONTRASTS, ("otsu", 0.08, 0.2), (0, 4, 8, 14)), key=f1))
