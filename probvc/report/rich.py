"""What a report shows of RICH: trees that light up their nodes, the templates, and the most surprising images."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from probvc.data import Source
from probvc.guides.rich import RICHGuide
from probvc.inference.batching import batches
from probvc.inference.rich.matching.surprise import surprise
from probvc.inference.rich.parsing import masks, parse
from probvc.plots.grids import to_picture
from probvc.plots.rich.figures import template_pictures
from probvc.plots.rich.learned import outlined
from probvc.plots.rich.matching import blame_grid

_SHOWN = 12
_SIDE = 384


def tree_sections(guide: RICHGuide, images: Source, count: int) -> dict[str, Any]:
    device = next(guide.parameters()).device
    shown = (images.images([index], device) for index in range(min(_SHOWN, count)))  # their shapes may differ
    scenes = (each for x in shown for each in zip(x, parse(guide, x), *masks(guide, x), strict=True))
    trees = [{"name": images.name(index), **_tree(*each)} for index, each in enumerate(scenes)]
    sections: dict[str, Any] = {"scenes": trees, "templates": template_pictures(guide.model)}
    if len(guide.model.levels) > 1:
        scores = [each for rows in batches(count, "scoring") for each in surprise(guide, images.images(rows, device))]
        worst = sorted(range(count), key=lambda index: -scores[index]["surprise"])[:_SHOWN]
        pictures = {index: blame_grid([(Image.fromarray(images.resized(index)), scores[index])]) for index in worst}
        sections |= {"scored": count, "surprises": [(images.name(index), each) for index, each in pictures.items()]}
    return sections


def _tree(image: Tensor, scene: dict[str, Any], object_labels: Tensor, part_labels: Tensor) -> dict[str, Any]:
    """A parse in which each node also has a `cutout`: the image's pixels that it owns, and nothing else."""
    picture = to_picture(image)
    picture.thumbnail((_SIDE, _SIDE))
    pixels = np.asarray(picture.convert("RGBA"))
    both = torch.stack([object_labels, part_labels])[None].float()
    object_labels, part_labels = interpolate(both, pixels.shape[:2], mode="nearest-exact")[0]

    def cutout(owned: Tensor) -> Image.Image:
        return Image.fromarray(pixels * owned.cpu().numpy()[..., None])

    if any("box" in item for item in scene["objects"]):  # a tiled model's object is its own single part
        scene = {"objects": [item | {"parts": []} for item in scene["objects"]]}
        picture = outlined(picture, object_labels)

    parts = [part for item in scene["objects"] for part in item["parts"]]
    for nodes, labels in (scene["objects"], object_labels), (parts, part_labels):
        for number, node in enumerate(nodes, start=1):
            node["cutout"] = cutout(labels == number)
    return {"picture": picture, "objects": scene["objects"]}
