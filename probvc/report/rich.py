"""What a report shows of RICH: counts and outlines, templates, and surprising images."""

from typing import Any

import numpy as np

from probvc.data import Source
from probvc.data.labels.region import Region
from probvc.guides.rich import RICHGuide
from probvc.inference.rich.scoring import surprises
from probvc.plots.rich.figures import template_pictures
from probvc.report.counts import count_sections
from probvc.report.pictures import brightened

_SCORED = 100  # images
_SURPRISES = 12
_SIDE = 256


def tree_sections(guide: RICHGuide, images: Source, count: int, region: Region | None = None) -> dict[str, Any]:
    sections: dict[str, Any] = {"counts": count_sections(guide, images, count, region)}
    sections["templates"] = template_pictures(guide.model)
    if guide.model.config.tiled or len(guide.model.levels) > 1:
        scores = list(surprises(guide, images, min(count, _SCORED)))
        sections["scored"] = len(scores)
        worst = sorted(range(len(scores)), key=lambda index: -scores[index]["surprise"])[:_SURPRISES]
        sections["surprises"] = [scores[index] | _thumbnail(images, index) for index in worst]
    return sections


def _thumbnail(images: Source, index: int) -> dict[str, Any]:
    height, width = images.shape(index)
    picture = brightened(images.pixels(index), np.broadcast_to(0, (height, width)))
    picture.thumbnail((_SIDE, _SIDE))
    return {"index": index, "name": images.name(index), "picture": picture, "width": width, "height": height}
