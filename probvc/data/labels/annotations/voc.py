"""Pascal VOC: an XML file for each image. One without objects labels its image as empty."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from probvc.data.formats.text import read_text
from probvc.data.labels.annotations.geometry import from_corners, number, parsing
from probvc.data.labels.annotations.index import ImageIndex

_CORNERS = "xmin", "ymin", "xmax", "ymax"


def read(files: Sequence[Path], index: ImageIndex) -> None:
    trees, boxes = {}, {}
    for file in files:
        with parsing(file):
            if (tree := ElementTree.fromstring(read_text(file).lstrip())).tag.lower() == "annotation":
                trees[file] = tree
                boxes[file] = [(item, _corners(item)) for item in tree.findall("object")]
    # VOC counts pixels from 1 and includes both ends. Other tools that count from 0 show it only at a border.
    at_zero = any(min(corners) < 1 for each in boxes.values() for _, corners in each)
    first = {file: 0 if at_zero or _counts_from_zero(tree) else 1 for file, tree in trees.items()}
    index.notes.append(f"its pixels count from {' or '.join(map(str, sorted({*first.values()})))}")

    inside = {file: (tree.findtext("filename") or "").strip() for file, tree in trees.items()}
    for file, name in index.match_either(inside).items():
        with parsing(file):
            size = [number((trees[file].findtext(f"size/{side}") or "").strip() or 0) for side in ("height", "width")]
            index.canvas(name, size, file)
        objects = []
        for item, (x0, y0, x1, y1) in boxes[file]:
            kind, difficult = item.findtext("name") or "", (item.findtext("difficult") or "").strip().lower()
            left, top = min(x0, x1) - first[file], min(y0, y1) - first[file]
            objects.append(from_corners(left, top, max(x0, x1), max(y0, y1), kind, difficult in ("1", "true")))
        index.add(name, objects, file)


def _counts_from_zero(tree: ElementTree.Element) -> bool:
    """Whether CVAT or Label Studio wrote it."""
    source = [tree.findtext(f"source/{key}") for key in ("database", "annotation", "image")]
    by_cvat = source == ["Unknown"] * 3 or tree.find("object/attributes/attribute") is not None
    return by_cvat or tree.findtext("owner/name") == "Label Studio"


def _corners(item: ElementTree.Element) -> list[float]:
    if missing := [corner for corner in _CORNERS if item.find(f"bndbox/{corner}") is None]:
        raise ValueError(f"an object has no bndbox with {missing[0]}")
    return [number(item.findtext(f"bndbox/{corner}")) for corner in _CORNERS]
