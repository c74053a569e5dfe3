"""Rows that wait on disk for their table, so that memory does not grow with the number of images."""

import json
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any


class Spool:
    """Append anything that JSON can hold, and then iterate."""

    def __init__(self) -> None:
        self._file, self._count = tempfile.TemporaryFile("w+"), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._count

    def append(self, row: Any) -> None:
        self._file.write(json.dumps(row) + "\n")
        self._count += 1

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        return map(json.loads, self._file)
