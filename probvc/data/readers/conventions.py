"""Image files as one set of named images, under each version of the reading conventions.

A stored run keeps reading its data by the conventions that it was trained under, so the older ones stay.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from probvc.data import cache
from probvc.data.formats.pages import Page, contents_of, read_page, read_pages
from probvc.data.formats.pictures import decoding, open_picture, rescale_transparent_colour
from probvc.data.formats.ranges import BYTES, Extent, Range, any_range, inherited
from probvc.data.notes import Notes, counted
from probvc.data.readers.options import Options
from probvc.data.source import Pixels, progress
from probvc.errors import InputError

_COST = 3 * 128**2  # opening a file is worth caching as if it gave so many bytes
_TOO_WHITE_FOR_BYTES = 1023


class Conventions1:
    """As probvc 0.1 read: one image for each file, on the scale of its type."""

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        self.root = root
        self.places = {file: (file, 0) for file in files}
        """Each image's file and page, by its name."""
        self.range: Range | None = None
        self.scales: dict[str, Range] = {}
        """The range of each type of value."""

    def pixels(self, name: str) -> Pixels:
        """The first page, upright, with transparency laid over black."""
        with decoding(path := self.root / name), open_picture(path) as file:
            rescale_transparent_colour(file)
            image = _eight_bit(ImageOps.exif_transpose(file), path)
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
            return np.asarray(image.convert("RGB"))

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Pixels | InputError]]:
        """Each of these images, or why it cannot be read."""
        for name in names:
            try:
                yield name, self.pixels(name)
            except InputError as error:
                yield name, error


class Conventions2(Conventions1):
    """As probvc reads now: an image for each page, such as `stack.tif#03`, and one range for all the deep ones."""

    def __init__(self, root: Path, files: Sequence[str], options: Options, notes: Notes) -> None:
        super().__init__(root, [])
        paths = [root / file for file in files]
        weight = min(cache.SMALL_BYTES, sum(max(_COST, path.stat().st_size) for path in paths))
        facts = cache.convert(root, paths, "pages", weight, lambda _: _measure(root, files)).facts
        self._damaged: dict[str, str] = facts["damaged"]
        for file in files:
            count = facts["pages"].get(file, 1)
            for page in range(count):
                self.places[file if count == 1 else f"{file}#{page + 1:0{len(str(count))}}"] = file, page
        if stacks := facts["pages"]:
            notes.understood.append(f"{sum(stacks.values())} images are pages of {counted(len(stacks), 'file')}")
        self._choose_scales({kind: Extent(*each) for kind, each in facts["extents"].items()}, options, notes)

    def pixels(self, name: str) -> Pixels:
        file, number = self.places[name]
        return self._scaled(read_page(self.root / file, number))

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Pixels | InputError]]:
        for file, group in groupby(names, lambda name: self.places[name][0]):
            wanted = {self.places[name][1]: name for name in group}
            try:
                if file in self._damaged:  # its first page might be read, and pass for all of it
                    raise InputError(self._damaged[file])
                for number, page in zip(range(max(wanted) + 1), read_pages(self.root / file), strict=False):
                    if number in wanted:
                        yield wanted.pop(number), self._scaled(page)
                problem = InputError(f"{self.root / file} has lost pages")
            except InputError as error:
                problem = error
            yield from ((name, problem) for name in wanted.values())

    def _scaled(self, page: Page) -> Pixels:
        return page.pixels(self.scales.get(_kind(page), BYTES))

    def _choose_scales(self, extents: dict[str, Extent], options: Options, notes: Notes) -> None:
        if len(extents) == 2 and extents["float"].within_one:  # these cannot be a camera's counts, like the rest
            self.scales["float"] = any_range(extents.pop("float"))
        if extents:
            extent = Extent.spanning(extents.values())
            self.range = options.range or inherited(options.run_range, extent, self.root) or any_range(extent)
            self.scales |= dict.fromkeys(extents, self.range)
        elif options.range is not None and options.range[1] >= _TOO_WHITE_FOR_BYTES:
            notes.leave_out(f"the range up to {options.range[1]:g}, since these images have 8 bits")
        elif options.range is not None:
            self.range = self.scales["byte"] = options.range


def _eight_bit(image: Image.Image, path: Path) -> Image.Image:
    """Pillow would clip deep grey images to white."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.asarray(image)
    if not np.isfinite(values).all():
        raise InputError(f"{path} holds NaN or infinity")
    # A 16-bit image fills its range. Wider types do not, so their values have to tell.
    whites = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
    white = next((each for each in whites if values.max() <= 1.05 * each), values.max())
    grey = values * np.float32(255 / white) * (values != image.info.get("transparency", np.nan))
    return Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))


def _kind(page: Page) -> str:
    return "byte" if page.values.dtype == np.uint8 else "float" if page.values.dtype.kind == "f" else "integer"


def _measure(root: Path, files: Sequence[str]) -> dict[str, Any]:
    """The number of pages of each file that has several, and the extent of each type of deep value."""
    counts, damaged, extents = {}, {}, defaultdict(list)
    for file in progress("checking", len(files), files):
        try:
            count, deep = contents_of(root / file)
        except InputError as error:
            damaged[file] = str(error)
            continue
        if count > 1:
            counts[file] = count
        with suppress(InputError):  # a damaged page is named when it is read
            for page in read_pages(root / file) if deep else ():
                extents[_kind(page)].append(Extent.of(page.values))
    extents.pop("byte", None)
    spans = {kind: Extent.spanning(each) for kind, each in extents.items()}
    return {"pages": counts, "damaged": damaged, "extents": spans}
