"""The figures of a run whose model has none of its own."""

from pathlib import Path

from probvc.data import Source
from probvc.guides.base import Guide
from probvc.inference.batching import first_images
from probvc.inference.latents import generate, reconstruct
from probvc.plots.grids import image_grid


def draw_reconstructions(guide: Guide, images: Source, folder: Path) -> None:
    x = first_images(images, 8, guide)
    image_grid([x, reconstruct(guide.model, guide, x)]).save(folder / "reconstructions.png")
    image_grid(generate(guide.model, 16).split(8)).save(folder / "samples.png")
