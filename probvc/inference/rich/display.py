"""Parses are plain dictionaries and lists, which a notebook shows as pictures."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

_SIDE, _COLUMNS = 192, 4
_COLOURS = "white", "gold", "deepskyblue", "hotpink", "springgreen", "orange"


class Parse(dict[str, Any]):
    """A line of `scenes.jsonl` that remembers its image."""

    def __init__(self, record: dict[str, Any], image: Tensor, boxed: bool = False) -> None:
        """A tiled model's objects are too many to number, and so are `boxed`."""
        super().__init__(record)
        self._boxed = boxed
        self._pixels = image.detach().clamp(0, 1).permute(1, 2, 0).cpu().numpy()

    def picture(self) -> Image.Image:
        """The dimmed image, with each object's number joined to a ring around each of its parts."""
        picture = Image.fromarray(np.uint8(150 * self._pixels))
        picture = ImageOps.contain(picture, (2 * _SIDE, 2 * _SIDE))
        pen, zoom = ImageDraw.Draw(picture), picture.width / self["width"]
        for number, item in enumerate(self["objects"]):
            centre, colour = (zoom * item["x"], zoom * item["y"]), _COLOURS[number % len(_COLOURS)]
            if self._boxed:
                box = item["box"]
                pen.rectangle([zoom * each for each in (*box[:2], box[0] + box[2], box[1] + box[3])], None, colour, 2)
                continue
            for part in item["parts"]:
                x, y, radius = zoom * part["x"], zoom * part["y"], zoom * part["size"] / 2
                pen.ellipse([x - radius, y - radius, x + radius, y + radius], outline=colour, width=3)
                pen.line([centre, (x, y)], colour, width=3)
            pen.text(centre, str(number), colour, anchor="mm", font_size=26, stroke_width=3, stroke_fill="black")
        return picture.reduce(2)

    def _repr_png_(self) -> bytes | None:
        return self.picture()._repr_png_()


class Parses(list[dict[str, Any]]):
    def _repr_png_(self) -> bytes | None:
        if not (pictures := [each.picture() for each in self[: 4 * _COLUMNS] if isinstance(each, Parse)]):
            return None
        sheet = Image.new("RGB", (_SIDE * min(_COLUMNS, len(pictures)), _SIDE * -(-len(pictures) // _COLUMNS)))
        for at, picture in enumerate(pictures):
            sheet.paste(picture, (at % _COLUMNS * _SIDE, at // _COLUMNS * _SIDE))
        return sheet._repr_png_()
