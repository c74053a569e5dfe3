"""A folder of image files, or one such file."""

import logging
import zlib
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data import cache, labels
from probvc.data.containers import open_arrays
from probvc.data.factors import Factors
from probvc.data.pictures import read_image
from probvc.data.source import FEW, Objects, Pixels, Source, letterbox, progress, share_of
from probvc.errors import InputError

MASKS = "masks.npz"
_LISTED = 20  # unreadable files that are named one by one

log = logging.getLogger(__name__)


class ImageFolder(Source):
    """The images `names` under `root`, with any labels that lie in `root`."""

    def __init__(self, root: Path, names: list[str], split: str | None, size: int | None) -> None:
        super().__init__(size)
        self.root, self._all = root, names
        names = names if split is None else self._split(split)

        # Decoding everything now means that a damaged file cannot stop a run half-way.
        def conversion(writer: cache.Writer) -> dict[str, Any]:
            kept, problems = [], []
            for name in progress("reading", len(names), names):
                try:
                    pixels = read_image(root / name)
                except InputError as error:
                    problems.append(str(error))
                    continue
                kept.append(name)
                writer.append("shapes", np.array([pixels.shape[:2]]))
                if size is not None:
                    writer.append("images", letterbox(pixels, size)[None])
            if len(problems) > len(kept):
                raise InputError(
                    problems[0] + (f"; {len(problems)} of {len(names)} files are unreadable") * (len(names) > 1)
                )
            return {"names": kept, "problems": problems}

        # Without a size only the shapes are kept, but the decoding that is saved is the same.
        weight = len(names) * 3 * (size or 128) ** 2
        converted = cache.convert(root, (root / name for name in names), [split, size], weight, conversion)
        self._names: list[str] = converted.facts["names"]
        self._shapes, self._checksum = converted.arrays["shapes"], converted.facts["checksum"]
        self._resized = None if size is None else cache.Rows(converted.arrays["images"])
        for problem in (problems := converted.facts["problems"])[:_LISTED]:
            log.warning("skipped: %s", problem)
        if len(problems) > _LISTED:
            log.warning("skipped: %d more unreadable files", len(problems) - _LISTED)

    def __len__(self) -> int:
        return len(self._names)

    def name(self, index: int) -> str:
        return self._names[index]

    def shape(self, index: int) -> tuple[int, int]:
        height, width = self._shapes[index].tolist()
        return height, width

    def pixels(self, index: int) -> Pixels:
        return read_image(self.root / self._names[index])

    def lies_in(self, folder: Path) -> bool:
        return folder.exists() and folder.samefile(self.root)

    def resized(self, index: int) -> Pixels:
        return self.pixels(index) if self._resized is None else self._resized[index]

    def checksum(self) -> int:
        return super().checksum() if self._resized is None else int(self._checksum)

    # Labels are read when they are first wanted, so that a mistake in them cannot stop training.

    def objects(self, index: int) -> Objects | None:
        return self._scenes.get(self._names[index])

    @property
    def factors(self) -> NDArray[np.int64] | None:  # type: ignore[override]
        return None if self._factors is None else self._factors[0]

    @property
    def factor_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self._factors is None else tuple(self._factors[1])

    @cached_property
    def masks(self) -> cache.Rows | None:  # type: ignore[override]
        if not (path := self.root / MASKS).is_file():
            return None
        with ExitStack() as closing:
            arrays = open_arrays(path, "npz", closing)
            shapes = [arrays[key].shape if key in arrays else () for key in ("names", "masks")]
            if list(map(len, shapes)) != [1, 3] or shapes[0][0] != shapes[1][0]:
                raise InputError(f"{path} must hold names [images] and masks [images, height, width]")
            rows = {name: row for row, name in enumerate(arrays["names"].whole().tolist())}
            if missing := [name for name in self._names if name not in rows]:
                raise InputError(f"{path} has no mask for {len(missing)} of the images, such as {missing[0]}")
            return cache.Rows(arrays["masks"].whole(), np.array([rows[name] for name in self._names]))

    @cached_property
    def _scenes(self) -> dict[str, Objects]:
        return labels.read_scenes(self.root, self._all)

    @cached_property
    def _factors(self) -> Factors | None:
        return labels.read_factors(self.root, self._all, self._names)

    def _split(self, split: str) -> list[str]:
        """Hold out a twentieth each for validation and test, by a hash of the name."""
        shuffled = sorted(self._all, key=lambda name: zlib.crc32(name.encode(errors="surrogateescape")))
        return self._all if len(shuffled) < FEW else sorted(shuffled[share_of(len(shuffled), split)])
