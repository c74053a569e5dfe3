"""A row for each object, and a row of counts for each image."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data.formats.text import as_cell
from probvc.tables.spool import Spool

_BOX = "box_x", "box_y", "box_width", "box_height"
_ROWS_AT_ONCE = 256


class Sheets:
    """Collects parses. Each row of a run that was `taught` says that it used labels."""

    def __init__(self, taught: bool) -> None:
        self._taught, self._calibrated = taught, False
        self._objects = Spool()
        self._counts: list[tuple[list[Any], Counter[int | str], str]] = []

    def add(self, scene: dict[str, Any], values: NDArray[Any], labels: NDArray[Any], pixel_area: float | None) -> None:
        """One line of `scenes.jsonl`, its image in the file's values, its objects' mask, and a pixel's area in µm²."""
        name, objects, count = scene["image"], scene["objects"], scene["count"]
        if "problem" in scene:
            return self.add_problem(name, scene["problem"])
        self._calibrated |= pixel_area is not None
        for number, (each, area, mean) in enumerate(zip(objects, *measure(values, labels, len(objects)), strict=True)):
            place, microns = (each["x"], each["y"], *each["box"]), pixel_area and _rounded(area * pixel_area)
            row = [name, number, *place, area, mean, each["kind"], each["probability"], self._taught, microns]
            self._objects.append(row)
        row = [name, len(objects), count["mean"], count["low"], count["high"]]
        self._counts.append((row, Counter(each["kind"] for each in objects), ""))

    def add_problem(self, name: str, problem: str) -> None:
        """An image that has no count."""
        self._counts.append(([name, None, None, None, None], Counter(), problem))

    def write_objects(self, path: Path) -> None:
        header = ["image", "object", "x", "y", *_BOX, "area", "mean_intensity", "kind", "probability", "used_labels"]
        header += ["area_um2"] * self._calibrated
        _write(path, header, (row[: len(header)] for row in self._objects))

    def write_counts(self, path: Path, kinds: Sequence[int | str]) -> None:
        header = ["image", "count", "mean", "low", "high", *(f"kind_{kind}" for kind in kinds)]
        rows = (
            [*row, *(None if problem else tally[kind] for kind in kinds), self._taught, problem]
            for row, tally, problem in self._counts
        )
        _write(path, [*header, "used_labels", "problem"], rows)


def measure(values: NDArray[Any], labels: NDArray[Any], count: int) -> tuple[list[int], list[float | None]]:
    """Each object's area in pixels, and their mean value over the channels; None if none of it shows."""
    areas, sums = np.zeros(count + 1, int), np.zeros(count + 1)
    for top in range(0, len(labels), _ROWS_AT_ONCE):
        own = labels[rows := slice(top, top + _ROWS_AT_ONCE)]
        areas += np.bincount(own[own > 0], minlength=count + 1)
        sums += np.bincount(own[own > 0], values[rows][own > 0].mean(1, np.float64), count + 1)
    pairs = zip(sums[1:].tolist(), areas[1:].tolist(), strict=True)
    return areas[1:].tolist(), [_rounded(total / area) if area else None for total, area in pairs]


def _rounded(value: float) -> float:
    return float(f"{value:.7g}")


def _write(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    # The bytes of a name that is not UTF-8 are escaped, so that two such names stay apart.
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerow(header)
        csv.writer(file).writerows([as_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
