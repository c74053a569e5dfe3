"""Read files out of clones, and write them as a set of scenes."""

import io
import json
import subprocess
import sys
import tarfile
import zlib

import numpy as np
from PIL import Image
from scipy import ndimage


def files(clones, repo, commit, *paths):
    """{path: bytes} for the given folders of one commit."""
    homes = clones / repo.replace("/", "+"), clones / repo.partition("/")[2]
    heads = sorted((head for home in homes for head in home.rglob("HEAD")), key=lambda head: len(head.parts))
    if not heads:
        sys.exit(f"no clone of {repo} in {clones}; run git clone https://github.com/{repo} there")
    archive = subprocess.run(
        ["git", "--git-dir", heads[0].parent, "archive", commit, *paths], capture_output=True, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}


def picture(content):
    return Image.open(io.BytesIO(content)).convert("RGB")


def array(content):
    return np.asarray(Image.open(io.BytesIO(content)))


def split_of(name):
    return {0: "val", 1: "test"}.get(zlib.crc32(name.encode()) % 5, "train")


def boxes_of(labels):
    """The (x, y, width, height) of each object in a label image."""
    spans = filter(None, ndimage.find_objects(labels.astype(np.int32)))
    return [(x.start, y.start, x.stop - x.start, y.stop - y.start) for y, x in spans]


def yolo_boxes(content, image, categories):
    """Boxes from rows of `class x y width height`, which give the centre and the size as shares of the image."""
    boxes = []
    for row in filter(str.strip, content.decode().splitlines()):
        category, x, y, w, h = map(float, row.split())
        box = (x - w / 2) * image.width, (y - h / 2) * image.height, w * image.width, h * image.height
        boxes.append((*box, categories[int(category)]))
    return boxes


def mask_path(folder, name):
    """Where a set keeps the label image of the image `name`, if it has outlines."""
    return (folder / "masks" / name).with_suffix(".png")


def write_labels(path, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(labels, np.uint16)).save(path)


def write_scenes(out, scenes):
    """`scenes` yields (split, file name, image, boxes); a box is (x, y, width, height, category)."""
    coco = {split: {"images": [], "annotations": []} for split in ("val", "test")}
    categories = {}
    for split, name, image, boxes in scenes:
        (out / split).mkdir(parents=True, exist_ok=True)
        image.save(out / split / name, quality=95)
        if split == "train":
            continue
        images, annotations = coco[split].values()
        images.append({"id": len(images) + 1, "file_name": name, "width": image.width, "height": image.height})
        for *box, category in boxes:
            box, number = [float(side) for side in box], categories.setdefault(category, len(categories) + 1)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": len(images),
                    "category_id": number,
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": 0,
                }
            )
    for split, content in coco.items():
        content["categories"] = [{"id": number, "name": name} for name, number in categories.items()]
        (out / f"{split}.json").write_text(json.dumps(content))
