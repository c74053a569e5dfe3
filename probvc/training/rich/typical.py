"""After training, record how well a run explains its own images."""

import math
from functools import partial

import torch

from probvc.data import Source
from probvc.guides.rich import RICHGuide
from probvc.guides.rich.typical import TypicalFit
from probvc.inference.batching import image_batches, read_ahead, spread
from probvc.inference.latents import trace_likeliest
from probvc.inference.rich.fit import tree_fits
from probvc.inference.rich.parsing import fits_of
from probvc.inference.rich.tiled.mosaic import in_groups

_MOST_IMAGES, _MOST_PIXELS = 200, 2**23  # pixels at the model's scale


@torch.no_grad()
def typical_fit(guide: RICHGuide, images: Source) -> TypicalFit:
    model = guide.model
    if model.config.tiled:
        room = _MOST_PIXELS // (4 if model.config.figure else 1) // math.prod(model.seen_as(images.shape(0)))
        indices = spread(len(images), max(1, min(_MOST_IMAGES, room)))
        fits = list(in_groups(partial(fits_of, guide), read_ahead(images, indices), guide))
    else:
        batches = image_batches(images, spread(len(images), _MOST_IMAGES), next(guide.parameters()).device, "checking")
        fits = [fit for x in batches for fit in tree_fits(model, trace_likeliest(guide.forward, x), x)]
    return TypicalFit.of([fit.misfit for fit in fits], [fit.nodes for fit in fits])
