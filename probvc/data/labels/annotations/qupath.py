"""QuPath's GeoJSON: a file for each image, in the pixels of its full resolution."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from probvc.data.formats.text import read_text
from probvc.data.labels.annotations import geometry
from probvc.data.labels.annotations.geometry import Shape, numbers, parsing
from probvc.data.labels.annotations.index import ImageIndex
from probvc.data.labels.annotations.json_files import has_keys
from probvc.data.labels.annotations.stacks import Mark, Plane, add_marks

# Until version 0.3 a feature's id was its type.
_ROLES = {
    **dict.fromkeys(["detection", "cell", "PathDetectionObject", "PathCellObject"], "detection"),
    **dict.fromkeys(["tmaCore", "tma_core", "TMACoreObject"], "region"),
    **dict.fromkeys(["root", "tile", "PathRootObject", "PathTileObject"], "none"),
}


def read(files: Sequence[Path], index: ImageIndex) -> None:
    texts = {file: read_text(file) for file in files}
    ours = [file for file, text in texts.items() if file.suffix.lower() == ".geojson" or _is_geojson(text)]
    for file, image in index.match_outline_files(ours).items():
        with parsing(file):
            content = json.loads(texts[file])
            marks = marks_in(content, index.canvas_of(image), index.shapeless)
        if geometry.OWN_MARK in content:
            index.on_stored_pixels.add(image)
            marks = [(plane, each and geometry.as_one_object(each)) for plane, each in marks]
        add_marks(index, image, marks, file)


def marks_in(content: Any, canvas: Shape, shapeless: Counter[str]) -> list[Mark]:
    """The points and areas of a file's JSON. Lines are only counted, in `shapeless`."""
    return [mark for feature in _features(content) for mark in _marks(feature, canvas, shapeless)]


def _is_geojson(text: str) -> bool:
    return has_keys(text, "geometry", "coordinates") or '"FeatureCollection"' in text


def _features(node: Any) -> Iterator[dict[str, Any]]:
    """Those of a collection, a bare list or a single feature, with all of their children."""
    if isinstance(node, list):
        for each in node:
            yield from _features(each)
    elif node["type"] == "FeatureCollection":
        yield from _features(node["features"])
    elif node["type"] == "Feature":
        yield node
        yield from _features((node.get("properties") or {}).get("childObjects") or [])
    else:
        yield {"geometry": node}


def _marks(feature: dict[str, Any], canvas: Shape, shapeless: Counter[str]) -> Iterator[Mark]:
    properties = feature.get("properties") or {}
    role = _ROLES.get(properties.get("objectType") or properties.get("object_type") or feature.get("id", ""), "outline")
    shape = feature.get("nucleusGeometry") or feature["geometry"]  # QuPath's own centroid is the nucleus's too
    if not shape or role == "none":
        return
    kind, position = _class(properties.get("classification")), shape.get("plane") or {}
    plane = Plane(int(position.get("t", 0)), int(position.get("z", 0)))
    # QuPath leaves the classes that end in a star out of its measurements.
    marks = {"role": "region"} if kind == "Region*" else {"role": role, "crowd": kind.endswith("*")}
    for part in shape["geometries"] if shape["type"] == "GeometryCollection" else [shape]:
        items = part["coordinates"] if part["type"].startswith("Multi") else [part["coordinates"]]
        if part["type"] in ("Point", "MultiPoint"):
            for point in items:
                x, y = numbers(point[:2])
                yield plane, geometry.from_point(x, y, kind) | marks
        elif part["type"] not in ("Polygon", "MultiPolygon"):
            shapeless["line"] += 1
        elif any(items):
            yield plane, geometry.from_rings([ring for polygon in items for ring in polygon], canvas, kind) | marks


def _class(classification: Any) -> str:
    if isinstance(classification, dict):
        return str(classification.get("name") or ": ".join(classification.get("names") or []))
    return str(classification or "")
