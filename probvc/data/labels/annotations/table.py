"""A table with a row for each point or box. A row with a name and no position labels its image as empty."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from probvc.data.formats.pictures import SUFFIXES
from probvc.data.formats.text import plain, read_text
from probvc.data.labels.annotations.geometry import Object, from_box, from_corners, from_point, number, parsing
from probvc.data.labels.annotations.header import Header, find_header, name_of, unit_of
from probvc.data.labels.annotations.index import ImageIndex, file_and_page
from probvc.data.labels.annotations.stacks import Mark, Plane, add_marks
from probvc.data.labels.annotations.units import Measured, pixel_size
from probvc.data.labels.cells import Column, decimal_mark
from probvc.data.labels.names import has_image_suffix
from probvc.data.labels.tables import FILE_WORDS, Row, cell_at, rows_of
from probvc.data.labels.words import words_of
from probvc.errors import InputError

NEEDS = "a CSV with a header that has x and y, or xmin, ymin, xmax and ymax"
UPRIGHT = "exif_applied"
"""A column of this name says that the positions are in the images as EXIF turns them."""

_KINDS = "class(name)?|classification", "kind|category|species", "label(name)?", "(cell)?type", "classid|counter|name"
# ImageJ adds the region and the slice, and QuPath the series.
_AFTER_A_FILE = re.compile(rf"({'|'.join(map(re.escape, sorted(SUFFIXES)))})(?::.+| - .+)$", re.IGNORECASE)
_SUMMARY = ["Mean", "SD", "Min", "Max"]  # the rows that ImageJ's Summarize appends

Positions = dict[int, list[float]]
"""The numbers of each line's point or box. A line that labels its image as empty has none."""


def read(files: Sequence[Path], index: ImageIndex) -> None:
    for file in files:
        if header := find_header(text := read_text(file), file):
            try:
                rows = rows_of(text, header.separator)
            except csv.Error as error:
                raise InputError(f"{file} is not a table: {error}; check its quotation marks") from error
            body = [(line, row) for line, row in rows if line > header.row[0] and any(row) and row != header.titles]
            _read(file, header, *_tidied(file, header, body), index)


def _tidied(file: Path, header: Header, body: list[Row]) -> tuple[list[Row], str]:
    """The rows of objects, and the unit that the header or a row beneath it gives the positions."""
    titles, unit = header.titles, unit_of(header.titles[header.columns[0]])
    # A row of units has no file's name, and no number where the positions are.
    cells = [cell_at(body[0][1], at) for at in header.columns] if body else []
    if any(cells) and all(name_of(f"x {each}") == "x" for each in cells) and not any(map(has_image_suffix, body[0][1])):
        body, unit = body[1:], unit or unit_of(f"x {cells[0]}")
    if body and all(len(row) == len(titles) + 1 and row[-1] for _, row in body):  # R gives its row names no header
        body = [(line, row[1:]) for line, row in body]
    if "Label" in titles and [cell_at(row, titles.index("Label")) for _, row in body[-4:]] == _SUMMARY:
        body = body[:-4]
    if long := next((line for line, row in body if any(row[len(titles) :])), None):
        raise InputError(f"{file}, line {long}, has more cells than the header; quote any with {header.separator!r}")
    return body, unit


def _read(file: Path, header: Header, body: list[Row], unit: str, index: ImageIndex) -> None:
    index.upright = not {"used_labels", UPRIGHT}.isdisjoint(header.titles)  # probvc's own objects.csv has the first
    key = _image_column(file, header, body, index)
    images = _images(file, header, body, key, index)
    body = [(line, row) for line, row in body if line in images]
    if key is None and not body:  # only the table of one image can say that it is empty
        if index.by_file.find(file.stem, file) or len(index.files) == 1:
            for name in index.by_file.match_files([file]).values():
                add_marks(index, name, [], file)
        elif file == index.place:
            raise InputError(f"{file} has a header, but no rows")
        return

    # The images of one file have one size and one scale, so any of them stands for the file.
    samples = {line: index.sample_of(name) for line, name in images.items()}
    largest = max((max(index.shape(name)) for name in set(samples.values())), default=0)
    positions = _in_pixels(file, header, body, unit, samples, largest, index)
    form = _form(file, header, [(positions[line], index.shape(name)) for line, name in samples.items()])
    kind, planes = _class_column(header, body, key), _planes(file, header, body, index)
    marks: dict[str, list[Mark]] = defaultdict(list)
    for line, row in body:
        with parsing(f"{file}, line {line}"):
            name = re.sub(r"^'(?=[-=+@])", "", cell_at(row, kind))
            item = _object(form, positions[line], header.axes is not None, name) if positions[line] else None
        marks[images[line]].append((planes[line], item))
    for image, own in marks.items():
        add_marks(index, image, own, file)

    used = [header.titles[at] for at in header.columns[: 2 if form == "point" else 4]]
    note = f"its {'points' if form == 'point' else 'boxes'} are in {', '.join(used)}"
    note += f", and its classes in {header.titles[kind]}" if kind < len(header.titles) else ""
    index.note(note)


def _image_column(file: Path, header: Header, body: list[Row], index: ImageIndex) -> int | None:
    """Without a suffix, numbers could be those of rows, so then only a title makes a column the images'."""
    options = []
    for at, title in enumerate(header.titles):
        cells = list(dict.fromkeys(_file_in(cell, index) for _, row in body if (cell := cell_at(row, at))))[:50]
        titled = bool((FILE_WORDS - {"name"} | {"frame", "slide"}) & set(words_of(title)))
        if index.paged and name_of(title) == "frame" and all(re.fullmatch(r"[\d.]*", cell) for cell in cells):
            continue  # it numbers the time points of a stack
        if at in header.columns or not cells or not (titled or not all(re.fullmatch(r"[-\d.,]*", c) for c in cells)):
            continue
        found = sum(bool(index.find(cell, file) or index.by_file.find(cell, file)) for cell in cells)
        sized = bool({"width", "height", "size", "w", "h"} & set(words_of(title)))
        if (suffixed := any(map(has_image_suffix, cells))) or (not sized and (found or titled)):
            options.append(((suffixed, found > 0, titled, found), at))
    return max(options, key=lambda option: option[0])[1] if options else None


def _file_in(cell: str, index: ImageIndex) -> str:
    """Without what a tool adds to a file's name, unless a file is really called so."""
    return cell if file_and_page(cell.removeprefix("'"))[0] in index.files else _AFTER_A_FILE.sub(r"\1", cell)


def _images(file: Path, header: Header, body: list[Row], key: int | None, index: ImageIndex) -> dict[int, str]:
    """The image or stack of each line. A table that names none is for the one that it is named after."""
    alone, written = next(iter(index.files)) if len(index.files) == 1 and file == index.place else file.stem, {}
    for line, row in body:
        if name := alone if key is None else _file_in(cell_at(row, key), index):
            written[line] = name
        elif any(cell_at(row, at) for at in header.columns):
            raise InputError(f"{file}, line {line}, names no image")
    pages = dict.fromkeys(name for name in written.values() if index.paged and re.search(r"#\d+$", name))
    if key is None and file == index.place and written and not (index.by_file.find(alone, file) or pages):
        raise InputError(f"{file} needs a column that names each row's image, or else the name of its one image")
    names = index.match(pages, file) | index.by_file.match(
        (name for name in written.values() if name not in pages), file
    )
    return {line: names[name] for line, name in written.items() if name in names}


def _in_pixels(
    file: Path, header: Header, body: list[Row], unit: str, samples: dict[int, str], largest: int, index: ImageIndex
) -> Positions:
    def values(wanted: Sequence[int]) -> dict[int, list[float | None]]:
        places = [f"{file}, line {line}," for line, _ in body]
        columns = [Column(header.titles[at], [plain(cell_at(row, at)) for _, row in body], places) for at in wanted]
        mark = decimal_mark(columns, header.separator)
        rows = zip(*(column.lengths(mark, largest) for column in columns), strict=True)
        return {line: list(row) for (line, _), row in zip(body, rows, strict=True)}

    given = values(header.columns)
    if blank := next((line for line, row in given.items() if None in row and row[:2] != [None, None]), None):
        raise InputError(f"cannot read the labels in {file}, line {blank}: a part of its position is blank")
    positions = {line: [each for each in row if each is not None] * (row[0] is not None) for line, row in given.items()}
    # In pixels, ImageJ's areas and boxes are whole numbers.
    area = header.column("area") if header.by_imagej else None
    areas = {line: _number_at(row, area) for line, row in body}
    counts = {line: [each for each in [areas[line], *given[line][2:] * header.by_imagej] if each] for line in given}
    if header.form == "box" and (columns := header.point_columns()):  # ImageJ lists a point with an empty box
        for line, (x, y) in values(columns).items():
            if x is not None and y is not None and (positions[line][2:] == [0, 0] or areas[line] == 0):
                positions[line] = [x, y, 0, 0]

    lines = defaultdict(list)
    for line in (line for line in positions if positions[line]):
        lines[samples[line]].append(line)
    for name, own in lines.items():
        sizes = [each for line in own for each in counts[line]]
        whole = all(each == round(each) for each in sizes) if sizes else None
        measured = Measured(name, np.array([positions[line][:2] for line in own]), whole)
        scale = pixel_size(header, unit, measured, index, file)
        if scale != (1, 1):
            index.note("its positions are converted to pixels by the scale that the images store")
            positions |= {line: [each / scale[at % 2] for at, each in enumerate(positions[line])] for line in own}
    known = [each for position in positions.values() for each in position]
    if all(0 <= each <= 1 for each in known) and any(0 < each < 1 for each in known):
        raise InputError(
            f"every position in {file} is between 0 and 1; give them in pixels, not as shares of the image"
        )
    return positions


def _form(file: Path, header: Header, rows: list[tuple[list[float], tuple[int, int]]]) -> str:
    """`width` and `height` may be the image's, and a bare `x` and `y` beside them a box's corner or its centre."""
    boxes = [(position, shape) for position, shape in rows if len(position) == 4]
    if header.form in ("corners", "point"):
        return header.form
    if all(tuple(box[:1:-1]) in (shape, shape[::-1]) for box, shape in boxes):
        return "point"
    if header.form != "sized":
        return header.form
    corner, centre = (
        all(
            -1 <= box[axis] - back * box[axis + 2] <= shape[1 - axis] + 1 - box[axis + 2]
            for box, shape in boxes
            for axis in (0, 1)
        )
        for back in (0, 0.5)
    )
    if corner == centre and any(any(box[2:]) for box, _ in boxes):
        raise InputError(
            f"x and y in {file} may be each box's top left corner or its centre; "
            "call those columns left and top, or cx and cy"
        )
    return "box" if corner else "centred"


def _class_column(header: Header, body: list[Row], key: int | None) -> int:
    """The column of classes, or one beyond the last."""
    for at in map(header.column, _KINDS):
        filled = [] if at is None or at == key else [cell for _, row in body if (cell := cell_at(row, at))]
        if at is None or not filled:
            continue
        # The `label` of napari and scikit-image numbers the objects, and ImageJ's `Label` names their image or ROI.
        is_label, numeric = name_of(header.titles[at]) == "label", all(re.fullmatch(r"\d+(\.0)?", c) for c in filled)
        ids = numeric and ((is_label and header.axes is not None) or len(set(filled)) > max(9, len(filled) / 50))
        if not ids and not (is_label and header.by_imagej and any(":" in cell for cell in filled)):
            return at
    return len(header.titles)


def _planes(file: Path, header: Header, body: list[Row], index: ImageIndex) -> dict[int, Plane]:
    """Each line's place in a stack. ImageJ counts from 1; a column that holds a 0 counts from there."""

    def indices(at: int | None, first: int) -> list[int | None]:
        found = [None if each is None else round(each) for each in (_number_at(row, at) for _, row in body)]
        start = 0 if 0 in found else first
        return [None if each is None else each - start for each in found]

    if header.axes:
        rows = zip(*(indices(at, 0) for at in header.axes), strict=True)
        planes = [Plane(axes=tuple(each or 0 for each in row)) for row in rows]
    else:
        frame, z, channel = map(header.column, ("frame", "slice", "ch"))
        frames = indices(frame, 1)
        if index.paged and frame is not None and header.titles[frame] != "Frame" and frames != indices(frame, 0):
            raise InputError(
                f"the frames in {file} may count from 0 or from 1; count them from 1, in a column called Frame"
            )
        planes = [Plane(*row) for row in zip(frames, indices(z, 1), indices(channel, 1), strict=True)]
    return {line: plane for (line, _), plane in zip(body, planes, strict=True)}


def _number_at(row: list[str], column: int | None) -> float | None:
    try:
        return None if column is None else number(cell_at(row, column))
    except ValueError:
        return None


def _object(form: str, position: list[float], are_indices: bool, kind: str) -> Object:
    if form == "point":
        shift = 0.5 * are_indices  # an index is that of a pixel's centre
        return from_point(position[0] + shift, position[1] + shift, kind)
    x, y, third, fourth = position
    if form == "centred":
        return from_box(x - third / 2, y - fourth / 2, third, fourth, kind)
    return (from_corners if form == "corners" else from_box)(x, y, third, fourth, kind)
