"""The header of a table of points or boxes: which columns hold the positions, and which tool wrote them."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from probvc.data.formats.text import plain
from probvc.data.labels.tables import Row, rows_of
from probvc.errors import InputError

_SIZE = "b?box(w|width)|w|width b?box(h|height)|h|height"
_CENTRE = "(location|areashape)?(cent(er|re|roid)|c){0}|{0}(cent(er|re|roid)|c)"
_POINTS = (
    "x|posx|xpos|positionx|xcoord(inate)? y|posy|ypos|positiony|ycoord(inate)?",
    f"{_CENTRE.format('x')}|xm {_CENTRE.format('y')}|ym",
)
# Each form, with a pattern for the name of each of its columns.
_FORMS = (
    ("corners", "b?(box)?(xmin|minx) b?(box)?(ymin|miny) b?(box)?(xmax|maxx) b?(box)?(ymax|maxy)"),
    ("corners", "x1 y1 x2 y2"),
    ("corners", "x0 y0 x1 y1"),
    ("corners", "left top right bottom"),
    ("box", f"bx|b?box(x|left)|left|xmin by|b?box(y|top)|top|ymin {_SIZE}"),
    ("centred", f"{_CENTRE.format('x')} {_CENTRE.format('y')} {_SIZE}"),
    ("sized", f"x y {_SIZE}"),
    *(("point", columns) for columns in _POINTS),
)
_NUMBERED_POINTS = "axis", "centroid", "centroidweighted", "weightedcentroid"  # of napari and scikit-image
_UNIT = re.compile(r"[\s_(\[]+â?(px|pixels?|[μunmc]m|microns?|inch(?:es)?|%)[)\]]?$")
_OF_IMAGEJ = {"Area", "Mean", "StdDev", "Min", "Max", "Perim.", "Circ.", "Feret", "IntDen", "Slice", "Ch", "Counter"}
_HEADER_WITHIN = 30


class Header(NamedTuple):
    form: str
    """A `point`; two `corners`; or a size with a corner (`box`), a centre (`centred`) or either one (`sized`)."""
    columns: list[int]
    """Those of the position, with x before y."""
    axes: list[int] | None
    """If the positions are indices into an array: the columns of its axes before y and x."""
    row: Row
    separator: str

    @property
    def titles(self) -> list[str]:
        return self.row[1]

    @property
    def by_imagej(self) -> bool:
        """ImageJ's own names for the position, after its nameless column of row numbers or beside its measurements."""
        x = self.titles[self.columns[0]]
        return x in ("BX", "XM") or x == "X" and (self.titles[0] in ("", "Label") or bool({*self.titles} & _OF_IMAGEJ))

    @property
    def may_be_by_imagej(self) -> bool:
        """Whether it may be ImageJ's table after someone has dropped columns, or changed the case of their names."""
        retitled = self._replace(row=(0, [each.upper() if len(each) < 3 else each.title() for each in self.titles]))
        return self.by_imagej or self.titles[self.columns[0]] == "X" or (retitled.by_imagej and len(self.titles) > 3)

    def column(self, pattern: str) -> int | None:
        found = _columns([name_of(title) for title in self.titles], pattern)
        return found[0] if found else None

    def point_columns(self) -> list[int] | None:
        """Those of x and y, which may stand beside a box's."""
        names = [name_of(title) for title in self.titles]
        return next(filter(None, (_columns(names, patterns) for patterns in _POINTS)), None)


def find_header(text: str, file: Path) -> Header | None:
    """The first row that names the columns of a position."""
    for separator in ",;\t| ":
        try:
            rows = rows_of(text, separator, _HEADER_WITHIN)
        except csv.Error:
            continue
        for row in rows:
            names = [name_of(cell) for cell in row[1]]
            if "vertexindex" in names:
                raise InputError(f"{file} holds the corners of napari's shapes; save them as a label image")
            if position := _position(names, [unit_of(cell) for cell in row[1]]):
                return Header(*position, row, separator)
    return None


def name_of(title: str) -> str:
    """In lower case, without its unit, and with nothing but its letters and digits."""
    return re.sub(r"[\W_]", "", _UNIT.sub("", plain(title)))


def unit_of(title: str) -> str:
    """
    >>> unit_of("Centroid X (nm)"), unit_of("x_pixels"), unit_of("X")
    ('nm', 'px', '')
    """
    match = _UNIT.search(plain(title))
    return re.sub("pixels?", "px", match[1]) if match else ""


def _position(names: list[str], units: list[str]) -> tuple[str, list[int], list[int] | None] | None:
    """The form, the columns and the axes. A table may have the position both in pixels and in a unit of length."""
    bounds = _numbered(names, "bbox")  # the lowest index along each axis, and then the highest
    if len(bounds) >= 4 and len(bounds) % 2 == 0:
        low, high = bounds[: len(bounds) // 2], bounds[len(bounds) // 2 :]
        return "corners", [low[-1], low[-2], high[-1], high[-2]], low[:-2]
    in_pixels = [name if unit in ("", "px") else "" for name, unit in zip(names, units, strict=True)]
    for candidates in in_pixels, names:
        for form, patterns in _FORMS:
            if columns := _columns(candidates, patterns):
                return form, columns, None
    for prefix in _NUMBERED_POINTS:
        if len(axes := _numbered(names, prefix)) >= 2:
            return "point", [axes[-1], axes[-2]], axes[:-2]
    columns = _columns(names, "col|column row")
    return ("point", columns, []) if columns else None


def _columns(names: list[str], patterns: str) -> list[int]:
    """The first column that fits each pattern, or none unless all are there."""
    found = [[at for at, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in patterns.split()]
    return [each[0] for each in found] if all(found) else []


def _numbered(names: list[str], prefix: str) -> list[int]:
    columns = list[int]()
    while f"{prefix}{len(columns)}" in names:
        columns.append(names.index(f"{prefix}{len(columns)}"))
    return columns
