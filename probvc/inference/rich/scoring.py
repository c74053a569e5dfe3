"""How surprising images are, with either guide, and where a threshold for that should lie."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probvc.cores import shared_out
from probvc.data.source import Source, progress
from probvc.errors import InputError, need
from probvc.guides.rich import RICHGuide, TreeGuide
from probvc.inference.arguments import guide_or_run
from probvc.inference.batching import as_pixels, as_tensor, batches, read_ahead
from probvc.inference.rich.parsing import outlines_of, parse_pixels, quickly
from probvc.inference.rich.square.diagnosis import crowding_warnings
from probvc.inference.rich.square.surprise import surprise_of
from probvc.inference.rich.square.trees import Pixels
from probvc.inference.rich.tiled.assembly import assembled, labels_per_thing
from probvc.inference.rich.tiled.mosaic import in_groups, is_large, tiles_of
from probvc.inference.rich.tiled.surprise import cost_maps, worst_place
from probvc.inference.rich.traces import trace_ascended
from probvc.models.images import Images, as_images

log = logging.getLogger(__name__)


@guide_or_run
@torch.no_grad()
def surprise(guide: TreeGuide, x: Images, sources: Sequence[Pixels] | None = None) -> list[dict[str, Any]]:
    """For each image, its `surprise` in nats and the `blame`, as in a line of `scores.jsonl`.

    For a tree in a square, an image is as surprising as its worst object, less an allowance for their number: among
    more objects, one is bound to be a little odd. For a tiled model it is as surprising as its worst place.

    Args:
        guide: Of a tiled model, or of one with objects and parts.
        x: Images [n, 3, H, W] in [0, 1].
        sources: For a square model, the shapes of the images before they were padded and resized, to report
            places in their pixels.

    Returns:
        For each image a dictionary. `blame` has the `object`, `part`, `fault`, `x` and `y`. For a square model
        it is None if there is no object.
    """
    need(guide, TreeGuide, "surprise needs the guide of a RICH run")
    x = as_images(x, guide)
    if sources is not None and not (
        isinstance(sources, Sequence) and all(isinstance(each, Pixels) for each in sources)
    ):
        raise InputError("sources must be a list with a Pixels(height, width) for each image")
    if sources and len(sources) != len(x):
        raise InputError(f"there are {len(x)} images but {len(sources)} sources")
    if guide.model.config.tiled:
        need(guide, RICHGuide, "surprise needs the learned guide itself")
        return list(in_groups(partial(_of_tiled, guide), map(as_pixels, x), guide))  # type: ignore[arg-type]
    return surprise_of(guide, guide.read(x), sources or [Pixels(*x.shape[-2:])] * len(x))


def surprises(guide: RICHGuide, images: Source, count: int) -> Iterator[dict[str, Any]]:
    """`surprise`, for the first `count` of a source's images and in their own pixels."""
    if guide.model.config.tiled:
        scores = in_groups(partial(_of_tiled, guide), read_ahead(images, range(count)), guide)
        yield from progress("scoring", count, scores)
        return
    device, crowded = next(guide.parameters()).device, []

    @torch.no_grad()
    def scored(job: tuple[Tensor, list[Pixels]]) -> tuple[list[dict[str, Any]], Any]:
        return surprise_of(guide, evidence := guide.read(job[0]), job[1]), evidence.crowded

    jobs = (
        (images.images(own, device), [Pixels(*images.shape(at)) for at in own]) for own in batches(count, "scoring")
    )
    for of_batch, is_crowded in shared_out(scored, jobs, device):
        crowded.append(is_crowded)
        yield from of_batch
    for warning in crowding_warnings(guide, torch.cat(crowded)):
        log.warning("%s", warning)


def threshold_from(sound: Sequence[float], false_alarms: float) -> tuple[float, float]:
    """A threshold, and the chance that a further image like these `sound` ones passes it.

    Such an image is as likely to take any of the n + 1 ranks, so it passes the k-th highest with a chance of
    k / (n + 1). That is at most `false_alarms`, unless there are too few images for any k.

    >>> threshold_from(range(39), 0.05)
    (37, 0.05)
    """
    rank = max(1, math.floor(false_alarms * (len(sound) + 1) + 1e-9))
    return sorted(sound)[-rank], rank / (len(sound) + 1)


def _of_tiled(guide: RICHGuide, group: list[NDArray[Any]]) -> list[dict[str, Any]]:
    """One ascent gives both the costs and the outlines, but in a large image the two need different tiles."""
    model, places, large = guide.model, [], is_large(group[0].shape, guide.model.config)
    parses = [parse_pixels(guide, group[0])] if large else []
    for tile in tiles_of(group[0], model.config):
        x = as_images(as_tensor(np.stack([each[tile.seen] for each in group])), guide)
        with model.observing(x), quickly(guide):
            trace = trace_ascended(guide, x)
            places.append([worst_place(costs, tile) for costs in cost_maps(model, trace, x)])
            if not large:  # then this one tile is the whole of each image
                outlines = outlines_of(guide, trace, x)
                parses = list(zip(outlines.records(x), outlines.labels(), strict=True))
    of_images = zip(parses, zip(*places, strict=True), strict=True)
    return [_blamed(guide, scene, labels, *max(of_tiles)) for (scene, labels), of_tiles in of_images]


def _blamed(
    guide: RICHGuide, scene: dict[str, Any], labels: NDArray[Any], nats: float, x: float, y: float
) -> dict[str, Any]:
    config, blame = guide.model.config, _UNEXPLAINED
    thing, inner = divmod(int(labels[int(y), int(x)]) - 1, labels_per_thing(config))
    for number, family in enumerate(assembled(scene, config, guide.siblings)[1]):
        if thing in family:
            part = (inner - 1 if inner else None) if config.parts_in_a_thing else family.index(thing)
            blame = {"object": number, "part": part, "fault": "wrong"}
    return {"surprise": round(nats, 3), "blame": blame | {"x": round(x, 2), "y": round(y, 2)}}


_UNEXPLAINED: dict[str, Any] = {"object": None, "part": None, "fault": "unexplained"}
