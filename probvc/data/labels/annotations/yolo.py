"""YOLO: a text file for each image, with a line for each object. An empty file labels its image as empty."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from numpy.typing import NDArray

from probvc.data.formats.text import read_text
from probvc.data.labels.annotations.geometry import Object, Shape, from_box, from_polygons, numbers, parsing
from probvc.data.labels.annotations.index import ImageIndex
from probvc.data.labels.words import SPLIT_WORDS
from probvc.errors import InputError

_CLASS_FILES = ("classes.txt", "*.names", "_darknet.labels", "*.yaml", "*.yml")
_FOLDERS_SEARCHED = 3  # from labels/train/ up to the set's own
_FIRST_LINE = re.compile(r"\s*(?:$|\d+(?:\.0*)?(?:[ \t,]+[-+.\de]+){2,}[ \t,]*(?:[\r\n]|$))", re.IGNORECASE)
_LARGEST_SHARE = 1.5  # boxes may reach a little beyond the image
_KEY_POINT_REACH = 0.6  # of a box's size, from its centre
_MOST_KEY_POINTS = 0.75
_ZIGZAG = 1.3  # a path's length along x and y, over the perimeter of its box; a convex outline has 1
_ZIGZAG_OF_TRIPLES = 1.1  # less will do where the numbers fit the box only three at a time
_FEWEST_ODD = 0.25  # of the lines; true outlines are hardly ever so


class _Classes(NamedTuple):
    file: Path | None
    names: dict[int, str]
    poses: bool = False
    """Whether key points follow each box."""


def read(files: Sequence[Path], index: ImageIndex) -> None:
    texts = {file: read_text(file) for file in files if file.stem.lower() not in {"classes", *SPLIT_WORDS}}
    if not any(map(_FIRST_LINE.match, texts.values())):
        return
    # Beside the labels lie READMEs. A file that has an image's name is labels, however it looks.
    names = index.match_files(file for file in texts if _FIRST_LINE.match(texts[file]) or index.find(file.stem, file))
    classes = {folder: _classes(folder) for folder in {file.parent for file in names}}
    lines = {file: _lines(file, texts[file]) for file in names}
    rows = [values[1:] for each in lines.values() for values in each.values()]
    boxes, tracked = _are_boxes(rows), _are_tracked(rows)
    for file, name in names.items():
        objects, own = [], classes[file.parent]
        for count, (category, *rest) in lines[file].items():
            shares = rest[:4] if boxes or own.poses else _position(rest, tracked)
            with parsing(f"{file}, line {count}"):
                objects.append(_object(category, shares, own, index.shape(name)))
        index.add(name, objects, file)
    sources = sorted({each.file.name if each.file else "their numbers" for each in classes.values()})
    index.notes += [f"its classes are named by {' and '.join(sources)}"] * bool(sources)


def _lines(file: Path, text: str) -> dict[int, list[float]]:
    """The numbers of each line: a class, then a box's centre and size or an outline's corners, as shares of the image.

    Ultralytics may append key points, then a confidence, then a track's id.
    """
    lines = {}
    for count, line in enumerate(text.splitlines(), start=1):
        if line.strip():
            words = re.split(r",\s+|\s+" if len(line.split()) > 1 else ",", line.strip(", \t"))
            with parsing(f"{file}, line {count}"):
                lines[count] = numbers(words)
                if len(words) < 5 or not lines[count][0].is_integer() or lines[count][0] < 0:
                    raise ValueError("a line must hold a class's number, and then a box or an outline")
    return lines


def _are_tracked(rows: list[list[float]]) -> bool:
    """Whether lines end in an id. The first id is 1, which is also the y of a corner on the image's lower edge."""
    only_ones = all(row[-1] == 1 and 1 not in row[5:-1:2] for row in rows)
    return only_ones or any(row[-1] > 1 and row[-1].is_integer() for row in rows)


def _position(row: list[float], tracked: bool) -> list[float]:
    """The numbers of a box or an outline, without the id and the confidence."""
    if tracked and len(row) > 4 and row[-1] >= 1 and row[-1].is_integer():
        row = row[:-1]
    return row[: len(row) // 2 * 2]


def _are_boxes(rows: list[list[float]]) -> bool:
    """Whether each line is a box with key points, though no data.yaml says so.

    All lines then have as many points, which lie in the box, and read as an outline they make no sensible one.
    """
    shortest = min(map(len, rows), default=0)
    if shortest < 6 or max(map(len, rows)) > shortest + 1:  # a line may lack an id
        return False
    table = np.array([row[:shortest] for row in rows])
    pairs, triples = (_share_in_box(table, step) for step in (2, 3))
    if max(pairs, triples) < _MOST_KEY_POINTS:
        return False
    # A third number is a key point's visibility, from 0 to 2, or its confidence.
    if shortest >= 10 and np.isin(table[:, 6::3], (0, 1, 2)).all():
        return True
    zigzag = _ZIGZAG if pairs >= _MOST_KEY_POINTS else _ZIGZAG_OF_TRIPLES
    return sum(_is_no_outline(row, zigzag) for row in rows) >= _FEWEST_ODD * len(rows)


def _share_in_box(table: NDArray[np.float64], step: int) -> float:
    """The share of the key points that lie in their boxes, if each has `step` numbers."""
    shares = [0.0]
    for appended in range(3):
        count, left_over = divmod(table.shape[1] - 4 - appended, step)
        if count > 0 and not left_over:
            points = table[:, 4 : 4 + count * step].reshape(len(table), count, step)[..., :2]
            inside = np.less_equal(abs(points - table[:, None, :2]), _KEY_POINT_REACH * table[:, None, 2:4])
            shown = points.any(-1)  # a hidden point is at 0, 0
            shares.append(inside[shown].all(-1).mean() if shown.any() else 1)
    return max(shares)


def _is_no_outline(row: list[float], zigzag: float) -> bool:
    """Whether, as corners, the second lies far from all the others, or the path through them zigzags."""
    corners = np.reshape(_position(row, tracked=True), (-1, 2))
    others = np.delete(corners, 1, 0)
    gap = np.linalg.norm(others - corners[1], axis=1).min()
    path = abs(corners - np.roll(corners, 1, 0)).sum()
    return gap > 1.5 * np.linalg.norm(np.ptp(others, axis=0)) or path > zigzag * 2 * np.ptp(corners, axis=0).sum()


def _object(category: float, shares: list[float], classes: _Classes, shape: Shape) -> Object:
    if classes.file and category not in classes.names:
        raise ValueError(f"{classes.file} has no class {category:g}; they count from 0")
    if max(map(abs, shares)) > _LARGEST_SHARE:
        raise ValueError(f"{max(shares, key=abs):g} is not a share of the image's width or height")
    kind = classes.names.get(int(category), str(int(category)))
    pixels = [share * shape[1 - at % 2] for at, share in enumerate(shares)]
    if len(pixels) > 4:
        return from_polygons([pixels], shape, kind)
    x, y, width, height = pixels
    return from_box(x - width / 2, y - height / 2, width, height, kind)


def _classes(folder: Path) -> _Classes:
    """From the nearest list of classes in or above `folder`."""
    folder = Path(os.path.abspath(folder))
    for above in [folder, *folder.parents][:_FOLDERS_SEARCHED]:
        for file in (file for pattern in _CLASS_FILES for file in sorted(above.glob(pattern))):
            if file.name.startswith("."):
                continue
            text = read_text(file)
            if file.suffix not in (".yaml", ".yml"):
                return _Classes(file, dict(enumerate(text.strip().splitlines())))
            if re.search(r"^names\s*:", text, re.MULTILINE):
                return _from_yaml(file, text)
    return _Classes(None, {})


def _from_yaml(file: Path, text: str) -> _Classes:
    try:
        settings = yaml.load(text, yaml.BaseLoader)  # it makes only text, so a class called "no" stays one
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not YAML: {' '.join(str(error).split())}") from error
    with parsing(file):
        names = dict(enumerate(listed)) if isinstance(listed := settings["names"], list) else listed
        return _Classes(file, {int(key): str(name) for key, name in names.items()}, "kpt_shape" in settings)
