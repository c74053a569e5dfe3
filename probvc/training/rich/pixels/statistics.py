"""What a look at some training images settles, without labels: the background, and the objects' size and looks."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from probvc.config import RICHConfig
from probvc.config.rich import EXACT_OVERLAP, SMALLEST_OBJECT, Polarity
from probvc.data import Source
from probvc.inference.batching import spread, whole_image
from probvc.nn.rich.backgrounds import Backgrounds, memory_shape
from probvc.nn.rich.contrast import own_unit, usual_difference
from probvc.nn.rich.lettering import ink, without_lettering
from probvc.nn.rich.tiles import OBJECT_WIDTH, Shape, middle, model_shape, resample
from probvc.training.rich.pixels.components import usual_width
from probvc.training.rich.pixels.scenes import Groups, fit_scene, group_by_scene

_IMAGES, _MEASURED = 160, 40
_PIXELS = 2**24  # in the images that are held at once
_SIDE = 320  # images are first measured at this size, and again at a larger one if their objects are lost there
_FEWEST_PIXELS = 8
# A scene that repeats to a tenth of a grey level has no haze, and under the usual noise its thin sprites are lost.
_EXACT, _LEAST_NOISE = 0.1 / 255, 0.7
_MOST_INK = 0.8  # if lettering is more than this share of what stands out, it is what the images are of


class Sample:
    """Some of the images of a source, evenly spread, read at any scale."""

    lettering = False
    """Whether it is painted out."""

    def __init__(self, images: Source, shape: Shape | None = None) -> None:
        self.images, self.indices = images, spread(len(images), _IMAGES)
        self.shape = shape or Counter(map(images.shape, self.indices)).most_common(1)[0][0]
        self.alike = [index for index in self.indices if images.shape(index) == self.shape] or self.indices

    def at(self, zoom: float, most: int = _MEASURED) -> list[Tensor]:
        """Images [1, 3, height, width] of their own shapes."""
        most = max(1, min(most, int(_PIXELS / (math.prod(self.shape) * zoom**2))))
        chosen = (self.indices[at] for at in spread(len(self.indices), most))
        return [self.read(index, _zoomed(self.images.shape(index), zoom)) for index in chosen]

    def read(self, index: int, shape: Shape) -> Tensor:
        x = read(self.images, index, shape)
        return without_lettering(x) if self.lettering else x

    def stack(self, shape: Shape, members: list[int]) -> Tensor:
        """The images of the usual shape that have these numbers among them, or as many as fit."""
        chosen = spread(len(members), max(3, _PIXELS // math.prod(shape)))
        return torch.cat([read(self.images, self.alike[members[at]], shape) for at in chosen])


def read(images: Source, index: int, shape: Shape) -> Tensor:
    """An image as [1, 3, *shape], resampled as the model resamples it."""
    return resample(whole_image(images, index), shape)


@torch.no_grad()
def estimate(images: Source, config: RICHConfig) -> tuple[RICHConfig, Backgrounds]:
    """`config`, with all that it left open estimated from `images`, and the backgrounds that were found behind them."""
    sample = Sample(images, config.image_shape)
    zoom, everyone = min(1, _SIDE / max(sample.shape)), list(range(len(sample.alike)))
    groups = group_by_scene(sample.stack(_zoomed(sample.shape, zoom), everyone), config.scenes)
    # A fixed scene remembers its own lettering.
    sample.lettering = (
        not groups and _has_other_things(sample.at(zoom)) if config.lettering is None else config.lettering
    )
    polarity = config.polarity or ("either" if groups else estimate_polarity(sample.at(zoom)))
    size = config.object_size or _object_size(sample, groups, polarity, zoom)

    backgrounds = _backgrounds(
        sample, groups, polarity, memory_shape(sample.shape, model_shape(sample.shape, size)), size
    )
    seen = []
    for at in spread(len(sample.indices), _MEASURED):
        x = sample.read(sample.indices[at], model_shape(images.shape(sample.indices[at]), size))
        seen.append(middle(backgrounds.separate(x).difference, 512))
    contrast = config.contrast or round(float(torch.cat([own_unit(each) for each in seen]).median()), 3)
    backgrounds.usual_unit = contrast
    exact = groups and np.median([float(each.abs().median()) for each in seen]) < _EXACT
    if exact and not config.noise:
        overlap = EXACT_OVERLAP if config.overlap == RICHConfig.overlap else config.overlap
        config = replace(config, noise=_LEAST_NOISE, overlap=overlap)
    found = {"object_size": size, "scenes": len(groups), "contrast": contrast, "lettering": sample.lettering}
    return replace(config, polarity=polarity, image_shape=sample.shape, **found), backgrounds  # type: ignore[arg-type]


def _has_other_things(images: list[Tensor]) -> bool:
    """Whether the usual image holds more than lettering. Ink is the brightest, so it must not set what stands out."""
    shares = []
    for x in images:
        difference, inked = avg_pool2d(x - x.flatten(2).median(2).values[..., None, None], 3, 1, 1), ink(x)
        stands_out = difference.norm(dim=1, keepdim=True) > usual_difference(difference * ~inked)
        shares.append(float((stands_out & inked).sum() / stands_out.sum().clamp(min=1)))
    return bool(np.median(shares) < _MOST_INK)


def describe(config: RICHConfig) -> str:
    """What `estimate` found, in a user's words."""
    scenes = "one fixed scene" if config.scenes == 1 else f"{config.scenes} fixed scenes"
    kind = {"brighter": "dark", "darker": "bright"}.get(config.polarity or "", "plain")
    return (
        f"object size {config.object_size:g} pixels; contrast {config.contrast:g}; "
        f"background {scenes if config.scenes else kind}, under smoothly varying light"
    )


def estimate_polarity(images: list[Tensor]) -> Polarity:
    """The flattest pixels are background, even where objects cover most of the image. On which side are the rest?"""
    leanings = []
    for x in images:
        grey = resample(x.mean(1, keepdim=True), _zoomed((x.shape[2], x.shape[3]), min(1, 128 / max(x.shape))))
        roughness = max_pool2d(grey, 3, 1, 1) + max_pool2d(-grey, 3, 1, 1)
        offset = grey - grey[roughness <= roughness.quantile(0.15)].median()
        leanings.append(float((offset * offset.abs()).sum() / (offset.square().sum() + 1e-9)))
    leaning = np.median(leanings)
    return "brighter" if leaning > 0.7 else "darker" if leaning < -0.7 else "either"


def _object_size(sample: Sample, groups: Groups, polarity: Polarity, zoom: float) -> float:
    """In the source's pixels. With scenes it takes two passes, since cleaning a scene needs a size."""
    size = None
    while True:
        images = sample.at(zoom)
        for _ in range(1 + bool(groups)):
            backgrounds = _backgrounds(sample, groups, polarity, _zoomed(sample.shape, zoom), size)
            width = usual_width(backgrounds.separate(x).difference[0] for x in images)
            size = width and width / zoom
        if zoom == 1 or (width or 0) > _FEWEST_PIXELS:
            return round(max(size or OBJECT_WIDTH / zoom, SMALLEST_OBJECT), 1)
        zoom = min(1, 3 * zoom)


def _backgrounds(sample: Sample, groups: Groups, polarity: Polarity, shape: Shape, size: float | None) -> Backgrounds:
    """With scenes kept at `shape`. Without the objects' `size` they are plain medians."""
    backgrounds = Backgrounds(len(groups), shape, polarity, usual_unit=0.5)
    for number, group in enumerate(groups, start=1):
        x = sample.stack(shape, group.tolist())
        if size is None:
            backgrounds.scenes[number] = x.median(0).values
        else:
            backgrounds.scenes[number], backgrounds.switch_probs[number] = fit_scene(
                x, size * shape[0] / sample.shape[0]
            )
    return backgrounds


def _zoomed(shape: Shape, zoom: float) -> Shape:
    return max(1, round(zoom * shape[0])), max(1, round(zoom * shape[1]))
