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
    # VOC counts pixels from 1 and includes both ends. Many tools count from 0, which shows only at a border.
    from_one = all(min(corners) >= 1 for each in boxes.values() for _, corners in each)
    index.notes.append(f"its pixels are taken to count from {'1' if from_one else '0, since a box begins there'}")

    # Renaming an image and its file leaves the old name inside, so that one is the second choice.
    inside = {file: (tree.findtext("filename") or "").strip() for file, tree in trees.items()}
    by_inside = [file for file in trees if not index.find(file.stem, file) and index.find(inside[file], file)]
    names = index.match_files(sorted(trees.keys() - by_inside))
    names |= {file: name for file in by_inside for name in index.match([inside[file]], file).values()}
    for file, name in names.items():
        with parsing(file):
            size = [number((trees[file].findtext(f"size/{side}") or "").strip() or 0) for side in ("height", "width")]
            index.check_size(name, size, file)
        objects = []
        for item, (x0, y0, x1, y1) in boxes[file]:
            kind, difficult = item.findtext("name") or "", (item.findtext("difficult") or "").strip().lower()
            left, top = min(x0, x1) - from_one, min(y0, y1) - from_one
            objects.append(from_corners(left, top, max(x0, x1), max(y0, y1), kind, difficult in ("1", "true")))
        index.add(name, objects, file)


def _corners(item: ElementTree.Element) -> list[float]:
    if missing := [corner for corner in _CORNERS if item.find(f"bndbox/{corner}") is None]:
        raise ValueError(f"an object has no bndbox with {missing[0]}")
    return [number(item.findtext(f"bndbox/{corner}")) for corner in _CORNERS]
