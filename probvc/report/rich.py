"""What a report shows of RICH: trees that light up their nodes, the templates, and the most surprising images."""

from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from probvc.data import Source
from probvc.inference.batching import batches
from probvc.inference.rich.matching.surprise import surprise
from probvc.inference.rich.parsing import masks, parse
from probvc.plots.grids import to_picture
from probvc.plots.rich.learned import outlined
from probvc.plots.rich.matching import blame_grid, template_pictures
from probvc.training.run import Run

_SHOWN = 12
_SIDE = 384


def tree_sections(run: Run, images: Source, count: int) -> dict[str, Any]:
    device = next(run.guide.parameters()).device
    shown = (images.images([index], device) for index in range(min(_SHOWN, count)))  # their shapes may differ
    scenes = (each for x in shown for each in zip(x, parse(run.guide, x), *masks(run.guide, x), strict=True))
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
    picture.thumbnail((_SIDE, _SIDE))
    pixels = np.asarray(picture.convert("RGBA"))
    object_labels, part_labels = (
        interpolate(labels[None, None].float(), pixels.shape[:2], mode="nearest-exact")[0, 0]
        for labels in (object_labels, part_labels)
    )

    def cutout(owned: Tensor) -> Image.Image:
        return Image.fromarray(pixels * owned.cpu().numpy()[..., None])

    if any("box" in item for item in scene["objects"]):  # a tiled model's object is its own single part
        scene, picture = (
            {"objects": [item | {"parts": []} for item in scene["objects"]]},
            outlined(picture, object_labels),
        )

    parts = [part for item in scene["objects"] for part in item["parts"]]
    for nodes, labels in (scene["objects"], object_labels), (parts, part_labels):
        for number, node in enumerate(nodes, start=1):
            node["cutout"] = cutout(labels == number)
    return {"picture": picture, "objects": scene["objects"]}
