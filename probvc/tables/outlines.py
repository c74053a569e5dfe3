"""A file of outlines for each image, in the formats that were asked for."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from probvc.data.formats.page import as_stored
from probvc.data.source import Origin
from probvc.outputs import Output
from probvc.polygons import polygons_in
from probvc.tables.geojson import as_geojson
from probvc.tables.rois import as_roi_set

_FORMATS = {"geojson": (".geojson", as_geojson), "rois": (".zip", as_roi_set)}


class OutlineFiles:
    def __init__(self, geojson: bool, rois: bool) -> None:
        self.folders = ["geojson"] * geojson + ["rois"] * rois

    def names(self, images: Sequence[str]) -> list[str]:
        """The files that these images may get."""
        return [_name(folder, image) for folder in self.folders for image in images]

    def write(self, output: Output, scene: dict[str, Any], labels: NDArray[Any], origin: Origin) -> None:
        """One line of `scenes.jsonl`, and its objects' mask. An image with a `problem` gets no file.

        QuPath and ImageJ show a file's pixels as they are stored, so any turn by EXIF is undone.
        """
        if "problem" in scene:
            return
        polygons = list(polygons_in(as_stored(labels, origin.orientation), len(scene["objects"])))
        for folder in self.folders:
            _, encode = _FORMATS[folder]
            output.write(_name(folder, scene["image"]), encode(scene["objects"], polygons, origin))


def _name(folder: str, image: str) -> str:
    return f"{folder}/{image}{_FORMATS[folder][0]}"
