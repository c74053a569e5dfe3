"""One decoded picture, upright and at its full depth."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from probvc.data.formats.ranges import Range, to_shares
from probvc.data.formats.transparency import flatten


class Page(NamedTuple):
    values: NDArray[Any]
    """[height, width, 1 or 3], in the file's own type."""
    alpha: NDArray[Any] | None = None
    indices: NDArray[Any] | None = None
    """[height, width]: the stored numbers, where `values` come from a palette or an inverting table."""
    inverted: bool = False
    """Whether the file shows its lowest number as white."""

    @property
    def stored(self) -> NDArray[Any]:
        """The numbers that a measurement reports, [height, width, 1 or 3]."""
        return self.indices[..., None] if self.inverted and self.indices is not None else self.values

    def shares(self, span: Range) -> NDArray[np.float32]:
        """From 0 for black to 1 for white, given the `stored` numbers at the two ends."""
        shares = to_shares(self.stored, span)
        shares = 1 - shares if self.inverted else shares
        return shares if self.alpha is None else flatten(shares, opacity(self.alpha, span))


def from_pillow(file: Image.Image) -> Page:
    turned = orientation_of(file) != 1
    image = ImageOps.exif_transpose(file) if turned else file  # it would copy even an upright one, which may be large
    if image.mode.startswith(("I", "F")):
        return Page(np.asarray(image)[..., None])
    indices = np.asarray(image) if image.mode == "P" else None
    if not image.has_transparency_data:
        return Page(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), None, indices)
    samples = np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))
    return Page(samples[..., :3], samples[..., 3] if samples[..., 3].min() < 255 else None, indices)


def orientation_of(file: Image.Image) -> int:
    orientation: int = file.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in range(1, 9) else 1


def upright(samples: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    return samples[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def as_stored(samples: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Undo `upright`. The two quarter turns undo each other, and every other orientation undoes itself."""
    return upright(samples, {6: 8, 8: 6}.get(orientation, orientation))


def opacity(alpha: NDArray[Any], span: Range) -> NDArray[np.float32]:
    """Alpha fills its type, or has as many bits as the colours."""
    if alpha.dtype.kind == "f":
        return to_shares(alpha, (0, max(1, float(alpha.max()))))
    return to_shares(alpha, span if span == (0, alpha.max()) else (0, np.iinfo(alpha.dtype).max))
