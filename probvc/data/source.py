"""What every source of images offers, and how its images are brought to one size."""

from __future__ import annotations

import math
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from probvc.data.notes import Notes
from probvc.errors import InputError, need, whole_number

if TYPE_CHECKING:
    import torch

    from probvc.data.cache import Rows

_LARGEST_SQUARE = 4096
_MICRONS = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "nanometer": 1e-3, "millimeter": 1e3, "meter": 1e6}
_MICRONS |= dict.fromkeys(("um", "µm".casefold(), "micron", "microns", "micrometer"), 1.0)

Pixels = NDArray[np.uint8]
"""One image as [height, width, 3]."""

Objects = list[dict[str, Any]]
"""The objects of one scene, as in a line of `scenes.jsonl`: each has `x`, `y` and `parts`."""


class Origin(NamedTuple):
    """Where an image lies in its file, and what the file says of its pixels."""

    file: str
    frame: int = 0
    """Its time point, or else its page or field, from 0."""
    z: int | None = None
    """Its slice of a z-stack, from 0; None if the file has no stack, or the slices were projected."""
    orientation: int = 1
    """The EXIF orientation, by which the stored pixels were turned upright. 1 leaves them as they are."""
    pixel_size: tuple[float, float] | None = None
    """The width and height of a pixel, in `unit`, if the file is calibrated."""
    unit: str = ""
    time: int | None = None
    """`frame`, but counted within its own series, of which a file may have several; None if that has one frame."""

    @property
    def pixel_microns(self) -> tuple[float, float] | None:
        """The width and height of a pixel in microns, if the file is calibrated in a unit of length."""
        microns = _MICRONS.get(self.unit.casefold())
        return (self.pixel_size[0] * microns, self.pixel_size[1] * microns) if self.pixel_size and microns else None

    @property
    def pixel_area(self) -> float | None:
        """In square microns."""
        return None if self.pixel_microns is None else math.prod(self.pixel_microns)


class Source(ABC):
    """An indexed set of images, with whatever labels it has.

    `load` makes one. Training learns from `images` alone. `factors` and `masks` are None where the source has none.

    Args:
        size: The side of the square that `images` pads and resizes to, or None for each image's own size.

    Example:
        >>> from probvc.data import load
        >>> scenes = load("shapes2d", "test", size=64)
        >>> len(scenes), scenes.name(0), scenes.shape(0), scenes.images([0, 1]).shape
        (12800, 'test-00000.png', (128, 128), torch.Size([2, 3, 64, 64]))
    """

    factors: NDArray[np.int64] | None = None
    """[images, factors]: the class of each factor of variation. It is a masked array if some are missing."""
    factor_names: tuple[str, ...] = ()
    masks: Rows | None = None
    """[images, height, width], at the images' own size: 0 for the background, and 1, 2, ... for the objects.

    -1 marks what is not scored, and pads the right and bottom of masks that are smaller than the largest.
    """
    value_range: tuple[float, float] | None = None
    """The values that were read as black and white, unless the images were plain bytes or were each scaled alone."""
    unread: Mapping[str, str] = {}
    """Why each of the files that hold no readable image was left out, by its name."""
    object_factors: Mapping[str, NDArray[Any]] = {}
    """What a multi-object set says of each of its entities, background first: [images, entities, ...] by name."""
    root = Path(os.sep)
    """The folder that its names are relative to, if they are files."""

    def __init__(self, size: int | None) -> None:
        self.size = size

    @abstractmethod
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> torch.Tensor:
        """One of `images`, as [3, height, width]. This makes a source a map-style dataset for a `DataLoader`."""
        return self.images([index])[0]

    @abstractmethod
    def name(self, index: int) -> str:
        """The file name of the image at `index`, relative to its source. Rows of an array get names like files'."""

    @abstractmethod
    def shape(self, index: int) -> tuple[int, int]:
        """The image's own (height, width), whatever `size` is."""

    @abstractmethod
    def pixels(self, index: int) -> Pixels:
        """The image at its own size, in 8 bits."""

    def full_depth(self, index: int) -> NDArray[Any]:
        """`pixels`, but as float32 from 0 to 1 if the file has more than 8 bits."""
        return self.pixels(index)

    def values(self, index: int) -> NDArray[Any]:
        """The image [height, width, 1 or 3] in its file's own values, for measuring."""
        if self.value_range is None:
            return self.pixels(index)
        black, white = self.value_range
        return black + self.pixels(index) * np.float32((white - black) / 255)

    def channels(self, index: int) -> dict[str, NDArray[Any]]:
        """Each channel [height, width] in the file's own values, whichever one `pixels` shows.

        They are named as in the file, or `red`, `green` and `blue`, or else by their numbers from 1.
        """
        return split_channels(self.values(index))

    def origin(self, index: int) -> Origin:
        """The image's place in its file, its orientation and its pixel size."""
        return Origin(self.name(index))

    def objects(self, index: int) -> Objects | None:
        """The image's true objects, or None without labels.

        Each is a dict with its centre `x` and `y` in the image's own pixels, and a list of `parts` that have theirs.
        """
        return None

    def all_names(self) -> Sequence[str]:
        """The names of its images, and of those in the other splits of its folder."""
        return [self.name(index) for index in range(len(self))]

    @cached_property
    def notes(self) -> Notes:
        return Notes()

    def describe(self) -> Notes:
        """Read all the labels, and say what was understood and what was left out."""
        return self.notes

    def lies_in(self, folder: Path) -> bool:
        """Whether the images' names are relative to `folder`, so that writing them there would replace them."""
        return False

    def checksum(self) -> int:
        """A number that changes when the images do. For a generated set, a few of them are enough."""
        return zlib.crc32(b"".join(self.resized(index).tobytes() for index in range(min(8, len(self)))))

    def checksum_of(self, index: int) -> int:
        """A number that changes when this image does."""
        return zlib.crc32(self.pixels(index).tobytes())

    def resized(self, index: int) -> Pixels:
        """The image at `size`."""
        return self.pixels(index) if self.size is None else letterbox(self.pixels(index), self.size)

    def images(self, indices: Iterable[int], device: str | torch.device = "cpu") -> torch.Tensor:
        """Some of the images, as every model takes them.

        Args:
            indices: Which images; negative ones count from the end. Without `size` they must be of one shape.
            device: Where to put them.

        Returns:
            float32 [n, 3, height, width] in [0, 1].
        """
        import torch

        what = "images needs several indices, such as [0] or range(8)"
        need(indices, Iterable, what)
        if getattr(indices, "ndim", 1) != 1:
            raise InputError(f"{what}; an array of them must have one axis")
        read = self.resized if self.size else self.full_depth
        arrays = [read(range(len(self))[whole_number(index, "an image's index", -math.inf)]) for index in indices]
        if len({array.shape for array in arrays}) > 1:
            raise InputError("these images differ in size; pass size= to probvc.data.load to bring them to one")
        if not arrays:
            return torch.empty(0, 3, *((self.size, self.size) if self.size else self.shape(0)), device=device)
        if any(array.dtype != np.uint8 for array in arrays):
            shares = [array / np.float32(255 if array.dtype == np.uint8 else 1) for array in arrays]
            return torch.from_numpy(np.stack([each.transpose(2, 0, 1) for each in shares])).to(device).contiguous()
        planes = torch.from_numpy(np.stack([array.transpose(2, 0, 1) for array in arrays]))
        return planes.to(device).contiguous().float().div_(255)  # bytes cross to a GPU, at a quarter of the size


def progress(label: str, total: int | None, images: Iterable[Any] | None = None, unit: str = "image") -> Any:
    """A progress bar over images that appears only if the work is slow. Iterate over it, or else update it."""
    return tqdm(images, total=total, desc=label, unit=unit, delay=2, leave=False, mininterval=1)


def split_channels(values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """An image [height, width, 1 or 3] as its one grey channel, or as its colours."""
    names = ["red", "green", "blue"] if values.shape[-1] == 3 else ["1"]
    return {name: values[..., at] for at, name in enumerate(names)}


def as_bytes(image: NDArray[Any]) -> Pixels:
    """An image [height, width, 1 or 3], in bytes or from 0 to 1, as 8-bit RGB."""
    if image.dtype != np.uint8:
        image = (255 * image).round().astype(np.uint8)
    return image if image.shape[-1] == 3 else np.concatenate([image] * 3, -1)


def letterbox(pixels: Pixels, size: int) -> Pixels:
    """Centre an image on a square and resize that to `size`, so that nothing is stretched.

    The margins go on in the colours of the image's edge, or they would look like things in front of its background.
    """
    height, width = pixels.shape[:2]
    if (height, width) == (size, size):
        return pixels
    # A long, thin image is first reduced, or its square would dwarf it.
    image = Image.fromarray(pixels).reduce(math.ceil(max(height, width) / _LARGEST_SQUARE))
    (left, top), side = letterbox_margins(image.height, image.width), max(image.size)
    square = Image.new("RGB", (side, side))
    rows = np.asarray(image) if image.width == side else np.asarray(image).swapaxes(0, 1)
    tones = np.array([[np.median(run, 0) for run in np.array_split(edge, min(4, len(edge)))] for edge in rows[[0, -1]]])
    # A tone far from all the others is that of an object which the edge cuts, and must not run on into the margin.
    usual = np.median(tones, (0, 1))
    oddness = abs(tones - usual).max(2)
    tones[oddness > 3 * np.median(oddness) + 16] = usual
    for own, start in zip(tones.astype(np.uint8), (0, side // 2), strict=True):
        square.paste(Image.fromarray(own[None]).resize((side, side), Image.Resampling.BILINEAR), (0, start))
    square = square.transpose(Image.Transpose.TRANSPOSE) if image.width < side else square
    square.paste(image, (left, top))
    return np.asarray(square.resize((size, size), Image.Resampling.BILINEAR))


def unletterbox_labels(labels: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """Undo `letterbox` for a square of labels, which cannot be blended."""
    (left, top), scale = letterbox_margins(height, width), len(labels) / max(height, width)
    rows, columns = (np.arange(height) + top + 0.5) * scale, (np.arange(width) + left + 0.5) * scale
    return labels[np.ix_(rows.astype(int), columns.astype(int))]


def unletterbox(square: Image.Image, height: int, width: int) -> Image.Image:
    """Undo `letterbox`, for an image that was `height` x `width`."""
    (left, top), side = letterbox_margins(height, width), max(height, width)
    x0, y0, x1, y1 = (edge * square.width / side for edge in (left, top, left + width, top + height))
    return square.resize((width, height), Image.Resampling.BILINEAR, (x0, y0, x1, y1))


def letterbox_margins(height: int, width: int) -> tuple[int, int]:
    """The (left, top) margins that `letterbox` adds, in the image's own pixels."""
    side = max(height, width)
    return (side - width) // 2, (side - height) // 2
