"""The size of a pixel in the unit of a table's positions, which ImageJ and QuPath take from the image's calibration."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probvc.data.labels.annotations.header import Header
from probvc.data.labels.annotations.index import ImageIndex
from probvc.data.source import Origin
from probvc.errors import InputError

_INCH = 25400  # microns
_INSIDE = 0.8  # the share of the positions that must lie in the image
_CORNER, _FEWEST_IN_A_CORNER = 0.25, 10
_BY_CHANCE = 1e-3
_SAY_SO = "If they are in pixels, add px to the names of their columns, as in 'X px'"

Scale = tuple[float, float]
"""The width and height of a pixel."""


class Measured(NamedTuple):
    """What a table has for one image."""

    image: str
    points: NDArray[Any]
    """[objects, 2]: x and y, in the table's unit."""
    whole: bool | None
    """Whether ImageJ's areas and boxes are whole numbers, as they are in pixels. None if it has none."""


def pixel_size(header: Header, unit: str, measured: Measured, index: ImageIndex, file: Path) -> Scale:
    """(1, 1) for positions in pixels. `unit` is the one that the table names, if any."""
    name, points, whole = measured
    origin, title = index.origin(name), header.titles[header.columns[0]]
    if unit == "px" or not len(points):
        return 1, 1
    if unit:
        scale = _in_unit(origin, unit)
        if scale is None:
            raise InputError(f"{file} gives {title!r} in {unit}, but {name} has no scale; positions must be in pixels")
        return scale

    sides = np.array(index.canvas(name)[::-1])

    def fits(scale: Scale) -> bool:
        return bool((points / scale <= sides + 1).all(1).mean() >= _INSIDE)

    if origin.pixel_size is None:
        cornered = len(points) >= _FEWEST_IN_A_CORNER and (points < _CORNER * sides).all()
        if header.by_imagej and (whole is False or (cornered and not whole)):
            raise InputError(
                f"{file} seems to be measured with a scale that {name} does not store. Save the image from ImageJ as "
                f"a TIFF, or remove the scale (Analyze > Set Scale) and measure again. {_SAY_SO}"
            )
        return 1, 1

    # ImageJ shows some files in microns, whatever their own unit.
    scales = sorted(each for each in (origin.pixel_size, _in_unit(origin, "um")) if each and fits(each))
    if not (header.may_be_by_imagej and scales):
        return 1, 1
    if not fits((1, 1)):
        return scales[0]

    # Both readings fit, and one crowds the objects into a corner of the image. Many would not all lie there by chance.
    area = float(scales[0][0] * scales[0][1])
    crowded = min(area, 1 / area) ** len(points) < _BY_CHANCE
    if header.by_imagej:
        # The scale may have been removed before measuring. Then areas are whole numbers, as few scaled ones are.
        unscaled = (whole and not area.is_integer()) or (whole is not False and crowded and area > 1)
        return (1, 1) if unscaled else scales[0]
    if crowded and area < 1:
        raise InputError(
            f"the positions in {file} may be in pixels or in {origin.unit}, the unit of the scale of {name}. "
            f"Name their columns 'X px' and 'Y px', or 'X {origin.unit}' and 'Y {origin.unit}'"
        )
    return 1, 1


def _in_unit(origin: Origin, unit: str) -> Scale | None:
    own, wanted = _microns(origin.unit), _microns(unit)
    if origin.pixel_size is None or own is None or wanted is None:
        return None
    return origin.pixel_size[0] * own / wanted, origin.pixel_size[1] * own / wanted


def _microns(unit: str) -> float | None:
    """The length of a unit."""
    area = Origin("", pixel_size=(1, 1), unit=unit).pixel_area
    return _INCH if unit.startswith("inch") else area and area**0.5
