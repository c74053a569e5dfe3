"""What a report shows of RICH: trees that light up their nodes, the templates, and the most surprising images."""

from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from probvc.data import Source
from probvc.inference import masks, parse, surprise
from probvc.inference.batching import batches
from probvc.plots.grids import to_picture
from probvc.plots.rich import blame_grid, template_pictures
from probvc.training.run import Run

_SHOWN = 12


def tree_sections(run: Run, images: Source, count: int) -> dict[str, Any]:
    device = next(run.guide.parameters()).device
    x = images.images(range(min(_SHOWN, count)), device)
    scenes = zip(x, parse(run.guide, x), *masks(run.guide, x), strict=True)
    sections: dict[str, Any] = {
        "scenes": [{"name": images.name(index), **_tree(*each)} for index, each in enumerate(scenes)],
        "templates": template_pictures(run.model),
    }
    if len(run.model.levels) > 1:
        scores = [
            each for rows in batches(count, "scoring") for each in surprise(run.guide, images.images(rows, device))
        ]
        worst = sorted(range(count), key=lambda index: -scores[index]["surprise"])[:_SHOWN]
        pictures = {index: blame_grid([(Image.fromarray(images.resized(index)), scores[index])]) for index in worst}
        sections |= {"scored": count, "surprises": [(images.name(index), each) for index, each in pictures.items()]}
    return sections


def _tree(image: Tensor, scene: dict[str, Any], object_labels: Tensor, part_labels: Tensor) -> dict[str, Any]:
    """A parse in which each node also has a `cutout`: the image's pixels that it owns, and nothing else."""
    picture = to_picture(image)

    def cutout(owned: Tensor) -> Image.Image:
        return Image.fromarray(np.asarray(picture.convert("RGBA")) * owned.cpu().numpy()[..., None])

    parts = [part for item in scene["objects"] for part in item["parts"]]
    for nodes, labels in (scene["objects"], object_labels), (parts, part_labels):
        for number, node in enumerate(nodes, start=1):
            node["cutout"] = cutout(labels == number)
    return {"picture": picture, "objects": scene["objects"]}
