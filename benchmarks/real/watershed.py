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


def backgrounds(image, usual):
    small = ndimage.median_filter(image[::8, ::8], (11, 11, 1))
    yield "local median", ndimage.zoom(small, (8, 8, 1), order=1)[: image.shape[0], : image.shape[1]]
    yield "one colour", np.median(image, (0, 1))
    yield "brightest", np.percentile(image, 90, (0, 1))
    yield "median image", usual if usual.shape == image.shape else 0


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


def tuned_scores(folder):
    """On the test split of a set that sets.py or atari.py has laid out."""
    train = [read(path)[0] for path in sorted((folder / "train").iterdir())[::5]]
    usual = np.median([image for image in train if image.shape == train[0].shape], 0)

    def contrasts(split, count=None):
        for path in sorted((folder / split).iterdir())[:count]:
            image, scale = read(path)
            yield path.name, scale, {name: abs(image - ground).max(-1) for name, ground in backgrounds(image, usual)}

    def figures(images, split, ground, threshold, radius):
        return score(
            {name: centres(each[ground], threshold, radius) * scale for name, scale, each in images},
            folder / f"{split}.json",
        )

    val = list(contrasts("val", 16))
    best = max(
        itertools.product(val[0][2], ("otsu", 0.08, 0.2), (0, 4, 8, 14)),
        key=lambda settings: figures(val, "val", *settings)["f1"],
    )
    return figures(contrasts("test"), "test", *best)
