"""Small pictures, and helpers, for the tests of folders as people keep them."""

import numpy as np
from PIL import Image

SHADES = np.arange(0, 256, 5).repeat(2).reshape(8, 13)  # from 0 to 255
COLOURS = np.stack([SHADES, 255 - SHADES, SHADES // 3], -1)
LABELS = np.zeros((12, 16), np.uint8)
LABELS[1:4, 1:4], LABELS[6:9, 2:6], LABELS[3:7, 9:13] = 1, 2, 3
PICTURE = np.uint8(20 + 70 * LABELS)


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)


def names(source):
    return [source.name(index) for index in range(len(source))]
