"""The XML that CVAT exports as "CVAT for images". An image that it lists is labelled, even if it has no shapes."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from probvc.data.formats import limits
from probvc.data.formats.text import read_text
from probvc.data.labels.annotations import geometry
from probvc.data.labels.annotations.geometry import Object, Shape, numbers, parsing
from probvc.data.labels.annotations.index import ImageIndex


def read(files: Sequence[Path], index: ImageIndex) -> None:
    for file in files:
        with parsing(file):
            if (tree := ElementTree.fromstring(read_text(file).lstrip())).tag == "annotations":
                _read(tree, file, index)


def _read(tree: ElementTree.Element, file: Path, index: ImageIndex) -> None:
    if tree.find("track") is not None:
        raise ValueError('its tracks name no images; export it as "CVAT for images"')
    images = [(f"{each.get('subset', '')}/{each.attrib['name']}".lstrip("/"), each) for each in tree.findall("image")]
    names = index.match((written for written, _ in images), file)
    for written, image in images:
        if written in names:
            canvas = index.canvas(names[written], numbers(image.get(side, 0) for side in ("height", "width")), file)
            shapes = ((shape.get("group_id"), each) for shape in image for each in _objects(shape, canvas, index))
            index.add(names[written], geometry.grouped(shapes), file)


def _objects(shape: ElementTree.Element, canvas: Shape, index: ImageIndex) -> Iterator[Object]:
    def fields(*keys: str) -> list[float]:
        return numbers(shape.attrib[key] for key in keys)

    kind, degrees = shape.get("label", ""), geometry.number(shape.get("rotation", 0))
    if shape.tag == "box":
        box = geometry.from_corners(*fields("xtl", "ytl", "xbr", "ybr"))  # type: ignore[arg-type]
        yield geometry.from_rectangle(box["box"], degrees, (box["x"], box["y"]), canvas, kind)
    elif shape.tag == "ellipse":
        yield geometry.from_ellipse(fields("cx", "cy"), fields("rx", "ry"), degrees, canvas, kind)
    elif shape.tag == "polygon":
        yield geometry.from_polygons([_points(shape)], canvas, kind)
    elif shape.tag == "points":
        yield from (geometry.from_point(x, y, kind) for x, y in _points(shape))
    elif shape.tag == "mask":
        # The runs go along the rows of the mask's box, beginning with the background.
        left, top, width, height = map(int, fields("left", "top", "width", "height"))
        runs = [int(run) for run in shape.attrib["rle"].split(",")]
        limits.check(f"a mask in {index.place}", sum(map(abs, runs)), 4 * math.prod(canvas), "pixels")
        if sum(runs) != width * height:
            raise ValueError(f"a mask's runs do not add up to {width} x {height} pixels")
        patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
        yield geometry.from_patch(patch, left, top, canvas, kind)
    elif shape.tag != "tag":
        index.shapeless[shape.tag] += 1


def _points(shape: ElementTree.Element) -> list[list[float]]:
    return [numbers(point.split(",")) for point in shape.attrib["points"].split(";")]
