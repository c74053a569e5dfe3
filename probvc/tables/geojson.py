"""One image's outlines as GeoJSON, with the properties that QuPath reads."""

import json
from collections.abc import Iterable
from typing import Any

import shapely

from probvc import __version__
from probvc.data.labels.annotations.geometry import OWN_MARK
from probvc.data.source import Objects, Origin


def as_geojson(objects: Objects, polygons: Iterable[shapely.Geometry], origin: Origin) -> bytes:
    """Each object is a detection that is named by its number, and whose class is its kind."""
    plane = {"plane": {"c": -1, "z": origin.z or 0, "t": origin.time or 0}} if origin.z or origin.time else {}
    features = [
        {"type": "Feature", "geometry": shapely.geometry.mapping(polygon) | plane, "properties": _properties(at, item)}
        for at, (item, polygon) in enumerate(zip(objects, polygons, strict=True))
        if not polygon.is_empty
    ]
    return json.dumps({"type": "FeatureCollection", OWN_MARK: __version__, "features": features}).encode()


def _properties(number: int, item: dict[str, Any]) -> dict[str, Any]:
    return {
        "objectType": "detection",
        "name": str(number),
        "classification": {"name": str(item["kind"])},
        "measurements": {"probability": item["probability"]},
    }
