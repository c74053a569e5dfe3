"""Image files as one set of named images, under each version of the reading conventions.

A stored run keeps reading its data by the conventions that it was trained under, so the older ones stay.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from probvc.data import cache
from probvc.data.formats.page import Page
from probvc.data.formats.pages import contents_of, has_page_index, read_page, read_pages
from probvc.data.formats.pictures import decoding, open_picture, rescale_transparent_colour
from probvc.data.formats.stacks import COLOURS, Field, Stack, channel_names, compose, fields_of
from probvc.data.formats.vendors import readable_suffixes
from probvc.data.notes import Notes, counted
from probvc.data.readers.options import Options
from probvc.data.source import Origin, progress, split_channels
from probvc.errors import InputError

_COST = 3 * 128**2  # opening a file is worth caching as if it gave so many bytes


class FirstPages:
    """Conventions 1: one image for each file, in bytes on the scale of its type."""

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        self.root = root
        self.places = {file: (file, 0) for file in files}
        """Each image's file, and its number among that file's images, by its name."""

    def page(self, name: str) -> Page:
        """The first page, upright, with transparency laid over black."""
        with decoding(path := self.root / name), open_picture(path) as file:
            rescale_transparent_colour(file)
            image = _eight_bit(ImageOps.exif_transpose(file), path)
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
            return Page(np.asarray(image.convert("RGB")))

    def origin(self, name: str) -> Origin:
        return Origin(name)

    def channels(self, name: str) -> dict[str, NDArray[Any]]:
        return split_channels(self.page(name).stored)

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Page | InputError]]:
        """Each of these images, or why it cannot be read."""
        for name in names:
            try:
                yield name, self.page(name)
            except InputError as error:
                yield name, error


class Fields(FirstPages):
    """An image for each time point or page, such as `stack.tif#03`, of the chosen channel and projection.

    Under conventions 2 every page is an image, whichever channel or slice it holds.
    """

    def __init__(self, root: Path, files: Sequence[str], options: Options, notes: Notes) -> None:
        super().__init__(root, [])
        self._options, self._fields = options, dict[str, Field]()
        paths = [root / file for file in files]
        weight = min(cache.SMALL_BYTES, sum(max(_COST, path.stat().st_size) for path in paths))
        settings = ["stacks", readable_suffixes()]
        headers = cache.convert(root, paths, settings, weight, lambda _: _read_headers(root, files)).facts
        self._refused: dict[str, str] = dict(headers["damaged"])
        for file in files:
            fields = self._fields_of(file, [Stack(*each) for each in headers["stacks"].get(file, [])])
            if file in self._refused:
                self.places[file] = file, 0
            for number, field in enumerate(fields):
                name = file if len(fields) == 1 else f"{file}#{number + 1:0{len(str(len(fields)))}}"
                self.places[name], self._fields[name] = (file, number), field
        notes.understood += self._summary()

    def page(self, name: str) -> Page:
        file = self.places[name][0]
        if file in self._refused:
            raise InputError(self._refused[file])
        path, field = self.root / file, self._fields[name]
        with decoding(path):
            return compose((read_page(path, number) for number in field.pages), field.colour, self._options.z)

    def origin(self, name: str) -> Origin:
        _, _, frame, z, stack, time, _ = self._fields[name]
        size = stack.pixel_size and (stack.pixel_size[0], stack.pixel_size[1])
        return Origin(self.places[name][0], frame, z, stack.orientation, size, stack.unit, time)

    def channels(self, name: str) -> dict[str, NDArray[Any]]:
        path, field = self.root / self.places[name][0], self._fields[name]
        names, channels = channel_names(field.stack, len(field.channel_pages)), dict[str, NDArray[Any]]()
        for channel, pages in zip(names, field.channel_pages, strict=True):
            with decoding(path):
                values = compose((read_page(path, number) for number in pages), None, self._options.z).stored
            if field.stack.in_colour and values.shape[-1] == len(COLOURS):
                prefix = f"{channel}_" if len(names) > 1 else ""
                channels |= {prefix + colour: plane for colour, plane in split_channels(values).items()}
            else:
                channels[channel] = values[..., 0]
        return channels

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Page | InputError]]:
        for file, group in groupby(names, lambda name: self.places[name][0]):
            wanted = list(group)
            if len(wanted) == 1 or has_page_index(self.root / file):
                yield from super().read(wanted)
            else:
                yield from self._read_animation(self.root / file, wanted)

    def _read_animation(self, path: Path, names: list[str]) -> Iterator[tuple[str, Page | InputError]]:
        """In one pass, since each frame is decoded from those before it."""
        wanted = {self._fields[name].pages[0]: name for name in names}
        problem = InputError(f"{path} has lost pages")
        try:
            for number, page in zip(range(max(wanted) + 1), read_pages(path), strict=False):
                if name := wanted.pop(number, None):
                    yield name, compose([page], self._fields[name].colour, None)
        except InputError as error:
            problem = error
        yield from ((name, problem) for name in wanted.values())

    def _fields_of(self, file: str, stacks: list[Stack]) -> list[Field]:
        options = self._options
        if options.conventions == 2 and (options.channel, options.z) == (None, None):
            stacks = [stack._replace(axes="T" * len(stack.axes)) for stack in stacks]
        try:
            return list(fields_of(stacks, options.channel, options.z, self.root / file))
        except InputError as error:
            self._refused[file] = str(error)
            return []

    def _summary(self) -> list[str]:
        fields, paged = self._fields.values(), [file for name, (file, _) in self.places.items() if name != file]
        lines = [f"{len(paged)} images are pages of {counted(len(set(paged)), 'file')}"] if paged else []
        lines += sorted({f"channels {', '.join(field.stack.channels)}" for field in fields if field.stack.channels})
        if projected := sum(len(field.pages) > 1 for field in fields):
            lines.append(f"{counted(projected, 'z-stack')}, projected by the {self._options.z} of the slices")
        sizes = {(field.stack.pixel_size[0], field.stack.unit) for field in fields if field.stack.pixel_size}
        return lines + [f"pixels {width:g} {unit} wide" for width, unit in sorted(sizes)[:5]]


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


def _read_headers(root: Path, files: Sequence[str]) -> dict[str, Any]:
    stacks, damaged = {}, {}
    for file in progress("checking", len(files), files):
        try:
            stacks[file] = contents_of(root / file).stacks
        except InputError as error:
            damaged[file] = str(error)
    return {"stacks": stacks, "damaged": damaged}
