"""What a user would mark in a set's validation images: three examples, or every object of a few images."""

import csv
import json
import os
import shutil

import numpy as np
from centres import of_boxes


def draw_examples(folder, seed):
    """Three (image's path, box), around objects in full view whose area is within twice the median."""
    coco = json.loads((folder / "val.json").read_text())
    images, usual = {each["id"]: each for each in coco["images"]}, np.median([a["area"] for a in coco["annotations"]])
    suitable = []
    for each in coco["annotations"]:
        image, (x, y, w, h) = images[each["image_id"]], each["bbox"]
        if 0.5 < w * h / usual < 2 and min(x, y, image["width"] - x - w, image["height"] - y - h) > 1:
            suitable.append((folder / "val" / image["file_name"], (x, y, w, h)))
    return [suitable[at] for at in np.random.default_rng(seed).choice(len(suitable), 3, replace=False)]


def write_examples(folder, seed, out):
    """Link the training images and those with the examples into `out`/images. Returns that, and the examples' CSV."""
    examples, images, table = draw_examples(folder, seed), out / "images", out / "examples.csv"
    shutil.rmtree(images, ignore_errors=True)
    images.mkdir(parents=True)
    for path in {*(folder / "train").iterdir(), *(path for path, _ in examples)}:
        os.symlink(path.resolve(), images / path.name)
    rows = [(path.name, *(f"{edge:.1f}" for edge in (x, y, x + w, y + h))) for path, (x, y, w, h) in examples]
    with table.open("w") as file:
        csv.writer(file, lineterminator="\n").writerows([("image", "xmin", "ymin", "xmax", "ymax"), *rows])
    return images, table


def draw_labels(truth, count, seed, points, path):
    """Write the labels of `count` random images, as COCO or as a CSV of points, and return the file."""
    coco = json.loads(truth.read_text())
    images = [coco["images"][index] for index in np.random.default_rng(seed).permutation(len(coco["images"]))[:count]]
    files, kinds = {each["id"]: each["file_name"] for each in images}, {c["id"]: c["name"] for c in coco["categories"]}
    marked = [each for each in coco["annotations"] if each["image_id"] in files]
    path.parent.mkdir(parents=True, exist_ok=True)
    if not points:
        (path := path.with_suffix(".json")).write_text(json.dumps(coco | {"images": images, "annotations": marked}))
        return path
    rows = [(files[each["image_id"]], *of_boxes(each["bbox"])[0], kinds[each["category_id"]]) for each in marked]
    (path := path.with_suffix(".csv")).write_text(
        "image,x,y,class\n" + "".join("{},{},{},{}\n".format(*r) for r in rows)
    )
    return path


def label_flags(labels):
    """The flags with which `teach` takes the file that `draw_labels` wrote."""
    return ["--labels", labels, *["--ignore", "display"] * ('"display"' in labels.read_text())]
