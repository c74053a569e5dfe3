"""A row for each object, a row for each part, and a row of counts for each image."""

import csv
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from probvc.data.formats.text import as_cell
from probvc.inference.rich.selection import at_edge
from probvc.tables.measuring import IN_MICRONS, OF_EACH_CHANNEL, SHAPE, Specimen, measure
from probvc.tables.spool import Spool

_BOX = "box_x", "box_y", "box_width", "box_height"


class Sheets:
    """Collects parses. Each row of a run that was `taught` says that it used labels."""

    def __init__(self, taught: bool) -> None:
        self._taught, self._calibrated = taught, False
        self._channels: dict[str, None] = {}
        self._objects, self._parts = Spool(), Spool()
        self._counts: list[dict[str, Any]] = []

    def add(self, scene: dict[str, Any], specimen: Specimen, masks: Mapping[str, NDArray[Any]]) -> None:
        """One line of `scenes.jsonl`, its image, and the labels of its `objects` and `parts`."""
        name, objects = scene["image"], scene["objects"]
        if "problem" in scene:
            return self.add_problem(name, scene["problem"])
        self._calibrated |= specimen.pixel_microns is not None
        self._channels |= dict.fromkeys(specimen.channels)
        tally = Counter(f"kind_{each['kind']}" for each in objects)
        self._counts.append({"image": name, "count": len(objects), **scene["count"], **tally})

        part_count = sum(len(each["parts"]) for each in objects)
        of_objects = _measured(specimen, masks["objects"], len(objects))
        of_parts = of_objects if masks["parts"] is masks["objects"] else _measured(specimen, masks["parts"], part_count)
        first_part = 0
        for number, (item, measured) in enumerate(zip(objects, of_objects, strict=True)):
            parts = range(first_part, first_part + len(item["parts"]))
            row = {"image": name, "object": number, "part_count": len(parts), "parts": " ".join(map(str, parts))}
            self._objects.append(item | dict(zip(_BOX, item["box"], strict=True)) | measured | row)
            for at, part in zip(parts, item["parts"], strict=True):
                self._parts.append(part | of_parts[at] | {"image": name, "object": number, "part": at})
            first_part = parts.stop

    def add_problem(self, name: str, problem: str) -> None:
        """An image that has no count."""
        self._counts.append({"image": name, "problem": problem})

    def write_objects(self, path: Path) -> None:
        header = ["image", "object", "x", "y", *_BOX, "area", "mean_intensity", "kind", "probability", "used_labels"]
        self._write(path, [*header, *self._measurements(), "parts", "part_count"], self._objects)

    def write_parts(self, path: Path) -> None:
        header = ["image", "part", "object", "x", "y", "area", "mean_intensity", "template", "probability"]
        self._write(path, [*header, "used_labels", *self._measurements()], self._parts)

    def write_counts(self, path: Path, kinds: Sequence[int | str]) -> None:
        zeros = {f"kind_{kind}": 0 for kind in kinds}
        rows = (row if "problem" in row else zeros | row for row in self._counts)
        self._write(path, ["image", "count", "mean", "low", "high", *zeros, "used_labels", "problem"], rows)

    def _measurements(self) -> list[str]:
        intensities = [f"{name}_{channel}" for channel in self._channels for name in OF_EACH_CHANNEL]
        return [*(IN_MICRONS if self._calibrated else ()), *SHAPE, "touches_edge", *intensities]

    def _write(self, path: Path, header: list[str], rows: Iterable[dict[str, Any]]) -> None:
        # The bytes of a name that is not UTF-8 are escaped, so that two such names stay apart.
        with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            writer = csv.writer(file)
            writer.writerow(header)
            for row in rows:
                cells = map((row | {"used_labels": self._taught}).get, header)
                writer.writerow(as_cell(cell) if isinstance(cell, str) else cell for cell in cells)


def _measured(specimen: Specimen, labels: NDArray[Any], count: int) -> list[dict[str, Any]]:
    rows = zip(measure(specimen, labels, count), at_edge(labels, count).tolist(), strict=True)
    return [row | {"touches_edge": touches} for row, touches in rows]
