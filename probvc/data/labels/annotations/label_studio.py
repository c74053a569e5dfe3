"""Label Studio's JSON and JSON-MIN: a task for each image, with positions in percent of the image's size."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
from numpy.typing import NDArray

from probvc.data.formats.text import read_text
from probvc.data.labels.annotations import geometry
from probvc.data.labels.annotations.geometry import Object, Shape, number, numbers, parsing
from probvc.data.labels.annotations.index import ImageIndex
from probvc.data.labels.annotations.json_files import has_keys
from probvc.data.labels.masks import count_pieces
from probvc.data.labels.names import has_image_suffix

Region = dict[str, Any]
"""A shape's position and classes, with `original_width` and `original_height`."""


def read(files: Sequence[Path], index: ImageIndex) -> None:
    index.upright = True  # browsers apply the EXIF orientation
    for file in files:
        text = read_text(file)
        if has_keys(text, "data", "annotations", "result") or has_keys(text, "annotation_id", "original_width"):
            with parsing(file):
                tasks = json.loads(text)
                _read(tasks if isinstance(tasks, list) else [tasks], file, index)


def _read(tasks: list[dict[str, Any]], file: Path, index: ImageIndex) -> None:
    written = [_image(task) for task in tasks]
    names = index.match(written, file)
    for task, name in zip(tasks, map(names.get, written), strict=True):
        if name is None:
            continue
        for regions in _annotations(task):
            objects = []
            for region in regions:
                canvas = index.canvas(name, numbers(region[f"original_{side}"] for side in ("height", "width")), file)
                objects += _objects(region, canvas, index)
            if index.objects.setdefault(name, objects) != objects:
                raise ValueError(f"{name} has several annotations that differ; keep one, or mark it as ground truth")


def _image(task: dict[str, Any]) -> str:
    """The path of a task's image, which is an upload, a URL, or /data/local-files/?d=PATH."""
    for value in task.get("data", task).values():
        if isinstance(value, str):
            url = urlsplit(value)
            path = parse_qs(url.query).get("d", [unquote(url.path)])[0]
            if has_image_suffix(path):
                return path
    return f"task {task.get('id')}"


def _annotations(task: dict[str, Any]) -> Iterator[list[Region]]:
    """The regions of each annotation that counts. A task that was skipped, or not yet done, has none."""
    if "annotations" not in task:  # JSON-MIN has one annotation in each row
        if task.get("annotation_id") and not task.get("was_cancelled"):
            lists = (value for value in task.values() if isinstance(value, list))
            yield _shapes([each for value in lists for each in value if isinstance(each, dict)])
        return
    done = [each for each in task["annotations"] if not each.get("was_cancelled")]
    for annotation in [each for each in done if each.get("ground_truth")] or done:
        # A shape and its classes may be two results with one id.
        regions: dict[Any, Region] = {}
        for at, result in enumerate(annotation["result"]):
            regions.setdefault(result.get("id", at), {}).update(result | result.get("value", {}))
        yield _shapes(list(regions.values()))


def _shapes(regions: list[Region]) -> list[Region]:
    """Without the choices that describe a whole image, and the key points of other shapes."""
    shapes = [each for each in regions if "original_width" in each and each.keys() & {"x", "points", "rle", "vertices"}]
    return [each for each in shapes if not (each.get("parentID") and "keypointlabels" in each)]


def _objects(region: Region, canvas: Shape, index: ImageIndex) -> list[Object]:
    def pixels(x: Any, y: Any) -> list[float]:
        return [number(x) * canvas[1] / 100, number(y) * canvas[0] / 100]

    kind = next((str(value[0]) for key, value in region.items() if key.endswith("labels") and value), "")
    degrees = number(region.get("rotation") or 0)
    if "rle" in region:
        mask = _brush_mask(region["rle"], canvas)
        return [geometry.from_patch(mask, 0, 0, canvas, kind) | {"pieces": count_pieces(mask)}] if mask.any() else []
    if "points" in region:
        return [geometry.from_polygons([[pixels(x, y) for x, y in region["points"]]], canvas, kind)]
    if "x" not in region:
        index.shapeless["vector"] += 1
        return []
    at = pixels(region["x"], region["y"])
    if "radiusX" in region:
        return [geometry.from_ellipse(at, pixels(region["radiusX"], region["radiusY"]), degrees, canvas, kind)]
    if "height" in region:
        return [geometry.from_rectangle(at + pixels(region["width"], region["height"]), degrees, at, canvas, kind)]
    return [geometry.from_point(at[0], at[1], kind)]


def _brush_mask(packed: list[int], shape: Shape) -> NDArray[np.bool_]:
    """A brush stroke is an RGBA picture, packed into a stream of bits, whose opacity is the mask.

    The stream has the number of values, their width in bits, and four widths for the length of a run. Each run then
    says whether it repeats one value, which of the four widths it uses, its length, and its value or values.
    """
    bits, at = "".join(f"{byte:08b}" for byte in bytes(list(packed))), 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        if at > len(bits):
            raise ValueError("a brush's mask is cut short")
        return int(bits[at - count : at], 2)

    total, depth, widths = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * math.prod(shape):
        raise ValueError(f"a brush's mask is not of {shape[1]} x {shape[0]} pixels")
    values, start = np.zeros(total, np.uint8), 0
    while start < total:
        repeats = take(1)
        length = take(widths[take(2)]) + 1
        values[start : start + length] = take(depth) if repeats else [take(depth) for _ in range(length)]
        start += length
    opacity = values[3::4].reshape(shape)
    return opacity > opacity.max() // 2
