"""The labels that a user keeps beside their images, as spreadsheets and editors really save them."""

import codecs
import csv
import io
import json
import math
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from probvc.data import limits
from probvc.data.factors import Factors, to_classes
from probvc.data.source import Objects
from probvc.errors import InputError

SCENES, FACTORS = "labels.jsonl", "factors.csv"
_SCENE_FILES, _FACTOR_FILES = (SCENES, "scenes.jsonl"), (FACTORS, "labels.csv")


class _Names:
    """Finds the image that a label means, whatever its letter case, slashes or accents, with or without its folder."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = set(names)
        self._loose: list[dict[str, list[str]]] = [defaultdict(list) for _ in range(3)]
        for name in names:
            path = self._plain(name)
            for table, key in zip(self._loose, (str(path), path.name, path.stem), strict=True):
                table[key].append(name)

    def find(self, written: str) -> str | None:
        if written in self._exact:
            return written
        parts = self._plain(written).parts
        tails = ["/".join(parts[start:]) for start in range(len(parts))]  # it may begin above the images' folder
        matches = (table[tail] for table in self._loose for tail in tails if len(table.get(tail, ())) == 1)
        return next((match[0] for match in matches), None)

    @staticmethod
    def _plain(name: str) -> PurePosixPath:
        return PurePosixPath(unicodedata.normalize("NFC", name.strip().removeprefix("'").replace("\\", "/")).casefold())


def read_scenes(folder: Path, names: Sequence[str]) -> dict[str, Objects]:
    """The objects of each image that has a line in the folder's labels.jsonl or scenes.jsonl."""
    if (path := _find(folder, _SCENE_FILES)) is None:
        return {}
    images, labels = _Names(names), {}
    for number, line in enumerate(io.StringIO(_text(path), newline=None), start=1):
        if not line.strip():
            continue
        try:
            scene = json.loads(line, object_hook=lambda item: {key.lower(): value for key, value in item.items()})
            for node in (node for item in scene["objects"] for node in (item, *item.setdefault("parts", []))):
                node["x"], node["y"] = float(node["x"]), float(node["y"])
                if not math.isfinite(node["x"] + node["y"]):
                    raise ValueError("x and y must be finite")
            if (name := images.find(scene["image"])) is not None:
                labels[name] = list(scene["objects"])
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{path}, line {number}, is not a scene in the form of scenes.jsonl: {cause}") from error
    return labels


def read_factors(folder: Path, names: Sequence[str], wanted: Sequence[str]) -> Factors | None:
    """The factors of the images `wanted`, among all `names`, from the folder's factors.csv or labels.csv."""
    if (path := _find(folder, _FACTOR_FILES)) is None:
        return None
    images = _Names(names)
    rows, column = _table(path, images)
    body = [(number, name, row) for number, row in rows if column < len(row) and (name := images.find(row[column]))]
    above = [row for number, row in rows if number < body[0][0] and sum(map(bool, row)) > 1]
    header = above[-1] if above else []
    # A filled column with no name, in a table that has names, is a spreadsheet's row numbers.
    columns = [
        at
        for at in range(max(len(row) for *_, row in body))
        if at != column and any(_cell(row, at) for *_, row in body)
    ]
    columns = [at for at in columns if not header or _cell(header, at)]
    if not columns:
        raise InputError(f"{path} names images, but has no column of factors")
    factor_names = [_cell(header, at).removeprefix("'") or f"factor_{place}" for place, at in enumerate(columns)]

    cells: dict[str, list[str]] = {}
    for number, name, row in body:
        values = [_cell(row, at).casefold() for at in columns]
        if gap := next(
            (factor for factor, value in zip(factor_names, values, strict=True) if value in ("", "nan")), None
        ):
            raise InputError(f"{path}, line {number}, has no value for {gap!r}")
        if cells.setdefault(name, values) != values:
            raise InputError(f"{path}, line {number}, gives {name} other factors than an earlier line")
    if missing := [name for name in wanted if name not in cells]:
        raise InputError(f"{path} has no row for {len(missing)} of the images, such as {missing[0]}")
    classes = np.stack([to_classes(_numbers(values)) for values in zip(*cells.values(), strict=True)], 1)
    places = {name: place for place, name in enumerate(cells)}
    return classes[[places[name] for name in wanted]], factor_names


def write_factors(path: Path, names: Sequence[str], factors: Factors) -> None:
    def as_text(cell: str) -> str:  # a spreadsheet would run a cell that begins like a formula
        return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) else cell

    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        rows = ([as_text(name), *row] for name, row in zip(names, factors[0].tolist(), strict=True))
        csv.writer(file).writerows([["image", *map(as_text, factors[1])], *rows])


def _table(path: Path, images: _Names) -> tuple[list[tuple[int, list[str]]], int]:
    """The numbered rows, and the column of file names: whichever separator and column name the most images."""
    text, options = _text(path), []
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error:
            continue
        sample = [row for _, row in rows[:200] if len(row) > 1]
        for column in range(max(map(len, sample), default=0)):
            cells = [cell for row in sample if (cell := _cell(row, column))]
            found = {name: "." in cell for cell in cells if (name := images.find(cell))}
            options.append(((len(found), sum(found.values())), rows, column))
    (count, _), rows, column = max(options, key=lambda option: option[0], default=((0, 0), [], 0))
    if not count:
        raise InputError(f"{path} needs a column that names the images beside it, and columns of factors")
    return rows, column


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _numbers(cells: Sequence[str]) -> Any:
    """The cells as numbers if they all are, with a decimal point or comma; otherwise as they stand."""
    try:
        values = np.array([float(cell.replace(",", ".")) for cell in cells])
    except ValueError:
        return np.array(cells)
    if not np.isfinite(values).all():
        return np.array(cells)
    return values.astype(np.int64) if (values == values.round()).all() and abs(values).max() < 2**53 else values


def _find(folder: Path, names: Sequence[str]) -> Path | None:
    present = {path.name.lower(): path for path in folder.iterdir() if path.name.lower() in names and path.is_file()}
    return next((present[name] for name in names if name in present), None)


def _text(path: Path) -> str:
    limits.check(str(path), path.stat().st_size, limits.WHOLE_BYTES)
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:  # what Excel on Windows saves as plain "CSV"
        return content.decode("cp1252", "replace")
