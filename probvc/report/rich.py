"""What a report shows of RICH: counts, trees that light up their nodes, templates, and surprising images."""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from probvc.data import Source
from probvc.guides.rich import RICHGuide
from probvc.inference.batching import as_tensor
from probvc.inference.rich.parsing import masks, parse
from probvc.inference.rich.scoring import surprises
from probvc.nn.rich.tiles import OBJECT_WIDTH
from probvc.plots.grids import to_picture
from probvc.plots.rich.figures import template_pictures
from probvc.plots.rich.learned import outlined
from probvc.plots.rich.square import blame_grid
from probvc.report.counts import count_sections

_SHOWN = 12
_SIDE = 384
_MOST_ACROSS = 40  # objects' widths


def tree_sections(guide: RICHGuide, images: Source, count: int) -> dict[str, Any]:
    device, tiled = next(guide.parameters()).device, guide.model.config.tiled
    trees = []
    for index in range(min(_SHOWN, count)):
        if tiled:  # a corner of a large image shows more than all of it would
            side = math.ceil(_MOST_ACROSS * (guide.model.config.object_size or OBJECT_WIDTH))
            x = as_tensor(images.full_depth(index)[:side, :side], device)
        else:
            x = images.images([index], device)
        cut = ", the top left corner" * (tiled and x.shape[2:] != images.shape(index))
        (scene,) = parse(guide, x)
        tree = _tree(x[0], scene, *(each[0] for each in masks(guide, x)), tiled=tiled)
        trees.append({"name": images.name(index) + cut, "problem": scene.get("problem"), **tree})
    sections: dict[str, Any] = {"scenes": trees, "templates": template_pictures(guide.model)}
    sections["counts"] = count_sections(guide, images, count)
    if tiled or len(guide.model.levels) > 1:
        scores = list(surprises(guide, images, count))
        worst = sorted(range(count), key=lambda index: -scores[index]["surprise"])[:_SHOWN]
        pictures = {index: blame_grid([(Image.fromarray(images.pixels(index)), scores[index])]) for index in worst}
        sections |= {"scored": count, "surprises": [(images.name(index), each) for index, each in pictures.items()]}
    return sections


def _tree(
    image: Tensor, scene: dict[str, Any], object_labels: Tensor, part_labels: Tensor, *, tiled: bool
) -> dict[str, Any]:
    """A parse in which each node also has a `cutout`: the image's pixels that it owns, and nothing else."""
    picture = to_picture(image)
    picture.thumbnail((_SIDE, _SIDE))
    pixels = np.asarray(picture.convert("RGBA"))
    both = torch.stack([object_labels, part_labels])[None].float()
    object_labels, part_labels = interpolate(both, pixels.shape[:2], mode="nearest-exact")[0]

    def cutout(owned: Tensor) -> Image.Image:
        return Image.fromarray(pixels * owned.cpu().numpy()[..., None])

    parts = [part for item in scene["objects"] for part in item["parts"]]
    for nodes, labels in (scene["objects"], object_labels), (parts, part_labels):
        for number, node in enumerate(nodes, start=1):
            node["cutout"] = cutout(labels == number)
    if tiled:  # most of its objects are their own single part
        objects = [item | {"parts": item["parts"] * (len(item["parts"]) > 1)} for item in scene["objects"]]
        return {"picture": outlined(picture, object_labels), "objects": objects}
    return {"picture": picture, "objects": scene["objects"]}
