"""Measure the objects of a label image: their shapes by scikit-image's `regionprops`, and each channel's values."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import regionprops

SHAPE = "perimeter", "major_axis", "minor_axis", "eccentricity"
IN_MICRONS = "area_um2", "perimeter_um", "major_axis_um", "minor_axis_um"
OF_EACH_CHANNEL = "mean_intensity", "sum_intensity", "background_intensity"

_SQUARE = 0.01  # a pixel is square if its sides differ by less than this share
_LEAST_GAP, _LEAST_RING = 2, 4  # pixels


class Specimen(NamedTuple):
    """One image, as it is measured."""

    values: NDArray[Any]
    """[height, width, 1 or 3]: what objects were looked for in, in the file's own values."""
    channels: Mapping[str, NDArray[Any]]
    """[height, width] for each of the file's channels."""
    pixel_microns: tuple[float, float] | None = None
    """A pixel's width and height."""
    left_out: NDArray[np.bool_] | None = None
    """The pixels of objects that were found but are not reported. They are no background."""


def measure(specimen: Specimen, labels: NDArray[Any], count: int) -> Iterator[dict[str, float | None]]:
    """The columns of each of the objects 1 to `count`. One of which no pixel shows has only an `area`, of 0."""
    shown = {region.label: region for region in regionprops(labels, cache=False)}
    for number in range(1, count + 1):
        if number not in shown:
            yield {"area": 0}
            continue
        (region,) = regionprops(shown[number].image.view(np.uint8))  # its cache is let go after this object
        shape = _shape(region) | (_in_microns(region, *specimen.pixel_microns) if specimen.pixel_microns else {})
        row = shape | _intensities(specimen, labels, shown[number])
        yield {"area": int(region.area)} | {name: _rounded(value) for name, value in row.items()}


def _shape(region: Any) -> dict[str, Any]:
    """The perimeter is by Crofton's formula, since a count of steps makes that of a large disc too long."""
    values = region.perimeter_crofton, region.axis_major_length, region.axis_minor_length, region.eccentricity
    return dict(zip(SHAPE, values, strict=True))


def _in_microns(region: Any, width: float, height: float) -> dict[str, Any]:
    """scikit-image has no perimeter for pixels that are not square."""
    (scaled,) = regionprops(region.image.view(np.uint8), spacing=(height, width))
    is_square = math.isclose(width, height, rel_tol=_SQUARE)
    perimeter = region.perimeter_crofton * math.sqrt(width * height) if is_square else None
    values = scaled.area, perimeter, scaled.axis_major_length, scaled.axis_minor_length
    return dict(zip(IN_MICRONS, values, strict=True)) | {"eccentricity": scaled.eccentricity}


def _intensities(specimen: Specimen, labels: NDArray[Any], region: Any) -> dict[str, Any]:
    inside, (window, ring) = region.image, _ring(labels, region, specimen.left_out)
    row = {"mean_intensity": specimen.values[region.slice][inside].mean(dtype=np.float64)}
    for channel, plane in specimen.channels.items():
        own, around = plane[region.slice][inside].astype(np.float64), plane[window][ring].astype(np.float64)
        values = own.mean(), own.sum(), np.median(around) if len(around) else None
        row |= {f"{name}_{channel}": value for name, value in zip(OF_EACH_CHANNEL, values, strict=True)}
    return row


def _ring(labels: NDArray[Any], region: Any, left_out: NDArray[Any] | None) -> tuple[tuple[slice, ...], NDArray[Any]]:
    """A window around an object, and its local background there: a ring that keeps clear of every object's glow."""
    radius = math.sqrt(region.area / math.pi)
    gap = max(_LEAST_GAP, radius / 4)
    reach = gap + max(_LEAST_RING, radius)
    margin = math.ceil(reach + gap)
    window = tuple(slice(max(0, span.start - margin), span.stop + margin) for span in region.slice)
    free = labels[window] == 0 if left_out is None else (labels[window] == 0) & ~left_out[window]
    near = ndimage.distance_transform_edt(labels[window] != region.label) <= reach
    return window, near & (ndimage.distance_transform_edt(free) > gap)


def _rounded(value: float | None) -> float | None:
    """To seven figures, but for a whole number such as a sum of counts, which stays exact."""
    if value is None:
        return None
    return int(value) if float(value).is_integer() else float(f"{value:.7g}")
