"""Whether some images' things stand on plain ground, which the model of pixels can explain, or among clutter."""

import numpy as np
import torch
from torch.nn.functional import max_pool2d

from probvc.config import RICHConfig
from probvc.data import Source
from probvc.inference.batching import spread
from probvc.nn.rich.figures import ZOOM, FigureNet
from probvc.nn.rich.tiles import model_shape
from probvc.training.rich.figures.scale import sightings
from probvc.training.rich.pixels import statistics

_IMAGES, _SIDE = 8, 256
_PLAIN = 0.25  # the contrast that may be left between things: plain sets have under 0.12, and clutter over 0.4
# If this share of the pixels has less contrast than that, the rest is things, whether or not the tokenizer knows them.
_GROUND, _FLAT = 0.4, 0.03
# What fills this share of an image's side, and so many pixels, may be a dish that holds the things.
_CONTAINER, _LEAST_CONTAINER = 1 / 3, 100


@torch.no_grad()
def among_clutter(images: Source, config: RICHConfig) -> bool:
    """So they are if the background leaves much contrast where the tokenizer sees no thing, or only a dish is found."""
    describes_ground = config.scenes is not None or config.polarity or config.contrast or config.lettering
    if describes_ground or config.voting:
        return False
    (settled, backgrounds), net = statistics.estimate(images, config), FigureNet.shipped()
    if settled.noise != config.noise:  # a scene that repeats exactly is explained, whatever it holds
        return False
    if not config.object_size and settled.object_size > max(_CONTAINER * min(settled.usual_shape), _LEAST_CONTAINER):
        return (sightings(net, images, np.random.default_rng(0)).usual_width() or np.inf) < settled.object_size / 3
    left = []
    for index in spread(len(images), _IMAGES):
        height, width = shape = model_shape(images.shape(index), settled.object_size)
        contrast = backgrounds.standardise(backgrounds.separate(statistics.read(images, index, shape)).difference)[1]
        x = statistics.read(images, index, (ZOOM * height, ZOOM * width))[..., : ZOOM * _SIDE, : ZOOM * _SIDE]
        between = max_pool2d(net.read(x).logit, 5, 1, 2) < 0
        strength = contrast[..., :_SIDE, :_SIDE].norm(dim=1, keepdim=True)
        left.append([float(strength[between].square().mean().sqrt().nan_to_num()), float(strength.quantile(_GROUND))])
    between_things, ground = np.median(left, 0)
    return bool(between_things > _PLAIN and ground > _FLAT)
