"""The pages of an image file: one for most, and more for stacks and animations."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from probvc.data.formats import limits
from probvc.data.formats.page import Page, from_pillow, orientation_of, upright
from probvc.data.formats.pictures import TIFF_SIGNATURES, decoding, open_picture, rescale_transparent_colour
from probvc.data.formats.stacks import UNNAMED, Stack
from probvc.data.formats.vendors import VendorFile, is_vendor_file
from probvc.errors import InputError

_FRAMES_AT_ONCE = 16
_PNG_DEPTH_AT = 24


class Contents(NamedTuple):
    pages: int
    stacks: list[Stack]


def contents_of(path: Path) -> Contents:
    """What a file holds, by its headers."""
    with decoding(path):
        if has_page_index(path):
            indexed = _indexed(path, _stamp(path))
            return Contents(len(indexed), indexed.stacks)
        with open_picture(path) as file:
            count, in_colour = len(_frames(file)), Image.getmodebase(file.mode) != "L"
            # Pillow would decode a whole PNG to look for a late EXIF chunk.
            orientation = orientation_of(file) if file.format != "PNG" or "exif" in file.info else 1
            return Contents(
                count, [Stack(list(range(count)), UNNAMED if count > 1 else "", [], in_colour, orientation)]
            )


def read_pages(path: Path, first: int = 0) -> Iterator[Page]:
    pages = _pages(path, first)
    while True:
        with decoding(path):
            page = next(pages, None)
        if page is None:
            return
        if page.values.dtype.kind == "f" and not np.isfinite(page.values).all():
            raise InputError(f"{path} holds NaN or infinity")
        yield page


def read_page(path: Path, number: int) -> Page:
    with decoding(path):
        if not number or has_page_index(path):
            return next(read_pages(path, number))
        run, place = divmod(number, _FRAMES_AT_ONCE)
        return _run_of_frames(path, _stamp(path), run)[place]


def has_page_index(path: Path) -> bool:
    """Whether any of its pages can be read without decoding those before it."""
    return is_vendor_file(path) or _start_of(path).startswith(TIFF_SIGNATURES)


@functools.lru_cache(4)
def _indexed(path: Path, stamp: object) -> Any:
    from probvc.data.formats.tiff import Tiff  # tifffile is slow to import

    return VendorFile(path) if is_vendor_file(path) else Tiff(path)


@functools.lru_cache(1)
def _run_of_frames(path: Path, stamp: object, run: int) -> list[Page]:
    """An animation can only be decoded from its start, so the frames near the one that is wanted are kept."""
    return list(itertools.islice(read_pages(path, run * _FRAMES_AT_ONCE), _FRAMES_AT_ONCE))


def _stamp(path: Path) -> object:
    """What changes when the file does."""
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_PNG_DEPTH_AT + 1)


def _is_deep_png(start: bytes) -> bool:
    return start.startswith(b"\x89PNG") and start[_PNG_DEPTH_AT:] == b"\x10"


def _is_deep_ppm(file: Any) -> bool:
    return file.format == "PPM" and file.tile[0][0] == "ppm" and file.tile[0][3] == ("RGB", 65535)


def _frames(file: Image.Image) -> range:
    if file.format in ("JPEG", "MPO"):  # a phone's further pictures are previews and depth maps
        return range(1)
    return range(bool(file.info.get("default_image")), getattr(file, "n_frames", 1))  # which stands in for an APNG


def _pages(path: Path, first: int) -> Iterator[Page]:
    if has_page_index(path):
        indexed = _indexed(path, _stamp(path))
        yield from map(indexed.read, range(first, len(indexed)))
        return
    with open_picture(path) as file:
        if _is_deep_png(_start_of(path)) and len(_frames(file)) == 1:  # Pillow keeps only the upper byte of colours
            from imagecodecs import png_decode

            samples = upright(np.atleast_3d(png_decode(path.read_bytes())), orientation_of(file))
            yield Page(samples) if samples.shape[-1] % 2 else Page(samples[..., :-1], samples[..., -1])
            return
        if _is_deep_ppm(file):
            samples = np.fromfile(path, ">u2", 3 * file.width * file.height, offset=file.tile[0][2])  # type: ignore[attr-defined]
            yield Page(samples.reshape(file.height, file.width, 3))
            return
        rescale_transparent_colour(file)
        for frame in _frames(file)[first:]:
            file.seek(frame)
            limits.check(str(path), file.width * file.height, limits.PIXELS, "pixels")
            yield from_pillow(file)
