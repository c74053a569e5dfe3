"""Which of a file's images a label is on, when the tool gives its time point, its slice or its page."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probvc.data.formats.pages import contents_of
from probvc.data.formats.pictures import decoding
from probvc.data.labels.annotations.geometry import Object
from probvc.data.labels.annotations.index import ImageIndex
from probvc.data.source import Objects
from probvc.errors import InputError

_SAME_PLACE = 2  # pixels, or else a quarter of the object's width
_MOST_REPEATS = 0.2  # two objects seldom lie one above the other


class Plane(NamedTuple):
    """What a tool says of a label's place in a stack. All count from 0."""

    frame: int | None = None
    z: int | None = None
    channel: int | None = None
    page: int | None = None
    """Among all of the file's planes, in ImageJ's order: channels change fastest, then slices, then time points."""
    axes: tuple[int, ...] = ()
    """Along the axes of the file's array, before y and x."""


Mark = tuple[Plane, Object | None]
"""An object and its plane. Without an object, it labels that plane as empty."""


def add_marks(index: ImageIndex, file: str, marks: Sequence[Mark], place: object) -> None:
    """Give the index the objects of the image file `file`. With no marks, all of its images are empty."""
    planes = dict.fromkeys(plane for plane, _ in marks)
    images = {plane: _image_at(index, file, plane, place) for plane in planes}
    by_image: dict[str, list[Mark]] = defaultdict(list, {} if marks else {name: [] for name in index.files[file]})
    for plane, item in marks:
        by_image[images[plane]].append((plane, item))
    for name, own in by_image.items():
        if name in index.numbers:
            index.add(name, _once_each(own, name, place), place)


def _image_at(index: ImageIndex, file: str, plane: Plane, place: object) -> str:
    names, path = index.files[file], index.source.root / file
    if len(names) == 1:
        return names[0]
    if plane.axes:
        plane = _named_axes(path, plane.axes, place)
    origin = index.origin(next(name for name in names if name in index.numbers))
    pages = contents_of(path).pages
    slices = _slices(index, names) if origin.z is not None else 1
    frames = len(names) // slices
    if plane.page is not None:
        at = plane.page * len(names) // pages
    elif (plane.frame, plane.z) != (None, None) and pages == len(names) and 1 in (frames, slices):
        at = max(plane.frame or 0, plane.z or 0)  # tools disagree on whether plain pages are slices or time points
    elif (plane.frame is None and frames > 1) or (plane.z is None and slices > 1):
        missing = "time point (Frame)" if plane.frame is None and frames > 1 else "slice (Slice)"
        raise InputError(f"{file} holds {len(names)} images, but {place} does not give each object's {missing}")
    else:
        z = plane.z or 0 if slices > 1 else 0
        at = (plane.frame or 0) * slices + z if 0 <= z < slices else -1
    if not 0 <= at < len(names):
        raise InputError(f"{place} has an object on a slice or time point that {file} does not have")
    return names[at]


def _slices(index: ImageIndex, names: list[str]) -> int:
    """The slices of a time point. A split may hold only some of a file's images, so their numbers help to tell."""
    origins = {at: index.origin(name) for at, name in enumerate(names) if name in index.numbers}
    return next(((at - (each.z or 0)) // each.frame for at, each in origins.items() if each.frame), len(names))


def _named_axes(path: Path, position: tuple[int, ...], place: object) -> Plane:
    """napari and scikit-image number the axes of the array that tifffile reads, with or without its channels."""
    from tifffile import TiffFile

    axes = "T"
    if path.suffix.lower() in (".tif", ".tiff"):
        with decoding(path), TiffFile(path) as tiff:
            axes = tiff.series[0].axes.partition("Y")[0] or axes
    axes = axes if len(axes) == len(position) else axes.replace("C", "")
    if len(axes) != len(position):
        raise InputError(f"{place} has {len(position) + 2} axes, but {path.name} has the axes {axes}YX")
    along = dict(zip(axes, position, strict=True))
    z, channel = along.pop("Z", None), along.pop("C", None)
    return Plane(next(iter(along.values()), None), z, channel)


def _once_each(marks: list[Mark], name: str, place: object) -> Objects:
    """One image may hold several channels and slices, and a tool may list an object in each of them."""
    from scipy.spatial import KDTree

    first: dict[tuple[float, float], Plane] = {}
    kept = [(plane, each) for plane, each in marks if each and first.setdefault((each["x"], each["y"]), plane) == plane]
    objects = [each for _, each in kept]
    if len({plane for plane, _ in kept}) > 1:
        centres = np.array([(each["x"], each["y"]) for each in objects])
        reach = [max(_SAME_PLACE, min(each.get("box", [0] * 4)[2:]) / 4) for each in objects]
        near = KDTree(centres).query_ball_point(centres, reach)
        repeats = sum(any(kept[other][0] != kept[at][0] for other in others) for at, others in enumerate(near))
        if repeats > _MOST_REPEATS * len(objects):
            raise InputError(
                f"{place} marks the same objects in several slices or channels, which are one image in {name}; "
                "mark each object once, or read each slice by itself with --z each"
            )
    return objects
