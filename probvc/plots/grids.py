"""Lay images out in rows."""

from collections.abc import Iterable

from PIL import Image, ImageDraw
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


def labelled_grid(rows: dict[str, Tensor]) -> Image.Image:
    """`image_grid`, with each row's name beside it. Tiny images are enlarged."""
    side, margin = next(iter(rows.values())).shape[-1], 100
    grid = image_grid(rows.values(), side * -(-64 // side))
    picture = Image.new("RGB", (margin + grid.width, grid.height), "white")
    picture.paste(grid, (margin, 0))
    for number, label in enumerate(rows):
        ImageDraw.Draw(picture).text((4, (number + 0.5) * grid.height / len(rows) - 6), label, fill="black")
    return picture
