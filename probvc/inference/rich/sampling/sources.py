"""Posterior trees for the images of a source, as the lines of `samples.jsonl`."""

from collections.abc import Iterator, Sequence
from typing import Any

from pyro import poutine

from probvc.data.source import Source, progress
from probvc.guides.rich import RICHGuide
from probvc.inference.batching import whole_image
from probvc.inference.latents import likeliest
from probvc.inference.rich.sampling.chains import mcmc
from probvc.inference.rich.sampling.draws import drawn_records
from probvc.models.images import as_images


def sampled_scenes(guide: RICHGuide, images: Source, indices: Sequence[int], samples: int) -> Iterator[dict[str, Any]]:
    """The draws for each of the images at `indices`, in its own pixels, behind a progress bar.

    A tiled model's background is held where the parse has it, as it is in training.
    """
    model = guide.model
    with progress("sampling", len(indices)) as bar:
        for index in indices:
            x = as_images(whole_image(images, index) if model.config.tiled else images.images([index]), guide)
            found = likeliest(guide, x) if model.config.tiled else {}
            background = {name: value for name, value in found.items() if name.startswith("background_")}
            draws = mcmc(poutine.condition(model.forward, background), guide, x, samples)
            for draw, log_joint in enumerate(draws.log_joint[:, 0].tolist()):
                (scene,) = drawn_records(model, guide.kinds, draws.scene(draw).nodes, x, images.shape(index))
                yield {"image": images.name(index), "draw": draw, "log_joint": round(log_joint, 2), **scene}
            bar.update()
