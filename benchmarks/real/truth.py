"""Read the labels of a set that sets.py or atari.py laid out."""

import json

import numpy as np


def true_boxes(folder, split):
    """Each image's boxes [objects, 4], as x, y, width and height, by its file name."""
    coco = json.loads((folder / f"{split}.json").read_text())
    boxes = {image["id"]: [] for image in coco["images"]}
    for each in coco["annotations"]:
        boxes[each["image_id"]].append(each["bbox"])
    return {image["file_name"]: np.reshape(boxes[image["id"]], (-1, 4)) for image in coco["images"]}


def usual_width(folder):
    """The side of a square as large as the median box of the validation images."""
    return np.median(np.concatenate(list(true_boxes(folder, "val").values()))[:, 2:].prod(1)) ** 0.5


def has_only_centres(folder):
    """Whether its boxes are too rough to overlap: CLEVR's are guessed, and the games' are read from their memory."""
    categories = json.loads((folder / "val.json").read_text())["categories"]
    return folder.name == "clevr" or any(each["name"] == "display" for each in categories)
