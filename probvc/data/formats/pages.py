"""The pages of an image file, upright and at their full depth: one for most, and more for stacks and animations."""

import functools
import itertools
import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from probvc.data.formats import limits
from probvc.data.formats.pictures import TIFF_SIGNATURES, decoding, open_picture, rescale_transparent_colour
from probvc.data.formats.ranges import BYTES, Range, to_shares
from probvc.data.formats.transparency import flatten
from probvc.data.source import Pixels
from probvc.errors import InputError

_FRAMES_AT_ONCE = 16
_PNG_DEPTH_AT = 24
_MINISWHITE, _MINISBLACK, _RGB = 0, 1, 2  # TIFF's photometric interpretations
_PREMULTIPLIED, _STRAIGHT = 1, 2  # and its kinds of alpha

# They remark on harmless oddities of valid files. Damage raises.
for _library in "tifffile", "imagecodecs":
    logging.getLogger(_library).addHandler(logging.NullHandler())
    logging.getLogger(_library).propagate = False


class Page(NamedTuple):
    values: NDArray[Any]
    """[height, width, 1 or 3], in the file's own type."""
    alpha: NDArray[Any] | None = None
    indices: NDArray[Any] | None = None
    """[height, width], where the colours come from a palette."""

    def pixels(self, span: Range) -> Pixels:
        """As 8-bit RGB, given the values that mean black and white."""
        values = self.values
        if self.alpha is not None:
            values = (255 * flatten(to_shares(values, span), _opacity(self.alpha, span))).round()
        elif values.dtype != np.uint8 or span != BYTES:
            values = (255 * to_shares(values, span)).round()
        values = values.astype(np.uint8, copy=False)
        return values if values.shape[-1] == 3 else np.concatenate([values] * 3, -1)


class Contents(NamedTuple):
    pages: int
    deep: bool
    """Whether any page has more than 8 bits."""


def contents_of(path: Path) -> Contents:
    """What a file holds, by its headers."""
    with decoding(path):
        if (start := _start_of(path)).startswith(TIFF_SIGNATURES):
            with _open_tiff(path) as tiff:
                pages = _full_pages(path, _stamp(path))
                if not pages or _is_cut_short(tiff):
                    raise ValueError("some of its pages are missing")
            return Contents(len(pages), any(pages.values()))
        with open_picture(path) as file:
            deep = _is_deep_png(start) or _is_deep_ppm(file) or file.mode.startswith(("I", "F"))
            return Contents(len(_frames(file)), deep)


def read_pages(path: Path, first: int = 0) -> Iterator[Page]:
    with decoding(path):
        start = _start_of(path)
    pages = _tiff_pages(path, first) if start.startswith(TIFF_SIGNATURES) else _other_pages(path, start, first)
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
        if not number or _start_of(path).startswith(TIFF_SIGNATURES):
            return next(read_pages(path, number))
        run, place = divmod(number, _FRAMES_AT_ONCE)
        return _run_of_frames(path, _stamp(path), run)[place]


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


def _other_pages(path: Path, start: bytes, first: int) -> Iterator[Page]:
    with open_picture(path) as file:
        if _is_deep_png(start) and len(_frames(file)) == 1:  # Pillow keeps only the upper byte of colours
            from imagecodecs import png_decode

            samples = _upright(np.atleast_3d(png_decode(path.read_bytes())), file.getexif())
            yield Page(samples) if samples.shape[-1] % 2 else Page(samples[..., :-1], samples[..., -1])
            return
        if _is_deep_ppm(file):
            samples = np.fromfile(path, ">u2", 3 * file.width * file.height, offset=file.tile[0][2])  # type: ignore[attr-defined]
            yield Page(samples.reshape(file.height, file.width, 3))
            return
        rescale_transparent_colour(file)
        for frame in _frames(file)[first:]:
            file.seek(frame)
            yield _pillow_page(file, path)


def _pillow_page(file: Image.Image, path: Path) -> Page:
    limits.check(str(path), file.width * file.height, limits.PIXELS, "pixels")
    turned = file.getexif().get(ExifTags.Base.Orientation, 1) != 1
    image = ImageOps.exif_transpose(file) if turned else file  # it would copy even an upright one, which may be large
    if image.mode.startswith(("I", "F")):
        return Page(np.asarray(image)[..., None])
    indices = np.asarray(image) if image.mode == "P" else None
    if not image.has_transparency_data:
        return Page(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), None, indices)
    samples = np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))
    return Page(samples[..., :3], samples[..., 3] if samples[..., 3].min() < 255 else None, indices)


def _open_tiff(path: Path) -> Any:
    from tifffile import TiffFile

    return TiffFile(path, is_ome=False, is_lsm=False, is_scanimage=False, is_ndpi=False)  # each page as it stands


@functools.lru_cache(16)
def _full_pages(path: Path, stamp: object) -> dict[int, bool]:
    """Whether each page is deep, by its index, without thumbnails and the smaller levels of a pyramid."""
    with _open_tiff(path) as tiff:
        return {
            index: _is_plain(page) and page.dtype != np.uint8
            for index, page in enumerate(tiff.pages)
            if not index or not (page.is_reduced or page.is_mask)
        }


def _is_cut_short(tiff: Any) -> bool:
    """Whether the last page leads on to another, or ImageJ's header promises more."""
    count = len(tiff.pages)
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    leads_on = any(tiff.filehandle.read(tiff.tiff.offsetsize))
    return leads_on or (tiff.is_imagej and tiff.imagej_metadata.get("images", 1) > count)


def _is_plain(page: Any) -> bool:
    """Whether its samples are greys or colours as they stand. Pillow knows the palettes and colour spaces."""
    return page.photometric in (_MINISWHITE, _MINISBLACK, _RGB) and page.dtype is not None and page.bitspersample >= 8


def _tiff_pages(path: Path, first: int) -> Iterator[Page]:
    with ExitStack() as closing:
        tiff, file = closing.enter_context(_open_tiff(path)), None
        for index in list(_full_pages(path, _stamp(path)))[first:]:
            page = tiff.pages[index]
            limits.check(str(path), math.prod(page.shaped[1:4]), limits.PIXELS, "pixels")
            if _is_plain(page):
                yield _tifffile_page(page)
                continue
            file = file or closing.enter_context(open_picture(path))
            file.seek(index)
            yield _pillow_page(file, path)


def _tifffile_page(page: Any) -> Page:
    has_alpha = page.extrasamples[-1:] in ((_PREMULTIPLIED,), (_STRAIGHT,))
    channels = 3 if page.photometric == _RGB else page.samplesperpixel - has_alpha
    if channels > 3 or page.samplesperpixel > 4 or page.imagedepth > 1 or page.dtype.kind == "c":
        raise ValueError(f"a page of shape {page.shape} and type {page.dtype} is neither grey nor in colour")
    if not all(page.shaped) or not any(page.databytecounts):
        raise ValueError("a page holds no pixels")
    samples = np.moveaxis(page.asarray(squeeze=False, maxworkers=1), 0, -1).reshape(*page.shaped[2:4], -1)
    samples = _upright(samples, {ExifTags.Base.Orientation: page.tags.valueof("Orientation")})
    values, alpha = samples[..., :channels], samples[..., -1] if has_alpha else None
    if page.photometric == _MINISWHITE and values.dtype.kind == "u":
        values = 2**page.bitspersample - 1 - values
    if alpha is not None and page.extrasamples[-1] == _PREMULTIPLIED:
        opacity = _opacity(alpha, (0, 2**page.bitspersample - 1))
        values = (values / opacity.clip(1e-6)[..., None]).clip(max=alpha.max()).astype(values.dtype)
    return Page(np.pad(values, ((0, 0), (0, 0), (0, 1))) if channels == 2 else values, alpha)


def _upright(samples: NDArray[Any], exif: Any) -> NDArray[Any]:
    orientation = exif.get(ExifTags.Base.Orientation)
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    return samples[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _opacity(alpha: NDArray[Any], span: Range) -> NDArray[np.float32]:
    """Alpha fills its type, or has as many bits as the colours."""
    if alpha.dtype.kind == "f":
        return to_shares(alpha, (0, max(1, float(alpha.max()))))
    return to_shares(alpha, span if span == (0, alpha.max()) else (0, np.iinfo(alpha.dtype).max))
