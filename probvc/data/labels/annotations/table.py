"""A table with a row for each point or box. A row with a name and no position labels its image as empty."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from probvc.data.formats.text import plain, read_text
from probvc.data.labels.annotations.geometry import Object, from_box, from_corners, from_point, parsing
from probvc.data.labels.annotations.index import ImageIndex
from probvc.data.labels.cells import Column, decimal_mark
from probvc.data.labels.names import has_image_suffix
from probvc.data.labels.tables import FILE_WORDS, Row, cell_at, rows_of
from probvc.data.labels.words import words_of
from probvc.data.source import Objects
from probvc.errors import InputError

NEEDS = "a CSV with a header that has x and y, or xmin, ymin, xmax and ymax"


class _Geometry(NamedTuple):
    form: str
    """`corners`; a `box` by its first corner and its size; a box that is `centred`; or a `point`."""
    columns: str
    """A pattern for each column's name, in lower case and with nothing but its letters and digits."""
    shift: float = 0.0
    """0.5 where the first pixel's centre is at 0."""
    page: str = "slice"


_SIZE = "b?box(w|width)|w|width b?box(h|height)|h|height"
_CENTRE = "(location|areashape)?(cent(er|re|roid)|c){0}|{0}(cent(er|re|roid)|c)"
_GEOMETRIES = (
    _Geometry("corners", "b?(box)?(xmin|minx) b?(box)?(ymin|miny) b?(box)?(xmax|maxx) b?(box)?(ymax|maxy)"),
    _Geometry("corners", "x1 y1 x2 y2"),
    _Geometry("corners", "x0 y0 x1 y1"),
    _Geometry("corners", "left top right bottom"),
    _Geometry("corners", "bbox1 bbox0 bbox3 bbox2"),  # scikit-image
    _Geometry("box", f"bx|b?box(x|left)|left|xmin by|b?box(y|top)|top|ymin {_SIZE}"),
    _Geometry("centred", f"{_CENTRE.format('x')} {_CENTRE.format('y')} {_SIZE}"),
    _Geometry("box", f"x y {_SIZE}"),
    _Geometry("point", "x|posx|xpos|positionx|xcoord(inate)? y|posy|ypos|positiony|ycoord(inate)?"),
    _Geometry("point", f"{_CENTRE.format('x')}|xm {_CENTRE.format('y')}|ym"),
    _Geometry("point", "axis2 axis1", 0.5, "axis0"),  # napari, in a stack
    _Geometry("point", "axis1|centroid1|col|column axis0|centroid0|row", 0.5),
)
_KINDS = "class(name)?|classification", "kind|category|species", "label(name)?", "(cell)?type", "classid|counter|name"
_PIXELS = re.compile(r"[\s_(\[]+(px|pixels?)[)\]]?$")
_LENGTH = re.compile(r"[\s_(\[]+([μunmc]m|microns?|inch(es)?|%)[)\]]?$")
_AFTER_A_FILE = re.compile(r"(\.\w{3,4})(?::.+| - .+)$")  # ImageJ adds the region, and QuPath the series
_HEADER_WITHIN = 30


class _Header(NamedTuple):
    geometry: _Geometry
    columns: list[int]
    row: Row
    separator: str


def read(files: Sequence[Path], index: ImageIndex) -> None:
    for file in files:
        if header := _header(text := read_text(file), file):
            try:
                rows = rows_of(text, header.separator)
            except csv.Error as error:
                raise InputError(f"{file} is not a table: {error}; check its quotation marks") from error
            body = [(line, row) for line, row in rows if line > header.row[0] and any(row) and row != header.row[1]]
            _read(file, header, body, index)


def _header(text: str, file: Path) -> _Header | None:
    """The first row that names the columns of a position."""
    for separator in ",;\t| ":
        try:
            rows = rows_of(text, separator, _HEADER_WITHIN)
        except csv.Error:
            continue
        for row in rows:
            names = [_name(cell) for cell in row[1]]
            if "vertexindex" in names:
                raise InputError(f"{file} holds the corners of napari's shapes; save them as a label image")
            for geometry in _GEOMETRIES:
                if -1 not in (columns := [_column(names, pattern) for pattern in geometry.columns.split()]):
                    return _Header(geometry, columns, row, separator)
            bare = [_name(_LENGTH.sub("", plain(cell))) for cell in row[1]]
            if any(all(_column(bare, pattern) >= 0 for pattern in each.columns.split()) for each in _GEOMETRIES):
                unit = next(cell for cell in row[1] if _LENGTH.search(plain(cell)))
                raise InputError(f"{file} has the column {unit!r}, but positions must be in pixels")
    return None


def _name(cell: str) -> str:
    return re.sub(r"[\W_]", "", _PIXELS.sub("", plain(cell).replace("%", " percent")))


def _column(names: list[str], pattern: str) -> int:
    return next((at for at, name in enumerate(names) if re.fullmatch(pattern, name)), -1)


def _read(file: Path, header: _Header, body: list[Row], index: ImageIndex) -> None:
    titles, body = header.row[1], _without_units(file, header, body)
    if body and all(len(row) == len(titles) + 1 and row[-1] for _, row in body):  # R gives its row names no header
        body = [(line, row[1:]) for line, row in body]
    if long := next((line for line, row in body if any(row[len(titles) :])), None):
        raise InputError(f"{file}, line {long}, has more cells than the header; quote any with {header.separator!r}")
    key = _image_column(file, header, body, index)
    images = _images(file, header, body, key, index)
    body = [(line, row) for line, row in body if line in images]
    if key is None and not body:  # only the table of one image can say that it is empty
        if index.find(file.stem, file) or len(index.files) == 1:
            for name in index.match_files([file]).values():
                index.add(name, [], file)
        elif file == index.place:
            raise InputError(f"{file} has a header, but no rows")
        return

    places = [f"{file}, line {line}," for line, _ in body]
    columns = [Column(titles[at], [plain(cell_at(row, at)) for _, row in body], places) for at in header.columns]
    mark = decimal_mark(columns, header.separator)
    largest = max((max(index.shape(name)) for name in images.values()), default=0)
    positions = list(zip(*(column.lengths(mark, largest) for column in columns), strict=True))
    known = [value for position in positions for value in position if value is not None]
    if all(0 <= value <= 1 for value in known) and any(0 < value < 1 for value in known):
        raise InputError(
            f"every position in {file} is between 0 and 1; give them in pixels, not as shares of the image"
        )
    form = _form(header, [(position, images[line]) for position, (line, _) in zip(positions, body, strict=True)], index)

    names = [_name(title) if at != key else "" for at, title in enumerate(titles)]
    filled = (at for pattern in _KINDS if (at := _column(names, pattern)) >= 0)
    kind = next((at for at in filled if _holds_classes([cell_at(row, at) for _, row in body])), len(titles))
    objects: dict[str, Objects] = defaultdict(list)
    for (line, row), position in zip(body, positions, strict=True):
        own, given = (
            objects[images[line]],
            [value for value in position[: 2 if form == "point" else 4] if value is not None],
        )
        if given:
            with parsing(f"{file}, line {line}"):
                own.append(_object(form, given, header.geometry.shift, re.sub(r"^'(?=[-=+@])", "", cell_at(row, kind))))
    for name, own in objects.items():
        index.add(name, own, file)
    used = [titles[at] for at in header.columns[: 2 if form == "point" else 4]]
    note = f"its {'points' if form == 'point' else 'boxes'} are in {', '.join(used)}"
    note += f", and its classes in {titles[kind]}" if kind < len(titles) else ""
    index.notes += [note] * (note not in index.notes)


def _without_units(file: Path, header: _Header, body: list[Row]) -> list[Row]:
    """A row of units has no file's name, and no number where the positions are."""
    units = [cell_at(body[0][1], at) for at in header.columns] if body else []
    if not any(units) or any(re.search(r"\d", each) for each in units):
        return body
    if length := next((each for each in units if _LENGTH.search(f" {plain(each)}")), None):
        raise InputError(f"{file}, line {body[0][0]}, gives the unit {length!r}, but positions must be in pixels")
    return (
        body[1:]
        if all(_name(f"x {each}") == "x" for each in units) and not any(map(has_image_suffix, body[0][1]))
        else body
    )


def _image_column(file: Path, header: _Header, body: list[Row], index: ImageIndex) -> int | None:
    """Without a suffix, numbers could be those of rows, so then only a title makes a column the images'."""
    options = []
    for at, title in enumerate(header.row[1]):
        cells = list(dict.fromkeys(_file_in(cell) for _, row in body if (cell := cell_at(row, at))))[:50]
        titled = bool((FILE_WORDS - {"name"} | {"frame", "slide"}) & set(words_of(title)))
        if at in header.columns or not cells or not (titled or not all(re.fullmatch(r"[-\d.,]*", c) for c in cells)):
            continue
        found = sum(index.find(cell, file) is not None for cell in cells)
        sized = bool({"width", "height", "size", "w", "h"} & set(words_of(title)))
        if (suffixed := any(map(has_image_suffix, cells))) or (not sized and (found or titled)):
            options.append(((suffixed, found > 0, titled, found), at))
    return max(options, key=lambda option: option[0])[1] if options else None


def _file_in(cell: str) -> str:
    return _AFTER_A_FILE.sub(r"\1", cell) if not has_image_suffix(cell[-5:]) else cell


def _images(file: Path, header: _Header, body: list[Row], key: int | None, index: ImageIndex) -> dict[int, str]:
    """The image of each line. A table that names none is for the image that it is named after."""
    page = _column([_name(title) for title in header.row[1]], header.geometry.page)
    alone, written = index.files[0] if len(index.files) == 1 and file == index.place else file.stem, {}
    for line, row in body:
        if not (name := alone if key is None else _file_in(cell_at(row, key))):
            if any(cell_at(row, at) for at in header.columns):
                raise InputError(f"{file}, line {line}, names no image")
            continue
        if index.paged and page >= 0 and (number := cell_at(row, page).removesuffix(".0")).isdigit():
            in_stack = f"{name}#{int(number) + (header.geometry.page == 'axis0')}"
            name = in_stack if index.find(in_stack, file) else name
        written[line] = name
    if (
        key is None
        and file == index.place
        and written
        and not any(index.find(each, file) for each in {*written.values()})
    ):
        raise InputError(f"{file} needs a column that names each row's image, or else the name of its one image")
    names = index.match(written.values(), file)
    return {line: names[name] for line, name in written.items() if name in names}


def _form(header: _Header, rows: list[tuple[tuple[float | None, ...], str]], index: ImageIndex) -> str:
    """`width` and `height` may be the image's, and a bare `x` and `y` beside them a box's corner or its centre."""
    form = header.geometry.form
    boxes = [(position, index.shape(name)) for position, name in rows if None not in position]
    if form not in ("box", "centred") or not boxes:
        return form
    if all(position[:1:-1] == shape for position, shape in boxes):
        return "point"
    if header.geometry.columns.startswith("x y"):
        corner, centre = (
            all(
                -1 <= box[axis] - back * box[axis + 2] <= shape[1 - axis] + 1 - box[axis + 2]  # type: ignore[operator]
                for box, shape in boxes
                for axis in (0, 1)
            )
            for back in (0, 0.5)
        )
        form = "centred" if centre and not corner else "box"
        if corner == centre:
            index.warn("x and y are taken as each box's top left corner; if they are its centre, call them cx and cy")
    return form


def _holds_classes(cells: list[str]) -> bool:
    """scikit-image's `label` numbers the objects, and so differs in nearly every row."""
    filled = [cell for cell in cells if cell]
    return bool(filled) and not (all(map(str.isdigit, filled)) and len(set(filled)) > max(9, len(filled) / 50))


def _object(form: str, position: list[float], shift: float, kind: str) -> Object:
    if len(position) < (2 if form == "point" else 4):
        raise ValueError("a part of its position is blank")
    if form == "point":
        return from_point(position[0] + shift, position[1] + shift, kind)
    x, y, third, fourth = position
    if form == "centred":
        return from_box(x - third / 2, y - fourth / 2, third, fourth, kind)
    return (from_corners if form == "corners" else from_box)(x, y, third, fourth, kind)
