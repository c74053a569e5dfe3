"""Lay images out in rows."""

from collections.abc import Iterable

from PIL import Image
from torch import Tensor

_GUTTER = 2


def to_picture(image: Tensor) -> Image.Image:
    """An image [3 or 1, H, W] in [0, 1], as a Pillow image."""
    return Image.fromarray(
        image.detach().clamp(0, 1).mul(255).round().byte().expand(3, -1, -1).permute(1, 2, 0).cpu().numpy()
    )


def image_grid(rows: Iterable[Iterable[Tensor | Image.Image]], side: int | None = None) -> Image.Image:
    """One picture from rows of square images, each resized to `side` (by default, the first one's)."""
    pictures = [[to_picture(each) if isinstance(each, Tensor) else each for each in row] for row in rows]
    side = side or pictures[0][0].width
    pitch = side + _GUTTER
    grid = Image.new("RGB", (pitch * max(map(len, pictures)) - _GUTTER, pitch * len(pictures) - _GUTTER), "dimgray")
    for y, row in enumerate(pictures):
        for x, picture in enumerate(row):
            grid.paste(picture.resize((side, side), Image.Resampling.BILINEAR), (x * pitch, y * pitch))
    return grid
