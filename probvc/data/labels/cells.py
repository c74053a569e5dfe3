"""What a column of a table holds: numbers or words, with gaps, or something that is no factor."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probvc.data.labels.words import words_of
from probvc.errors import InputError

_GAP = re.compile(r"|n/a|n\.a\.?|na|<na>|nan|null|missing|#n/a|#[a-z/0]+[!?]|[-–—?.]+")
_GAPS_AMONG_NUMBERS = {"none", "nil", "unknown", "nd", "n.d.", "tbd"}
_TRUTHS = dict.fromkeys(["true", "yes", "y", "1"], "true") | dict.fromkeys(["false", "no", "n", "0"], "false")
_QUANTITY = re.compile(r"([$€£]?) ?([-+]?) ?([$€£]?)([.,]?\d[\d.,' ]*?(?:e[-+]?\d+)?) ?([^\d\s.,:/-][^\d\s]{0,7})?")
_DEBIT = re.compile(r"^\((\d[\d.,]*)\)$|^(\d[\d.,]*)-$")  # negative numbers as accounts show them
_NUMBERS = {
    mark: re.compile(rf"(?:[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:e[-+]?\d+)?")
    for mark, other in (".,", ",.")
}
_ID_WORDS = {"id", "idx", "index", "no", "nr", "row", "uuid", "serial", "unnamed"}
_ID_NAMES = {"", "number", "sample", "record", "key"}
_REMARK_WORDS = {"note", "notes", "remark", "remarks", "comment", "comments", "description", "caption"}
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}
_FEW_CLASSES = 20


class Column(NamedTuple):
    name: str
    cells: Sequence[str]
    """In their plain spelling."""
    places: Sequence[str]
    """How messages name each cell's line."""

    def gaps(self) -> NDArray[np.bool_]:
        gaps = {cell for cell in set(self.cells) if _GAP.fullmatch(cell)}
        if all(_quantity(cell) for cell in set(self.cells) - gaps - _GAPS_AMONG_NUMBERS):
            gaps |= _GAPS_AMONG_NUMBERS if set(self.cells) - gaps - _GAPS_AMONG_NUMBERS else set()
        return np.array([cell in gaps for cell in self.cells])

    def filled(self) -> list[str]:
        return [cell for cell, gap in zip(self.cells, self.gaps(), strict=True) if not gap]

    def why_no_factor(self) -> str | None:
        filled, words = self.filled(), words_of(self.name)
        distinct = set(filled)
        if not filled:
            return "it has no values"
        if set(words) & _REMARK_WORDS:
            return "it holds remarks"
        if distinct <= _SPLIT_NAMES and len(distinct) > 1:
            return "it names splits"
        # A few rows may well differ in their class_id.
        named_so = " ".join(words) in _ID_WORDS | _ID_NAMES or (set(words) & _ID_WORDS and len(filled) > _FEW_CLASSES)
        if named_so and len(distinct) == len(filled) > 1:
            return "it identifies the rows"
        if _mostly_numbers(filled):
            return None
        if len(distinct) > max(_FEW_CLASSES, len(filled) / 2):
            return "most of its rows have a text of their own"
        return "it is mostly blank, like remarks" if self.cells.count("") > len(self.cells) / 2 else None

    def values(self, mark: str | None) -> NDArray[Any]:
        """The filled cells, as numbers if they are. `mark` is the table's decimal mark, if that is known."""
        filled = self.filled()
        if set(filled) <= set(_TRUTHS):
            return np.array([_TRUTHS[cell] == "true" for cell in filled]) if len(set(filled)) > 1 else np.array(filled)
        if not _mostly_numbers(filled):
            return np.array([cell.removesuffix(".") for cell in filled])
        quantities = {cell: _quantity(cell) for cell in filled}
        units = [each.unit for each in quantities.values() if each and each.unit]
        bare = sum(each is not None and not each.unit for each in quantities.values())
        # A percentage among plain numbers is not on their scale.
        unit = units[0] if units and not (units[0] == "%" and bare) else ""
        if odd := next((cell for cell, each in quantities.items() if not each or each.unit not in ("", unit)), None):
            slip = filled.count(odd) == 1 and len(filled) > _FEW_CLASSES
            if not slip and len(quantities) <= _FEW_CLASSES and not re.search("[.,]", "".join(quantities)):
                return np.array(filled)  # classes such as 1, 2 and many
            raise self._error(odd, "among numbers that it does not match; correct it, or write n/a")
        numbers = self._numbers({cell: each for cell, each in quantities.items() if each}, mark)
        values = np.array([numbers[cell] for cell in filled])
        return values.astype(np.int64) if (values == values.round()).all() and abs(values).max() < 2**53 else values

    def lengths(self, mark: str | None, largest: float) -> list[float | None]:
        """The cells as numbers of pixels, or None for a gap. Reading 12,345 as thousands may exceed `largest`."""
        values: dict[str, float | None] = {}
        for cell in dict.fromkeys(self.cells):
            if _GAP.fullmatch(cell):
                values[cell] = None
            elif (quantity := _quantity(cell)) is None or quantity.unit not in ("", "px", "pixel", "pixels"):
                raise self._error(cell, "which is not a number of pixels")
            elif mark in quantity.readings:
                values[cell] = quantity.readings[mark]
            else:
                small, *others = sorted(set(quantity.readings.values()), key=abs)
                if others and abs(others[0]) <= largest:
                    raise self._error(cell, f"which may be {small:g} or {others[0]:g}; do not group thousands")
                values[cell] = small
        return [values[cell] for cell in self.cells]

    def _numbers(self, quantities: dict[str, "_Quantity"], mark: str | None) -> dict[str, float]:
        point, comma = ({cell: each.readings.get(sign) for cell, each in quantities.items()} for sign in ".,")
        if (None in point.values()) != (None in comma.values()):
            mark = "," if None in point.values() else "."
        elif mark is None and None not in point.values():
            one, other = (np.unique(np.array([*each.values()]), return_inverse=True)[1] for each in (point, comma))
            if (one != other).any():
                cell = next(cell for cell in quantities if point[cell] != comma[cell])
                raise self._error(cell, f"which may be {point[cell]:g} or {comma[cell]:g}; do not group thousands")
        return {cell: each.readings.get(mark or ".", min(each.readings.values())) for cell, each in quantities.items()}

    def _error(self, cell: str, cause: str) -> InputError:
        return InputError(f"{self.places[self.cells.index(cell)]} has {cell!r} for {self.name!r}, {cause}")


def decimal_mark(columns: Sequence[Column], separator: str) -> str | None:
    """The mark in those numbers that can be read only one way, unless they disagree. It settles what 1,200 means."""
    quantities = {cell: each for column in columns for cell in set(column.cells) if (each := _quantity(cell))}
    marks = {mark for each in quantities.values() if len(each.readings) == 1 for mark in each.readings}
    if not marks and separator != ";" and not any("," in cell for cell in quantities):
        return "."
    return marks.pop() if len(marks) == 1 else None


class _Quantity(NamedTuple):
    readings: dict[str, float]
    """Its value under each decimal mark that it fits."""
    unit: str


@functools.lru_cache(2**16)
def _quantity(cell: str) -> _Quantity | None:
    cell = cell.removeprefix("'").replace("−", "-").replace("’", "'")
    if len(cell) > 64 or not (match := _QUANTITY.fullmatch(_DEBIT.sub(r"-\1\2", cell))):
        return None
    before, sign, after, digits, unit = match.groups("")
    readings = {
        mark: float(sign + re.sub(rf"[^\de+\-{mark}]", "", digits).replace(mark, "."))
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(digits)
    }
    return _Quantity(readings, before + after + unit) if readings and np.isfinite([*readings.values()]).all() else None


def _mostly_numbers(cells: Sequence[str]) -> bool:
    numbers = {cell for cell in set(cells) if _quantity(cell)}
    return sum(cell in numbers for cell in cells) > len(cells) / 2
