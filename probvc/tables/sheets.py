"""A row for each object, and a row of counts for each image."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data.formats.text import as_cell
from probvc.data.source import Pixels
from probvc.tables.spool import Spool

_BOX = "box_x", "box_y", "box_width", "box_height"
_ROWS_AT_ONCE = 256


class Sheets:
    """Collects parses. Each row of a run that was `taught` says that it used labels."""

    def __init__(self, taught: bool) -> None:
        self._taught = taught
        self._objects = Spool()
        self._counts: list[tuple[list[Any], Counter[int | str]]] = []

    def add(self, scene: dict[str, Any], pixels: Pixels, labels: NDArray[Any]) -> None:
        """One line of `scenes.jsonl`, its image, and its objects' mask."""
        name, objects, count = scene["image"], scene["objects"], scene["count"]
        for number, (each, *measures) in enumerate(zip(objects, *measure(pixels, labels, len(objects)), strict=True)):
            place = each["x"], each["y"], *each["box"]
            self._objects.append([name, number, *place, *measures, each["kind"], each["probability"]])
        row = [name, len(objects), count["mean"], count["low"], count["high"]]
        self._counts.append((row, Counter(each["kind"] for each in objects)))

    def write_objects(self, path: Path) -> None:
        header = ["image", "object", "x", "y", *_BOX, "area", "mean_intensity", "kind", "probability"]
        self._write(path, header, self._objects)

    def write_counts(self, path: Path, kinds: Sequence[int | str]) -> None:
        header = ["image", "count", "mean", "low", "high", *(f"kind_{kind}" for kind in kinds)]
        self._write(path, header, ([*row, *(tally[kind] for kind in kinds)] for row, tally in self._counts))

    def _write(self, path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
        with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
            csv.writer(file).writerow([*header, "used_labels"])
            cells = ([as_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
            csv.writer(file).writerows([*row, self._taught] for row in cells)


def measure(pixels: Pixels, labels: NDArray[Any], count: int) -> tuple[list[int], list[float | None]]:
    """Each object's area in pixels, and their mean over the channels, from 0 to 1; None if none of it shows."""
    areas, sums = np.zeros(count + 1, int), np.zeros(count + 1)
    for top in range(0, len(labels), _ROWS_AT_ONCE):
        own = labels[rows := slice(top, top + _ROWS_AT_ONCE)]
        areas += np.bincount(own[own > 0], minlength=count + 1)
        sums += np.bincount(own[own > 0], pixels[rows][own > 0].mean(1) / 255, count + 1)
    pairs = zip(sums[1:].tolist(), areas[1:].tolist(), strict=True)
    return areas[1:].tolist(), [round(total / area, 4) if area else None for total, area in pairs]
