"""What a report shows of counts. It holds every possible object, and the page filters them as `parse` would."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from probvc.data import Source
from probvc.data.labels.region import Region
from probvc.guides.rich import RICHGuide
from probvc.inference.rich.counts import interval_terms
from probvc.inference.rich.finding import LEAST_PROBABILITY, Found, find, kinds_of
from probvc.inference.rich.selection import Selection, areas_in, at_edge
from probvc.report.embedding import data_url
from probvc.report.pictures import brightened, cut_out, fitted, paths_in

_STEP = 5  # of the slider, in hundredths
_EXAMPLES = 24


class Example(NamedTuple):
    lot: float
    """A random number. The objects with the lowest are a fair sample."""
    probability: float
    image: int
    object: int
    picture: Image.Image


def count_sections(guide: RICHGuide, images: Source, limit: int, region: Region | None) -> dict[str, Any]:
    least = round(100 * LEAST_PROBABILITY) if guide.model.config.tiled else 50  # as far down as a parse goes
    thresholds, random = [each / 100 for each in range(least, 100, _STEP)], np.random.default_rng(0)
    rows, views, examples = [], [], defaultdict[int | str, list[Example]](list)
    for index, found in enumerate(find(guide, images, range(limit), Selection(thresholds[0], region=region))):
        picture, objects = brightened(found.pixels, found.masks["objects"]), found.scene["objects"]
        rows.append({"name": images.name(index), **_row(found)})
        views.append(_view(found, fitted(picture, limit)))
        views[-1]["region"] = region and paths_in(region.mask(index).view(np.uint8), 1)[0]
        for at, (each, lot) in enumerate(zip(objects, random.random(len(objects)), strict=True)):
            if len(own := examples[each["kind"]]) < _EXAMPLES or lot < own[-1].lot:
                example = Example(lot, each["probability"], index, at, cut_out(picture, each["box"]))
                own[:] = sorted([*own, example])[:_EXAMPLES]
    rows += [{"name": name, "problem": problem, "objects": []} for name, problem in images.unread.items()]
    kinds = kinds_of(guide, examples)
    return {
        "shown": limit,
        "total": len(images),
        "rows": rows,
        "views": views,
        "taught": guide.lesson is not None,
        "kinds": [(kind, sorted(examples[kind], key=lambda each: -each.probability)) for kind in kinds],
        "data": {
            "thresholds": thresholds,
            "kinds": kinds,
            "lesson": guide.lesson and interval_terms(guide.lesson),
            "images": [{"problem": row["problem"], "objects": row["objects"]} for row in rows],
        },
    }


def _row(found: Found) -> dict[str, Any]:
    """What the page needs of an image in order to count: each object's probability, kind, area and edge."""
    objects, labels = found.scene["objects"], found.masks["objects"]
    columns = zip(objects, areas_in(labels, len(objects)).tolist(), at_edge(labels, len(objects)).tolist(), strict=True)
    return {
        "problem": found.scene.get("problem"),
        "objects": [(each["probability"], each["kind"], area, int(edge)) for each, area, edge in columns],
    }


def _view(found: Found, picture: Image.Image) -> dict[str, Any]:
    """What the page reads only once the image is opened. A part that is the whole of its object is not listed."""
    scene, objects = found.scene, found.scene["objects"]
    parts: list[list[tuple[int, str]]] = [[] for _ in objects]
    inside = bool(((found.masks["objects"] > 0) & (found.masks["parts"] == 0)).any())
    if inside or any(len(each["parts"]) > 1 for each in objects):
        paths = iter(paths_in(found.masks["parts"], sum(len(each["parts"]) for each in objects)))
        parts = [[(part["template"], next(paths)) for part in each["parts"]] for each in objects]
    return {
        "width": scene["width"],
        "height": scene["height"],
        "picture": data_url(picture, lossy=True),
        "reduced": picture.width < scene["width"],
        "outlines": paths_in(found.masks["objects"], len(objects)),
        "parts": [own if inside or len(own) > 1 else [] for own in parts],
        "groups": [each.get("group") for each in objects] if "groups" in scene else None,
    }
