"""Training images with their backgrounds taken away, and random crops of them."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from probvc import memory
from probvc.data import Source
from probvc.data.source import progress
from probvc.inference.batching import as_tensor, read_ahead, spread
from probvc.mapped import on_disk
from probvc.models.rich import RICHModel
from probvc.nn.rich.lettering import without_lettering
from probvc.nn.rich.lighting import TERMS
from probvc.nn.rich.tiles import STRIDE, Shape, resample

_SIDE = 64
_MOST_IMAGES, _MOST_PIXELS = 1500, 2**26  # so many pixels take 400 MB of disk
_BYTES_TO_SEPARATE = 150  # for each pixel
_EMPTY_KEPT = 0.15  # the chance that a crop with nothing in it is used
_ZOOM, _GAIN, _FADING = 0.2, 0.25, 0.6  # how far a crop's log scale and log contrast vary, and its hue may fade


class Crops:
    """Keeps the contrast of many of `images`, and gives the model's backgrounds the prior that they imply."""

    def __init__(self, images: Source, model: RICHModel) -> None:
        shapes = [model.seen_as(images.shape(index)) for index in spread(len(images), _MOST_IMAGES)]
        areas, size = [math.prod(shape) for shape in shapes], model.config.object_size
        memory.require(_BYTES_TO_SEPARATE * max(areas), f"images this large with objects of {size:g} pixels")
        indices = spread(len(images), max(1, min(_MOST_IMAGES, int(_MOST_PIXELS / np.mean(areas)))))
        height, width = (min(_SIDE, STRIDE * int(side // STRIDE)) for side in np.quantile(shapes, 0.1, axis=0))
        self.shape: Shape = height, width
        scenes, lights = torch.empty(len(indices), dtype=torch.long), torch.empty(len(indices), 3, TERMS)

        def contrasts() -> Iterator[Tensor]:
            for row, pixels in enumerate(progress("backgrounds", len(indices), read_ahead(images, indices))):
                x = resample(as_tensor(pixels), model.seen_as(pixels.shape[:2]))
                found = model.backgrounds.separate(without_lettering(x) if model.config.lettering else x)
                scenes[row], lights[row] = found.scene[0], found.light[0]
                contrast = model.backgrounds.standardise(found.difference)[1][0]
                short = [max(0, side - own) for side, own in zip(self.shape, contrast.shape[1:], strict=True)]
                yield pad(contrast, (0, short[1], 0, short[0])).half()

        self.contrasts = on_disk(contrasts())
        model.backgrounds.learn_prior(scenes, lights)

    def draw(self, count: int) -> Float[Tensor, "count 3 height width"]:
        """From torch's global generator. Each is varied a little, so that the guide suits images from other days."""
        crops: list[Tensor] = []
        while len(crops) < count:  # those that hold something are preferred, since most of some images is empty
            if ((crop := self._cut()).abs().amax(0) > 0.25).sum() > 40 or torch.rand(()) < _EMPTY_KEPT:
                crops.append(crop)
        x, (fading, gain) = torch.stack(crops), torch.rand(2, count, 1, 1, 1)
        return x.lerp(x.mean(1, keepdim=True), _FADING * fading) * (_GAIN * (2 * gain - 1)).exp()

    def _cut(self) -> Float[Tensor, "3 height width"]:
        which, zoom, mirror, *places = torch.rand(5).tolist()
        crop = self.contrasts[int(which * len(self.contrasts))]
        for dim, side, place in zip((1, 2), self.shape, places, strict=True):
            side = min(round(side * math.exp(_ZOOM * (2 * zoom - 1))), crop.shape[dim])
            room = crop.shape[dim] - side  # with a little extra at each end, or the borders would seldom be seen
            crop = crop.narrow(dim, min(max(int(place * (room + 1 + 2 * STRIDE)) - STRIDE, 0), room), side)
        crop = resample(crop.float(), self.shape)
        return crop.flip(2) if mirror < 0.5 else crop
