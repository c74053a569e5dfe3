"""What a user would do without probvc: take away the background, threshold, and split blobs by watershed.

Its 48 settings are tuned on 16 labelled images of the val split, as a user would tune them by eye.
"""

import itertools

import numpy as np
from centres import score
from PIL import Image
from scipy import ndimage
from skimage import feature, filters, measure, segmentation

SIDE = 256


def read(path):
    image = Image.open(path).convert("RGB")
    scale = max(max(image.size) / SIDE, 1)
    return np.asarray(image.resize([round(side / scale) for side in image.size], Image.BOX), np.float32) / 255, scale


def local_median(image, _):
    small = ndimage.median_filter(image[::8, ::8], (11, 11, 1))
    return ndimage.zoom(small, (8, 8, 1), order=1)[: image.shape[0], : image.shape[1]]


BACKGROUNDS = {
    "local median": local_median,
    "one colour": lambda image, _: np.median(image, (0, 1)),
    "brightest": lambda image, _: np.percentile(image, 90, (0, 1)),
    "median image": lambda image, usual: usual if usual.shape == image.shape else 0,
}


def centres(contrast, threshold, radius):
    mask = contrast > (filters.threshold_otsu(contrast) if threshold == "otsu" else threshold)
    if radius:
        mask = ndimage.binary_fill_holes(mask)
    labels = measure.label(mask)
    if radius:
        distance = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask), 1)
        peaks = feature.peak_local_max(distance, radius, threshold_abs=radius / 4, exclude_border=False)
        markers = np.zeros(mask.shape, int)
        markers[tuple(peaks.T)] = np.arange(len(peaks)) + 1
        labels = segmentation.watershed(-distance, markers, mask=mask)
    ids = np.flatnonzero(np.bincount(labels.ravel())[1:] >= max(6, radius**2 / 2)) + 1
    return np.array(ndimage.center_of_mass(mask, labels, ids)).reshape(-1, 2)[:, ::-1] + 0.5


def centres_in(folder, usual, ground, threshold, radius):
    """The centres in each of a folder's files."""
    found = {}
    for path in sorted(folder.iterdir()):
        image, scale = read(path)
        found[path.name] = centres(abs(image - BACKGROUNDS[ground](image, usual)).max(-1), threshold, radius) * scale
    return found


def tune(folder):
    """The arguments of `centres_in`, for a set that sets.py or atari.py has laid out."""
    train = [read(path)[0] for path in sorted((folder / "train").iterdir())[::5]]
    usual = np.median([image for image in train if image.shape == train[0].shape], 0)
    val = {path.name: read(path) for path in sorted((folder / "val").iterdir())[:16]}
    contrasts = {
        ground: [(name, abs(image - find(image, usual)).max(-1), scale) for name, (image, scale) in val.items()]
        for ground, find in BACKGROUNDS.items()
    }

    def f1(settings):
        found = {name: centres(each, *settings[1:]) * scale for name, each, scale in contrasts[settings[0]]}
        return score(found, folder / "val.json")["f1"]

    return usual, *max(itertools.product(BACKGROUNDS, ("otsu", 0.08, 0.2), (0, 4, 8, 14)), key=f1)


def tuned_scores(folder):
    return score(centres_in(folder / "test", *tune(folder)), folder / "test.json")
