"""The figures of a run whose model has none of its own."""

from pathlib import Path

import torch
from pyro import poutine

from probvc.data import Source
from probvc.guides.base import Guide
from probvc.guides.pair import Pair
from probvc.inference.batching import first_images
from probvc.inference.latents import generate, observed, reconstruct
from probvc.models.noise import noiseless
from probvc.plots.grids import image_grid


def draw_reconstructions(guide: Guide, images: Source, folder: Path) -> None:
    x = first_images(images, 8, guide)
    image_grid([x, reconstruct(guide.model, guide, x)]).save(folder / "reconstructions.png")
    image_grid(generate(guide.model, 16).split(8)).save(folder / "samples.png")


@torch.no_grad()
def draw_observed(pair: Pair, images: Source, folder: Path) -> None:
    """Of any model: the mean of the site that observes the images, given one draw from the guide."""
    x = first_images(images, 8, pair)
    trace = poutine.trace(poutine.replay(pair.model, poutine.trace(pair.eval()).get_trace(x))).get_trace(x)
    pair.train()
    for site in observed(trace).values():
        if (value := site["value"]).numel() == x.numel() and torch.equal(value.reshape(x.shape), x):
            mean = noiseless(site["fn"], torch.zeros_like(value)).expand_as(value)
            image_grid([x, mean.reshape(x.shape).clamp(0, 1)]).save(folder / "reconstructions.png")
