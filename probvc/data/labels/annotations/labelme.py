"""labelme: a JSON file for each image. One without shapes labels its image as empty."""

import base64
import io
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from probvc.data.formats import limits
from probvc.data.formats.pictures import decoding
from probvc.data.formats.text import read_text
from probvc.data.labels.annotations import geometry
from probvc.data.labels.annotations.geometry import Object, Shape, numbers, parsing
from probvc.data.labels.annotations.index import ImageIndex
from probvc.data.labels.annotations.json_files import has_keys


def read(files: Sequence[Path], index: ImageIndex) -> None:
    index.upright, contents = True, {}  # labelme applies the EXIF orientation
    for file in files:
        if has_keys(text := read_text(file), "shapes", "imagePath"):
            with parsing(file):
                contents[file] = json.loads(text) | {"imageData": None}
    for file, name in index.match_either({file: str(each.get("imagePath")) for file, each in contents.items()}).items():
        with parsing(file):
            size = numbers(contents[file].get(side) or 0 for side in ("imageHeight", "imageWidth"))
            canvas = index.canvas(name, size, file)
            objects = geometry.grouped(
                (shape.get("group_id"), each | {"crowd": shape["label"] == "__ignore__"})
                for shape in contents[file]["shapes"]
                if shape["label"] != "_background_"
                for each in _objects(shape, canvas, file, index)
            )
        index.add(name, objects, file)


def _objects(shape: dict[str, Any], canvas: Shape, file: Path, index: ImageIndex) -> Iterator[Object]:
    form, kind = shape.get("shape_type") or "polygon", str(shape["label"] or "")
    points = [numbers((x, y)) for x, y in shape["points"]]
    if form in ("point", "points"):
        yield from (geometry.from_point(x, y, kind) for x, y in points)
    elif form == "rectangle":
        (left, top), (right, bottom) = np.min(points, 0).tolist(), np.max(points, 0).tolist()
        yield geometry.from_corners(left, top, right, bottom, kind)
    elif form == "circle":
        centre, rim = points
        yield geometry.from_ellipse(centre, [math.dist(centre, rim)] * 2, 0, canvas, kind)
    elif form == "mask":
        with decoding(file), Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]) as picture:
            limits.check(f"a mask in {file}", picture.width * picture.height, 4 * math.prod(canvas), "pixels")
            patch = np.asarray(picture.convert("L"))
        yield geometry.from_patch(patch, int(points[0][0]), int(points[0][1]), canvas, kind)
    elif form in ("polygon", "rotation", "oriented_rectangle"):
        yield geometry.from_polygons([points], canvas, kind)
    else:
        index.shapeless[form] += 1
