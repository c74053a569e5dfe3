"""ImageJ's ROIs: a set in a .zip, or one in a .roi file. They are in pixels, whatever the image's scale."""

import re
import struct
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from roifile import ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from probvc.data.formats import limits
from probvc.data.labels.annotations import geometry
from probvc.data.labels.annotations.geometry import Object, Shape, numbers, parsing
from probvc.data.labels.annotations.index import ImageIndex
from probvc.data.labels.annotations.stacks import Mark, Plane, add_marks
from probvc.errors import InputError

_LARGEST_SET = 2**27  # bytes; a hundred thousand traced cells take a fifth of it
_OUTLINES = ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED
_PAGE_IN_NAME = re.compile(r"(\d{4,6})-\d{4,6}-\d{4,6}")  # the ROI Manager's name in a stack: page, y and x


def read(files: Sequence[Path], index: ImageIndex) -> None:
    sets = {file: _rois(file) for file in files}
    ours = {file for file in files if _is_ours(file)}  # only these can say that an image is empty
    if sets.get(index.place) == [] and not ours:
        raise InputError(f"{index.place} holds no ImageJ ROIs; if it is another tool's export, unpack it first")
    owners = defaultdict(list)
    for file, image in index.match_outline_files([file for file in sets if sets[file] or file in ours]).items():
        owners[image].append(file)
    for image, own in owners.items():
        if len(own) > 1 and any(file.suffix.lower() == ".zip" for file in own):
            raise InputError(f"{own[0]} and {own[1].name} would both label {image}; keep one")
        canvas, marks = index.canvas_of(image), list[Mark]()
        for file in own:
            with parsing(file):
                marks += [mark for roi in sets[file] for mark in _marks(roi, canvas, index.shapeless)]
        if own[0] in ours:
            index.on_stored_pixels.add(image)
            marks = [(plane, each and geometry.as_one_object(each)) for plane, each in marks]
        add_marks(index, image, marks, own[0])


def marks_in(file: Path, canvas: Shape, shapeless: Counter[str]) -> list[Mark]:
    """The points and areas of a file. Lines and text are only counted, in `shapeless`."""
    with parsing(file):
        return [mark for roi in _rois(file) for mark in _marks(roi, canvas, shapeless)]


def _is_ours(file: Path) -> bool:
    if file.suffix.lower() != ".zip":
        return False
    with zipfile.ZipFile(file) as archive:
        return archive.comment == geometry.OWN_MARK.encode()


def _rois(file: Path) -> list[ImagejRoi]:
    with parsing(file):
        try:
            rois = []
            for name, content in _members(file):
                rois.append(ImagejRoi.frombytes(content))
                rois[-1].name = rois[-1].name or Path(name).stem
            return rois
        except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError, AssertionError) as error:
            raise ValueError(str(error) or "it is damaged") from error


def _members(file: Path) -> Iterator[tuple[str, bytes]]:
    if file.suffix.lower() == ".roi":
        limits.check(str(file), file.stat().st_size, _LARGEST_SET)
        yield file.name, file.read_bytes()
        return
    with zipfile.ZipFile(file) as archive:
        members = [each for each in archive.infolist() if re.search(r"(^|/)(?!\._)[^/]*\.roi$", each.filename, re.I)]
        limits.check(str(file), sum(each.file_size for each in members), _LARGEST_SET)
        for each in members:
            if each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others unpack without a bound
                raise ValueError("it is not compressed as ImageJ does it")
            with archive.open(each) as member:
                yield each.filename, member.read(each.file_size)


def _marks(roi: ImagejRoi, canvas: Shape, shapeless: Counter[str]) -> Iterator[Mark]:
    """A ROI's class is its group or else its property `kind`, and a point's is its counter."""
    named = re.search(r"^kind: (.*)", roi.props, re.MULTILINE)
    plane, kind = _plane(roi), str(roi.group or (named[1] if named else ""))
    if roi.roitype == ROI_TYPE.POINT:
        counters = [] if roi.counters is None else roi.counters.tolist()
        pages = [] if roi.counter_positions is None else roi.counter_positions.tolist()
        for at, point in enumerate(roi.coordinates()):
            x, y = numbers(point)
            own = Plane(page=pages[at] - 1) if pages and pages[at] else plane
            # For points, unlike outlines, whole numbers are the centres of pixels.
            yield own, geometry.from_point(x + 0.5, y + 0.5, str(counters[at]) if any(counters) else kind)
    elif roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        shapeless[roi.subtype.name.lower()] += 1
    elif roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL, *_OUTLINES):
        yield plane, _area(roi, canvas, kind) | {"role": "outline"}
    else:
        shapeless["line"] += 1


def _area(roi: ImagejRoi, canvas: Shape, kind: str) -> Object:
    if roi.composite or roi.roitype in _OUTLINES:
        try:
            return geometry.from_rings(list(roi.coordinates(multi=True)), canvas, kind)
        except RuntimeError as error:
            raise ValueError(f"the ROI {roi.name} is curved or damaged; save the set as a label image") from error
    whole = roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top
    x, y, width, height = numbers((roi.xd, roi.yd, roi.widthd, roi.heightd) if roi.subpixelrect else whole)
    if roi.roitype == ROI_TYPE.RECT:
        return geometry.from_box(x, y, width, height, kind)
    return geometry.from_ellipse((x + width / 2, y + height / 2), (width / 2, height / 2), 0, canvas, kind)


def _plane(roi: ImagejRoi) -> Plane:
    """ImageJ counts from 1, and has 0 for no position."""
    frame, z, channel = (each - 1 if each else None for each in (roi.t_position, roi.z_position, roi.c_position))
    if roi.z_position or roi.t_position:
        return Plane(frame, z, channel)
    named = _PAGE_IN_NAME.match(roi.name)
    page = roi.position or (int(named[1]) if named else 0)
    return Plane(page=page - 1) if page else Plane(channel=channel)
