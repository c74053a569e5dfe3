"""One image's outlines as a set of ROIs, which ImageJ's ROI Manager opens."""

import io
import zipfile
from collections.abc import Iterable

import numpy as np
import shapely
from roifile import ROI_TYPE, ImagejRoi

from probvc.data.labels.annotations.geometry import OWN_MARK
from probvc.data.source import Objects, Origin
from probvc.polygons import rings_of

_MOVE, _LINE, _CLOSE = 0, 1, 4  # the steps of a composite ROI's path


def as_roi_set(objects: Objects, polygons: Iterable[shapely.Geometry], origin: Origin) -> bytes:
    """Each ROI is named by its object's number, and has its `kind` and `probability` as properties."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.comment = OWN_MARK.encode()
        for number, (item, polygon) in enumerate(zip(objects, polygons, strict=True)):
            if not polygon.is_empty:
                roi = _roi(polygon, f"object-{number}", origin)
                roi.properties = {"kind": item["kind"], "probability": item["probability"]}
                archive.writestr(zipfile.ZipInfo(f"{roi.name}.roi"), roi.tobytes(), zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _roi(polygon: shapely.Geometry, name: str, origin: Origin) -> ImagejRoi:
    """An object with a hole, or in several pieces, is a composite ROI."""
    rings = rings_of(polygon)
    roi = ImagejRoi.frompoints(rings[0], name=name, z=origin.z, t=origin.time)
    roi.roitype = ROI_TYPE.TRACED
    roi.left, roi.top, roi.right, roi.bottom = map(int, polygon.bounds)
    if len(rings) > 1:
        steps = []
        for first, *others in rings:
            steps += [_MOVE, *first, *(each for corner in others for each in (_LINE, *corner)), _CLOSE]
        roi.roitype, roi.n_coordinates, roi.integer_coordinates = ROI_TYPE.RECT, 0, None
        roi.multi_coordinates, roi.shape_roi_size = np.array(steps, np.float32), len(steps)
    return roi
