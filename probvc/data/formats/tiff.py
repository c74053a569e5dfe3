"""TIFF files as tifffile understands them: series of pages, with their axes, channel names and pixel sizes."""

import logging
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT, TiffFile

from probvc.data.formats import limits
from probvc.data.formats.page import Page, from_pillow, opacity, upright
from probvc.data.formats.stacks import UNNAMED, Stack

_PREVIEWS = {"thumbnail", "label", "macro", "overview", "label image", "macro image"}  # of a scanned slide
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)
_GREYS = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE
_MOST_PAGES = 2**20
_COARSEST_CM = 0.002  # a coarser resolution in centimetres is a printer's, and says nothing of the subject

# They remark on harmless oddities of valid files. Damage raises.
for _library in "tifffile", "imagecodecs":
    logging.getLogger(_library).addHandler(logging.NullHandler())
    logging.getLogger(_library).propagate = False


class _Place(NamedTuple):
    series: Any
    """One of tifffile's, or a list of pages."""
    page: int
    sample: int | None
    """Which of the page's samples, if they are planes of their own and not a pixel's colours."""


class Tiff:
    """A file's structure, read once. The file is open only while a page is read."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._places: list[_Place] = []
        with TiffFile(path) as self._file:
            self.stacks = [self._stack(series) for series in self._full_series()]
            if not self._places or self._is_cut_short():
                raise ValueError("some of its pages are missing")

    def __len__(self) -> int:
        return len(self._places)

    def read(self, number: int) -> Page:
        series, index, sample = self._places[number]
        with self._reopened():
            layout = _layout(series, index)
            if not _is_plain(layout):
                return self._by_pillow(series[index].index, layout)
            samples = upright(self._samples(series, index), _orientation(layout))
            return _page(samples if sample is None else samples[..., sample, None], layout)

    @contextmanager
    def _reopened(self) -> Iterator[None]:
        with self._lock:
            self._file.filehandle.open()
            try:
                yield
            finally:
                self._file.close()

    def _full_series(self) -> list[Any]:
        """Without previews and the smaller levels of a pyramid."""
        file = self._file
        if file.series and file.series[0].kind == "generic" and not (file.is_svs or file.pages.first.is_tiled):
            # tifffile would sort pages of several sizes, and take any of half the size for a pyramid's level.
            pages = [page.aspage() for page in file.pages]
            return [pages[:1] + [page for page in pages[1:] if not (page.is_reduced or page.is_mask)]]
        return file.series[:1] + [
            series
            for series in file.series[1:]
            if not (series.keyframe.is_reduced or series.keyframe.is_mask or series.name.lower() in _PREVIEWS)
        ]

    def _stack(self, series: Any) -> Stack:
        layout = _layout(series, 0)
        axes, shape, sample_axis = _axes(series)
        limits.check(str(self._path), math.prod(shape) * layout.samplesperpixel, _MOST_PAGES, "pages")
        samples: Sequence[int | None] = [None]
        if layout.samplesperpixel > 1 and self._has_planes(series, sample_axis):
            samples = range(layout.samplesperpixel)
            axes += sample_axis if sample_axis != "S" else UNNAMED if "C" in axes else "C"
            shape += (len(samples),)
        numbers = []
        for index in range(math.prod(shape) // len(samples)):
            elsewhere = getattr(series, "kind", "") in ("ome", "mmstack", "ndtiff") and not self._holds(series[index])
            for sample in samples:
                numbers.append(~len(self._places) if elsewhere else len(self._places))
                self._places.append(_Place(series, index, sample))
        ome = self._ome_pixels(series)
        names = self._channel_names(ome, shape[axes.index("C")] if "C" in axes else 1)
        in_colour = len(samples) == 1 and layout.photometric not in _GREYS and not _has_display_table(layout)
        size, unit = self._pixel_size(ome, layout)
        size = size[::-1] if size and _orientation(layout) > 4 else size
        return Stack(np.reshape(numbers, shape).tolist(), axes, names, in_colour, _orientation(layout), size, unit)

    def _holds(self, page: Any) -> bool:
        return page is not None and page.parent is self._file

    def _has_planes(self, series: Any, sample_axis: str) -> bool:
        """Whether a page's samples are separate planes, and not a pixel's colours and opacity."""
        layout = _layout(series, 0)
        has_alpha = layout.extrasamples[-1:] in _ALPHAS
        if not _is_plain(layout):
            return False
        if sample_axis != "S" or layout.samplesperpixel > 4:
            return True
        if layout.photometric in _GREYS:
            return layout.samplesperpixel - has_alpha > 1
        if not (has_alpha and self._file.is_shaped):
            return False
        # tifffile writes any four planes as RGBA. A real alpha comes last in each pixel, and is mostly clear or opaque.
        fourth = self._samples(series, 0)[..., -1]
        return layout.shaped[0] > 1 or np.isin(fourth, (0, fourth.max())).mean() < 0.9

    def _samples(self, series: Any, index: int) -> NDArray[Any]:
        """[height, width, samples]."""
        layout = _layout(series, index)
        limits.check(str(self._path), math.prod(layout.shaped[1:4]), limits.PIXELS, "pixels")
        limits.check(str(self._path), math.prod(layout.shaped), 4 * limits.PIXELS, "samples")
        if layout.imagedepth > 1 or layout.dtype.kind == "c":
            raise ValueError(f"a page of shape {layout.shape} and type {layout.dtype} is neither grey nor in colour")
        if not all(layout.shaped) or not any(layout.databytecounts):
            raise ValueError("a page holds no pixels")
        if getattr(series, "is_truncated", False):  # such as ImageJ's huge stacks, in which one page describes all
            offset = series.dataoffset + index * layout.nbytes
            planes = self._file.filehandle.read_array(self._file.byteorder + layout.dtype.char, layout.size, offset)
        elif series[index] is None:
            raise ValueError("some of its pages are missing")
        else:
            planes = series[index].asarray(maxworkers=1)
        return np.moveaxis(planes.reshape(layout.shaped), 0, -1).reshape(*layout.shaped[2:4], -1)

    def _by_pillow(self, index: int, layout: Any) -> Page:
        """Pillow knows the colour spaces, and the codecs of faxes."""
        limits.check(str(self._path), math.prod(layout.shaped[1:4]), limits.PIXELS, "pixels")
        # Given the path, Pillow would map the file, and scramble a page that has to be turned.
        with self._path.open("rb") as file, Image.open(file, formats=["TIFF"]) as picture:
            picture.seek(index)
            picture.load()
            page = from_pillow(picture)
        if layout.photometric != PHOTOMETRIC.MINISWHITE:
            return page
        return page._replace(indices=255 - page.values[..., 0], inverted=True)

    def _is_cut_short(self) -> bool:
        """Whether the last page leads on to another, or the header promises more pages than there are."""
        file = self._file
        file.filehandle.seek(file.pages.next_page_offset or 0)
        if any(file.filehandle.read(file.tiff.offsetsize)):
            return True
        promised = (file.imagej_metadata or {}).get("images", 1) if file.is_imagej and not file.is_ome else 1
        return bool(promised > max(len(self), len(file.pages)) * file.pages.first.samplesperpixel)

    def _ome_pixels(self, series: Any) -> ElementTree.Element | None:
        """The series' own element of the OME-XML."""
        if getattr(series, "kind", "") not in ("ome", "mmstack") or not self._file.ome_metadata:
            return None
        images = ElementTree.fromstring(self._file.ome_metadata).findall("{*}Image")
        if len(images) != len(self._file.series):  # tifffile has left out those whose files are absent
            images = [image for image in images if image.get("Name") == series.name] or images
            return images[0].find("{*}Pixels")
        return images[[each is series for each in self._file.series].index(True)].find("{*}Pixels")

    def _channel_names(self, ome: ElementTree.Element | None, count: int) -> list[str]:
        if ome is not None:
            names = [channel.get("Name") or channel.get("Fluor") or "" for channel in ome.findall("{*}Channel")]
        else:  # ImageJ labels each page, with the channel varying fastest
            labels = (self._file.imagej_metadata or {}).get("Labels", []) if count > 1 else []
            names = [label.partition("\n")[0] for label in labels[:count]] if isinstance(labels, list) else []
        return names if len(names) == count and any(names) else []

    def _pixel_size(self, ome: ElementTree.Element | None, layout: Any) -> tuple[tuple[float, float] | None, str]:
        if ome is not None:
            width = float(ome.get("PhysicalSizeX", 0))
            size, unit = (width, float(ome.get("PhysicalSizeY", width))), ome.get("PhysicalSizeXUnit", "µm")
        else:
            across, down = layout.resolution
            size, unit = (1 / across if across else 0, 1 / down if down else 0), ""
            if self._file.is_imagej:
                unit = str((self._file.imagej_metadata or {}).get("unit", "")).replace("\\u00B5", "µ")
            elif layout.resolutionunit == RESUNIT.CENTIMETER and size[0] < _COARSEST_CM:
                unit = "cm"
        calibrated = unit not in ("", "pixel", "pixels") and all(0 < side < math.inf for side in size)
        return (size, unit) if calibrated else (None, "")


def _layout(series: Any, index: int) -> Any:
    """The page whose tags describe this one."""
    return series[index] if isinstance(series, list) else series.keyframe


def _axes(series: Any) -> tuple[str, tuple[int, ...], str]:
    """The axes along which a series has several pages, their lengths, and the axis of the samples in a page."""
    if isinstance(series, list):
        return (UNNAMED, (len(series),), "S") if len(series) > 1 else ("", (), "S")
    lengths = [(axis, length) for axis, length in zip(series.axes, series.shape, strict=True) if length > 1]
    within = [axis for axis, length in zip(series.keyframe.axes, series.keyframe.shape, strict=True) if length > 1]
    outer, inner = lengths[: len(lengths) - len(within)], lengths[len(lengths) - len(within) :]
    sample_axis = inner[within.index("S")][0] if "S" in within else "S"
    axes = "".join(UNNAMED if axis == "I" else axis for axis, _ in outer)
    return axes, tuple(length for _, length in outer), sample_axis if sample_axis in "CZT" else "S"


def _orientation(layout: Any) -> int:
    orientation = layout.tags.valueof("Orientation")
    return int(orientation) if orientation in range(1, 9) else 1


def _is_plain(layout: Any) -> bool:
    """Whether tifffile gives its greys, colours or palette indices."""
    if layout.dtype is None:
        return False
    if layout.photometric == PHOTOMETRIC.YCBCR:
        return layout.compression == COMPRESSION.JPEG
    return layout.photometric == PHOTOMETRIC.PALETTE or (
        layout.photometric in (*_GREYS, PHOTOMETRIC.RGB) and layout.bitspersample >= 8
    )


def _has_display_table(layout: Any) -> bool:
    """Whether its palette is one of ImageJ's ramps, such as Blue or Fire, which only tint the measured values."""
    if layout.photometric != PHOTOMETRIC.PALETTE or not layout.parent.is_imagej:
        return False
    return bool(np.corrcoef(layout.colormap.sum(0), np.arange(layout.colormap.shape[1]))[0, 1] > 0.9)


def _page(samples: NDArray[Any], layout: Any) -> Page:
    if layout.photometric == PHOTOMETRIC.PALETTE and not _has_display_table(layout):
        indices = samples[..., 0].view(np.uint8) if samples.dtype == bool else samples[..., 0]
        colours = layout.colormap.T >> (8 if layout.colormap.max() > 255 else 0)
        return Page(colours.astype(np.uint8)[indices], None, indices)
    has_alpha = samples.shape[-1] > 1 and layout.extrasamples[-1:] in _ALPHAS
    values, alpha = samples[..., : 3 if samples.shape[-1] > 2 else 1], samples[..., -1] if has_alpha else None
    if alpha is not None and layout.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA:
        covered = opacity(alpha, (0, 2**layout.bitspersample - 1)).clip(1e-6)
        values = (values / covered[..., None]).clip(max=alpha.max()).astype(values.dtype)
    if layout.photometric == PHOTOMETRIC.MINISWHITE:
        white = 2**layout.bitspersample - 1 if values.dtype.kind == "u" else values.max()
        return Page(white - values, alpha, values[..., 0], inverted=True)
    return Page(values, alpha)
