"""A small sample of a set's test split, for a method that is too slow for all of it."""

import numpy as np
from layout import mask_path, write_labels, write_scenes
from PIL import Image
from truth import true_boxes, usual_width

CROPS = 2
WIDTHS = 10  # a crop's side, in usual objects


def window(folder, image, box):
    """The (left, top, right, bottom) of a crop that lies in the image, and is centred on the box if it can be."""
    size = np.minimum(round(WIDTHS * usual_width(folder)), image.size)
    corner = np.clip(np.add(box[:2], np.divide(box[2:], 2)) - size / 2, 0, image.size - size).astype(int)
    return *corner.tolist(), *(corner + size).tolist()


def write_crops(folder, out):
    """Lay out a test split in `out`, of crops around a random object in each of a few random images.

    An object that a crop cuts is kept, like those at the edge of a whole image, if a quarter of its box is inside.
    """
    random, truth = np.random.default_rng(0), true_boxes(folder, "test")

    def scenes():
        for name in random.choice([name for name, boxes in truth.items() if len(boxes)], CROPS, replace=False).tolist():
            image, boxes = Image.open(folder / "test" / name), truth[name]
            area = window(folder, image, random.choice(boxes))
            corners = np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
            start, end = corners.clip(area[:2], area[2:]) - area[:2]
            kept = np.hstack([start, end - start])[(end - start).prod(1) >= boxes[:, 2:].prod(1) / 4]
            if mask_path(folder, name).exists():
                write_labels(mask_path(out, name), Image.open(mask_path(folder, name)).crop(area))
            yield "test", name, image.crop(area), [(*box, "object") for box in kept]

    write_scenes(out, scenes())
    return out
