"""YOLO: a text file for each image, with a line for each object. An empty file labels its image as empty."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from probvc.data.formats.text import read_text
from probvc.data.labels.annotations.geometry import Object, Shape, from_box, from_polygons, number, parsing
from probvc.data.labels.annotations.index import ImageIndex
from probvc.data.labels.words import SPLIT_WORDS
from probvc.errors import InputError

_CLASS_FILES = ("classes.txt", "*.names", "_darknet.labels", "*.yaml", "*.yml")
_FOLDERS_SEARCHED = 3  # from labels/train/ up to the set's own
_FIRST_LINE = re.compile(r"\s*(?:$|\d+(?:\.0*)?(?:[ \t,]+[-+.\de]+){2,}[ \t,]*(?:[\r\n]|$))", re.IGNORECASE)
_LARGEST_SHARE = 1.5  # boxes may reach a little beyond the image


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
    for file, name in names.items():
        objects = []
        for count, line in enumerate(texts[file].splitlines(), start=1):
            if words := re.split(r",\s+|\s+" if len(line.split()) > 1 else ",", line.strip(", \t")) * bool(
                line.strip()
            ):
                with parsing(f"{file}, line {count}"):
                    objects.append(_object(list(map(number, words)), classes[file.parent], index.shape(name)))
        index.add(name, objects, file)
    sources = sorted({each.file.name if each.file else "their numbers" for each in classes.values()})
    index.notes += [f"its classes are named by {' and '.join(sources)}"] * bool(sources)


def _object(numbers: list[float], classes: _Classes, shape: Shape) -> Object:
    """A class, then a box's centre and size or an outline's corners as shares of the image, and perhaps a score."""
    category, *rest = numbers
    if len(rest) < 4 or not category.is_integer() or category < 0:
        raise ValueError("a line must hold a class's number, and then a box or an outline")
    if classes.file and category not in classes.names:
        raise ValueError(f"{classes.file} has no class {category:g}; they count from 0")
    shares = rest[: 4 if classes.poses else len(rest) // 2 * 2]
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
