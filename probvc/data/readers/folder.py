"""A folder of image files, or one such file."""

import logging
import zlib
from dataclasses import astuple
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data import cache
from probvc.data.formats.exposure import scaled
from probvc.data.formats.page import Page
from probvc.data.formats.pictures import Listing
from probvc.data.formats.vendors import readable_suffixes
from probvc.data.labels import mask_files
from probvc.data.labels.factors import Factors
from probvc.data.labels.pairing import Pairs, pair_masks
from probvc.data.labels.scenes import read_scenes
from probvc.data.labels.tables import read_factors
from probvc.data.notes import Notes, counted, examples
from probvc.data.readers.conventions import Fields, FirstPages
from probvc.data.readers.options import Options
from probvc.data.readers.own_splits import Splits, own_splits
from probvc.data.source import Objects, Origin, Pixels, Source, as_bytes, letterbox, progress
from probvc.data.splits import split_names
from probvc.errors import InputError

_LISTED = 20  # unreadable files that are named one by one
# Labels, notes and results lie among images as a matter of course. Any other file may be an image in another format.
_BESIDE_IMAGES = {"", ".csv", ".tsv", ".txt", ".json", ".jsonl", ".geojson", ".xml", ".yaml", ".yml", ".names", ".npz"}
_BESIDE_IMAGES |= {".zip", ".roi", ".md", ".html", ".log", ".xlsx", ".py", ".ipynb", ".pt"}

log = logging.getLogger(__name__)


class ImageFolder(Source):
    """The images that `listing` finds under `root`, with any labels that lie among them."""

    def __init__(self, root: Path, listing: Listing, split: str | None, size: int | None, options: Options) -> None:
        super().__init__(size)
        self.root, self._listing, self._options = root, listing, options
        if options.conventions == 1:
            self._pairs, self._reader = Pairs(listing.images), FirstPages(root, listing.images)
        else:
            self._pairs = pair_masks(root, listing.images, self.notes)
            self._reader = Fields(root, self._pairs.images, options, self.notes)
            self.value_range = options.range
        self._all = list(self._reader.places)
        if not self._all:
            raise InputError(f"the chosen channel of {root / self._pairs.images[0]} lies in another file of its set")
        names = self._all if split is None else self._split(split)

        # Decoding everything now means that a damaged file cannot stop a run half-way.
        def conversion(writer: cache.Writer) -> dict[str, Any]:
            kept, unread = [], {}
            for name, page in progress("reading", len(names), self._reader.read(names)):
                if isinstance(page, InputError):
                    unread[name] = str(page)
                    continue
                kept.append(name)
                writer.append("shapes", np.array([page.values.shape[:2]]))
                writer.append("checksums", np.array([zlib.crc32(np.ascontiguousarray(page.stored).data)]))
                if size is not None:
                    writer.append("images", letterbox(as_bytes(self._scaled(page)), size)[None])
            if len(unread) > (len(kept) if split == "train" else len(names) - 1):
                share = f"; {len(unread)} of {len(names)} files were left out" * (len(names) > 1)
                raise InputError(next(iter(unread.values())) + share)
            return {"names": kept, "unread": unread}

        # Without a size only the shapes are kept, but the decoding that is saved is the same.
        weight = len(names) * 3 * (size or 128) ** 2
        files = [root / file for file in dict.fromkeys(self._reader.places[name][0] for name in names)]
        pages = [name for name in names if self._reader.places[name][0] != name]
        settings = [split, size, astuple(options), pages, readable_suffixes()]
        converted = cache.convert(root, files, settings, weight, conversion)
        self._names: list[str] = converted.facts["names"]
        self._shapes, self._checksum = converted.arrays["shapes"], converted.facts["checksum"]
        self._resized = None if size is None else cache.Rows(converted.arrays["images"])
        self._checksums = converted.arrays["checksums"]
        self.unread = converted.facts["unread"]
        self._name_what_is_left_out()

    def _name_what_is_left_out(self) -> None:
        problems = list(dict.fromkeys(self.unread.values()))
        if len(problems) > _LISTED:
            problems = [*problems[:_LISTED], f"{len(problems) - _LISTED} more unreadable files"]
        for problem in problems:
            self.notes.leave_out(problem)
        foreign = [file for file in self._listing.others if Path(file).suffix.lower() not in _BESIDE_IMAGES]
        if foreign and not self._listing.alone:
            log.warning("left out: %s in no known format: %s", counted(len(foreign), "file"), examples(foreign))

    def _scaled(self, page: Page) -> NDArray[Any]:
        if self._options.conventions == 1:
            return page.values
        image = scaled(page, self._options.range, self._options.run_range)
        return as_bytes(image) if page.stored.dtype == np.uint8 or self._options.conventions == 2 else image

    def __len__(self) -> int:
        return len(self._names)

    def name(self, index: int) -> str:
        return self._names[index]

    def shape(self, index: int) -> tuple[int, int]:
        return tuple(self._shapes[index].tolist())

    def pixels(self, index: int) -> Pixels:
        return as_bytes(self._scaled(self._reader.page(self._names[index])))

    def full_depth(self, index: int) -> NDArray[Any]:
        image = self._scaled(self._reader.page(self._names[index]))
        return image if image.shape[-1] == 3 else np.broadcast_to(image, (*image.shape[:2], 3))

    def values(self, index: int) -> NDArray[Any]:
        return self._reader.page(self._names[index]).stored

    def channels(self, index: int) -> dict[str, NDArray[Any]]:
        return self._reader.channels(self._names[index])

    def origin(self, index: int) -> Origin:
        return self._reader.origin(self._names[index])

    def all_names(self) -> list[str]:
        return self._all

    def lies_in(self, folder: Path) -> bool:
        return folder.exists() and folder.samefile(self.root)

    def resized(self, index: int) -> Pixels:
        return self.pixels(index) if self._resized is None else self._resized[index]

    def checksum(self) -> int:
        return super().checksum() if self._resized is None else int(self._checksum)

    def checksum_of(self, index: int) -> int:
        return int(self._checksums[index])

    def describe(self) -> Notes:
        _ = self._own_splits, self._scenes, self._factors, self.masks
        understood, left_out = self.notes.understood, list(self.notes.left_out)
        if outputs := self._listing.outputs:
            left_out.append(f"{counted(len(outputs), 'file')} that probvc wrote: {examples(outputs)}")
        if not self._listing.alone and (unread := sorted(set(self._listing.others) - self.notes.files)):
            left_out.append(f"{counted(len(unread), 'other file')}: {examples(unread)}")
        return Notes(list(understood), left_out)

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
        shapes = self._shapes_by_name()
        archived = mask_files.read_archives(self.root, self._all, self._listing.others, shapes, self.notes)
        return archived or mask_files.read_pictures(self.root, self._pairs, self._reader.places, shapes, self.notes)

    @cached_property
    def _scenes(self) -> dict[str, Objects]:
        return read_scenes(self.root, self._all, self._listing.others, self._shapes_by_name(), self.notes)

    @cached_property
    def _factors(self) -> Factors | None:
        return read_factors(self.root, self._all, self._listing.others, self._names, self.notes)

    @cached_property
    def _own_splits(self) -> Splits | None:
        if self._options.conventions == 1 or self._listing.alone:
            return None
        files = {name: file for name, (file, _) in self._reader.places.items()}
        return own_splits(self.root, files, self._listing.others, self.notes)

    def _split(self, split: str) -> list[str]:
        return self._own_splits[split] if self._own_splits else split_names(self._all, split)

    def _shapes_by_name(self) -> dict[str, tuple[int, int]]:
        return {name: self.shape(index) for index, name in enumerate(self._names)}
