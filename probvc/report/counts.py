"""What a report shows of counts. The page filters every possible object as its slider moves."""

from collections import defaultdict
from typing import Any

import numpy as np
from PIL import Image

from probvc.data import Source
from probvc.data.source import Pixels
from probvc.guides.rich import RICHGuide
from probvc.inference.rich.counts import count
from probvc.inference.rich.finding import LEAST_PROBABILITY, Selection, find, kinds_of

_STEP = 5  # of the slider, in hundredths
_EXAMPLES, _SIDE = 24, 64
_CONTEXT = 1.4  # an example's side, over its object's


def count_sections(guide: RICHGuide, images: Source, limit: int) -> dict[str, Any]:
    least = round(100 * LEAST_PROBABILITY) if guide.model.config.tiled else 50  # as far down as a parse goes
    thresholds, random = [each / 100 for each in range(least, 100, _STEP)], np.random.default_rng(0)
    scenes, examples = [], defaultdict[int | str, list[tuple[float, float, Image.Image]]](list)
    for scene, pixels, *_ in find(guide, images, range(limit), Selection(thresholds[0])):
        scenes.append(scene)
        objects = scene["objects"]
        for each, lot in zip(objects, random.random(len(objects)), strict=True):  # the lowest lots are a fair sample
            if len(own := examples[each["kind"]]) < _EXAMPLES or lot < own[-1][0]:
                own[:] = sorted([*own, (lot, each["probability"], _cut_out(pixels, each["box"]))])[:_EXAMPLES]
    kinds = [kind for kind in kinds_of(guide, examples) if kind in examples]

    def row(scene: dict[str, Any]) -> dict[str, Any]:
        objects = scene["objects"]
        counts = (count(filter(Selection(each).keeps, objects), guide.lesson) for each in thresholds)
        return {
            "objects": [(each["probability"], max(each["box"][2:]), kinds.index(each["kind"])) for each in objects],
            "intervals": [(each["low"], each["high"]) for each in counts] if guide.lesson else None,
        }

    return {
        "names": [images.name(index) for index in range(limit)],
        "problems": [scene.get("problem") for scene in scenes],
        "total": len(images),
        "taught": guide.lesson is not None,
        "kinds": [(kind, sorted((each[1:] for each in examples[kind]), key=lambda e: -e[0])) for kind in kinds],
        "data": {"thresholds": thresholds, "images": list(map(row, scenes))},
    }


def _cut_out(pixels: Pixels, box: list[float]) -> Image.Image:
    half = max(2, _CONTEXT * max(box[2:]) / 2)
    left, top = (round(box[axis] + box[axis + 2] / 2 - half) for axis in (0, 1))
    side, x, y = round(2 * half), max(0, left), max(0, top)
    near = Image.fromarray(pixels[y : top + side, x : left + side])
    return near.crop((left - x, top - y, left - x + side, top - y + side)).resize((_SIDE, _SIDE))
