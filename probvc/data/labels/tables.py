"""Tables of factors: a row for each image, under whatever titles, headers and units."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probvc.data.formats.text import as_cell, plain, read_text
from probvc.data.labels import FACTORS
from probvc.data.labels.cells import Column, decimal_mark
from probvc.data.labels.factors import Factors, to_classes, with_gaps
from probvc.data.labels.names import Names, has_image_suffix, label_files
from probvc.data.labels.words import words_of
from probvc.data.notes import Notes, Unsaid, counted, examples
from probvc.errors import InputError

_FILES = (FACTORS, "labels.csv", "factors.tsv", "labels.tsv")
FILE_WORDS = {"file", "filename", "filepath", "image", "img", "name", "path", "picture", "photo"}
_UNIT = re.compile(
    r"[(\[].*[)\]]|[^\w]*|[nμmck]?m[23]?|[mk]?g|m?s|px|pixels?|deg(rees?)?|rad|°[cf]|a\.?u\.?"
    r"|int(eger)?|float|number|str(ing)?|text"
)
_SAMPLED_ROWS = 200

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


class _Table(NamedTuple):
    columns: list[str]
    rows: dict[str, tuple[str, list[str]]]
    """For each image, how messages name its line, and its cells."""
    separator: str


def read_factors(
    root: Path, names: Sequence[str], others: Sequence[str], wanted: Sequence[str], notes: Notes
) -> Factors | None:
    """The factors of the images `wanted`, among all `names`."""
    tables = {path: _read(path, images, notes) for path, images in label_files(root, names, others, _FILES)}
    if not tables:
        return None
    path, first = next(iter(tables.items()))
    rows: dict[str, tuple[str, list[str]]] = {}
    for other, table in tables.items():
        if list(map(plain, table.columns)) != list(map(plain, first.columns)):
            raise InputError(f"{other} has the columns {table.columns}, but {path} has {first.columns}")
        rows |= table.rows
    if missing := [name for name in wanted if name not in rows]:
        if len(missing) == len(wanted) and path.parent != root:  # only another split has a table
            return None
        raise InputError(f"{path} has no row for {len(missing)} of the images, such as {missing[0]}")

    images = sorted(rows)
    places, classes, factor_names = [rows[image][0] for image in images], [], []
    columns = [Column(name, [rows[image][1][at] for image in images], places) for at, name in enumerate(first.columns)]
    mark = decimal_mark(columns, first.separator)
    for name, column in zip(first.columns, columns, strict=True):
        if cause := column.why_no_factor():
            notes.leave_out(f"the column {name!r} of {path.name}, which is not a factor: {cause}")
            continue
        gaps = column.gaps()
        classes.append(np.full(len(images), -1))
        classes[-1][~gaps] = to_classes(column.values(mark))
        factor_names.append(name)
        if blank := [image for image, gap in zip(images, gaps, strict=True) if gap]:
            notes.leave_out(f"of the factor {name!r}, {counted(len(blank), 'row')} with no value: {examples(blank)}")
    if not classes:
        return None
    for each in tables:
        notes.read_from(each.relative_to(root).as_posix(), "factors")
    row_of = {image: row for row, image in enumerate(images)}
    return with_gaps(np.stack(classes, 1)[[row_of[name] for name in wanted]]), factor_names


def read_column(root: Path, names: Sequence[str], others: Sequence[str], called: Collection[str]) -> dict[str, str]:
    """Each image's cell in the column that is so `called`, if there is one. Other tables' mistakes do not matter."""
    cells: dict[str, str] = {}
    for path, images in label_files(root, names, others, _FILES):
        if any(word in called for word in words_of(read_text(path)[:2000])):
            try:
                table = _read(path, images, Unsaid())
            except InputError:
                continue
            for at, column in enumerate(table.columns):
                if plain(column) in called:
                    cells |= {image: row[at] for image, (_, row) in table.rows.items()}
    return cells


def write_factors(path: Path, names: Sequence[str], factors: Factors) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        rows = ([as_cell(name), *row] for name, row in zip(names, factors[0].tolist(), strict=True))
        csv.writer(file).writerows([["image", *map(as_cell, factors[1])], *rows])


def _read(path: Path, images: Names, notes: Notes) -> _Table:
    text = read_text(path)
    separator, key = _layout(path, text, images)
    try:
        rows = rows_of(text, separator)
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}; check its quotation marks") from error
    start = next(at for at, (_, row) in enumerate(rows) if _names_a_file(cell_at(row, key), images))
    body = [(number, row) for number, row in rows[start:] if cell_at(row, key)]
    header = _header([row for _, row in rows[:start]], [row for _, row in body], key)
    body = [(number, row) for number, row in body if row != header]  # as where tables were joined
    matches = images.match((row[key] for _, row in body), path, notes)
    body = [(number, row) for number, row in body if row[key] in matches]

    # A filled column with no name, in a table that has names, is a spreadsheet's row numbers or its margin.
    filled = sorted({at for _, row in body for at, cell in enumerate(row) if cell and at != key})
    if not (columns := [at for at in filled if not header or cell_at(header, at)]):
        raise InputError(f"{path} names images, but has no column of factors")
    for at in filled:
        if at not in columns and at > key:
            number, row = next((number, row) for number, row in body if cell_at(row, at))
            if at >= len(header):
                raise InputError(f"{path}, line {number}, has more cells than the header; quote any with {separator!r}")
            notes.leave_out(f"column {at + 1} of {path.name}, which has no name")

    table = _Table([], {}, separator)
    table.columns.extend(
        " ".join(cell_at(header, at).removeprefix("'").split()) or f"factor_{place}" for place, at in enumerate(columns)
    )
    for number, row in body:
        place, cells = f"{path}, line {number},", [plain(cell_at(row, at)) for at in columns]
        if table.rows.setdefault(image := matches[row[key]], (place, cells))[1] != cells:
            raise InputError(f"{place} gives {image} other factors than an earlier line")
    return table


def rows_of(text: str, separator: str, limit: int | None = None) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    return [(reader.line_num, [cell.strip() for cell in row]) for row in islice(reader, limit)]


def _layout(path: Path, text: str, images: Names) -> tuple[str, int]:
    """The separator, and the column of file names: whichever name the most images, with a suffix if any do."""
    options = []
    for limit in _SAMPLED_ROWS, None:
        for separator in ",;\t| ":
            try:
                sample = [row for _, row in rows_of(text, separator, limit) if len(row) > 1]
            except csv.Error:
                continue
            for column in range(max(map(len, sample), default=0)):
                cells = [cell for row in sample if (cell := cell_at(row, column))]
                suffixed = any(map(has_image_suffix, cells))
                if (suffixed or limit) and (found := {images.find(cell) for cell in cells} - {None}):
                    titled = any(FILE_WORDS & set(words_of(cell)) for cell in cells[:3])
                    options.append(((suffixed, titled, len(found)), separator, column))
        if options:
            return max(options, key=lambda option: option[0])[1:]
    raise InputError(f"{path} needs a column that names the images beside it, and columns of factors")


def _names_a_file(cell: str, images: Names) -> bool:
    return bool(cell) and (has_image_suffix(cell) or images.find(cell) is not None)


def _header(above: list[list[str]], body: list[list[str]], key: int) -> list[str]:
    """The row of names, among the titles, groupings and units above the body."""
    used = {at for row in body for at, cell in enumerate(row) if cell}

    def merit(row: list[str]) -> tuple[bool, bool, int, bool]:
        names = [plain(cell_at(row, at)) for at in used - {key}]
        worded = not all(_UNIT.fullmatch(name) for name in names)
        titled = bool(FILE_WORDS & set(words_of(cell_at(row, key))))
        complete = sum(map(bool, names))
        return worded and titled and complete == len(names), worded, complete, bool(cell_at(row, key))

    # Rows of numbers are those of images that are gone.
    rows = [row for row in above if any(re.search(r"[^\W\d]", cell_at(row, at)) for at in used - {key})]
    if not rows:
        return []
    best = max(map(merit, rows))
    tied = [row for row in rows if merit(row) == best]
    header = tied[-1] if best[0] else tied[0]  # units follow their names, and titles come before
    # R gives the column of row names no header.
    short = key == 0 and all(len(row) == len(header) + 1 and row[-1] for row in body)
    return ["", *header] if short and not FILE_WORDS & set(words_of(header[0])) else header


def cell_at(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""
