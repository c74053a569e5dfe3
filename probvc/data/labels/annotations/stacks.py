"""Which of a file's images a label is on, when the tool gives its time point, its slice or its page."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probvc.data.formats.pages import contents_of
from probvc.data.formats.stacks import UNNAMED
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
    """Give the index the objects of `file`, which is a stack or one image. With no marks, all of it is empty."""
    planes = dict.fromkeys(plane for plane, _ in marks)
    images = {plane: _image_at(index, file, plane, place) for plane in planes}
    by_image: dict[str, list[Mark]] = defaultdict(
        list, {} if marks else {name: [] for name in index.files.get(file, [file])}
    )
    for plane, item in marks:
        by_image[images[plane]].append((plane, item))
    for name, own in by_image.items():
        if name in index.numbers:
            index.add(name, _once_each(own, name, place), place)


def _image_at(index: ImageIndex, file: str, plane: Plane, place: object) -> str:
    names = index.files.get(file, [file])
    if len(names) == 1:
        return names[0]
    pages, stacks = contents_of(index.source.root / file)
    axes, lengths = (stacks[0].axes, np.shape(stacks[0].pages)) if len(stacks) == 1 else (UNNAMED, (pages,))
    if plane.axes:
        plane = _along(axes, plane.axes, file, place)
    each_slice = index.origin(index.sample_of(file)).z is not None and "Z" in stacks[0].axes
    slices = np.shape(stacks[0].pages)[stacks[0].axes.index("Z")] if each_slice else 1
    frame, z, channel = plane[:3]
    if len(axes) == 1 and (frame, z) != (None, None):  # tools disagree on whether pages are slices or time points
        plane = Plane(page=max(frame or 0, z or 0))

    if plane.page is not None:
        steps: list[tuple[str, int | None, int]] = [("page", plane.page * len(names) // pages, len(names))]
    elif pages == len(names) and not each_slice:  # every page is an image
        named = {"Z": ("Slice", z), "C": ("Ch", channel)}
        steps = [(*named.get(axis, ("Frame", frame)), length) for axis, length in zip(axes, lengths, strict=True)]
    else:
        steps = [step for step in (("Frame", frame, len(names) // slices), ("Slice", z, slices)) if step[2] > 1]
    at = 0
    for title, position, length in steps:
        if position is None:
            title = "Slice" if len(axes) == 1 else title
            raise InputError(f"{file} holds {len(names)} images, but {place} does not give each object's {title}")
        if not 0 <= position < length:
            raise InputError(f"{place} has an object on a {title.lower()} that {file} does not have")
        at = at * length + position
    return names[at]


def _along(axes: str, position: tuple[int, ...], file: str, place: object) -> Plane:
    """napari and scikit-image number the axes of the file's array, with or without that of its channels."""
    used = axes if len(axes) == len(position) else axes.replace("C", "")
    if len(used) != len(position):
        raise InputError(f"{place} has {len(position) + 2} axes, but {file} has the axes {axes}YX")
    along = dict(zip(used, position, strict=True))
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
