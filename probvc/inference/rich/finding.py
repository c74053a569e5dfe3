"""The objects that a user asks for in a source's images, with either guide, in each image's own pixels."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probvc.cores import shared_out
from probvc.data.formats.text import plain
from probvc.data.notes import counted, examples
from probvc.data.readers.held import Held
from probvc.data.source import Pixels, Source, as_bytes, progress, unletterbox_labels
from probvc.errors import InputError
from probvc.guides.rich import RICHGuide
from probvc.inference.batching import batches, read_ahead
from probvc.inference.rich import refinement
from probvc.inference.rich.counts import count
from probvc.inference.rich.parsing import parse_pixels, parse_whole, tree_verdicts, verdict
from probvc.inference.rich.selection import Selection
from probvc.inference.rich.square import trees
from probvc.inference.rich.square.diagnosis import crowding_warnings
from probvc.inference.rich.tiled.assembly import assembled, with_masks
from probvc.inference.rich.tiled.mosaic import in_groups, is_large
from probvc.inference.rich.traces import trace_evidence, tree_of
from probvc.machine import forked_rng
from probvc.models.rich.scene import walk
from probvc.nn.rich.nodes import Nodes

LEAST_PROBABILITY = 0.1  # below this, cells that point at one object are not merged, so it would be listed many times
_LIKELY = 0.5

log = logging.getLogger(__name__)


class Found(NamedTuple):
    """One image's parse."""

    scene: dict[str, Any]
    """As in a line of `scenes.jsonl`."""
    pixels: Pixels
    masks: dict[str, NDArray[Any]]
    """The labels [height, width] of `objects` and of `parts`."""
    tree: tuple[dict[str, Nodes], int] | None = None
    """A tree's nodes, and this image's row among them."""
    left_out: NDArray[np.bool_] | None = None
    """The pixels of likely objects that the selection has left out, if there are any."""


def find(
    guide: RICHGuide,
    images: Source,
    indices: Sequence[int],
    wanted: Selection,
    refine: bool = False,
    masks: bool = True,
) -> Iterator[Found]:
    """Parse the images at `indices`, behind a progress bar, and warn if the run or the selection does not suit them.

    An image that the run cannot read has a `problem`, and neither objects nor a count. Without `masks`,
    those of a result may be left out.
    """
    known, seen = list(map(str, kinds_of(guide))), set[str]()
    if known and (unknown := [kind for kind in wanted.kinds if plain(kind) not in map(plain, known)]):
        raise InputError(f"this run has no kind {unknown[0]!r}; choose from {', '.join(known)}")

    if guide.typical_fit is None:
        log.warning("this run has no record of how well it explains its own images, so it counts unlike ones too")

    def parsed(source: Source, chosen: Sequence[int]) -> Iterator[Found]:
        if guide.model.config.tiled:
            return tiled_parses(guide, source, chosen, wanted.threshold < _LIKELY, refine, masks or wanted.needs_masks)
        return _trees(guide, source, chosen, refine)

    problems = defaultdict(list)
    for found, index in zip(parsed(images, indices), indices, strict=True):
        if "problem" in found.scene and wanted.region is not None:  # the cause may lie outside, as a dish's rim does
            (alone,) = parsed(Held([wanted.region.alone(index, found.pixels)], images.size), [0])
            found = alone._replace(pixels=found.pixels)
        objects = found.scene["objects"]
        if "problem" in found.scene:
            problems[found.scene["problem"]].append(images.name(index))
            yield _only([False] * len(objects), found, guide)
        else:
            seen.update(str(each["kind"]) for each in objects)
            yield _only(wanted.keeps(objects, found.masks.get("objects"), index), found, guide)
    for problem, names in problems.items():
        log.warning("no count for %s (%s): %s", counted(len(names), "image"), examples(names), problem)
    if guide.model.config.tiled and not seen and not problems and wanted.threshold <= _LIKELY:
        log.warning("found nothing; this run looks for objects about %g pixels wide", guide.model.config.object_size)
    if absent := [kind for kind in wanted.kinds if plain(kind) not in map(plain, seen)]:
        log.warning(
            "no object is of the kind %s; those found are %s", " or ".join(absent), ", ".join(sorted(seen)) or "none"
        )


def kinds_of(guide: RICHGuide, seen: Iterable[int | str] = ()) -> list[int | str]:
    """The run's kinds, so that every table has the same columns; or if it keeps no list of them, those `seen`."""
    own = () if guide.kinds is None else guide.kinds.names or range(len(guide.kinds.weights))
    return sorted({*own, *seen}, key=lambda kind: (isinstance(kind, str), kind))


def tiled_parses(
    guide: RICHGuide, images: Source, indices: Sequence[int], doubtful: bool, refine: bool, masks: bool
) -> Iterator[Found]:
    """With a tiled model, for which each image keeps its own shape. One with a `problem` still has its objects.

    `doubtful` objects come from a second parse, so that they change neither a likely one nor the image's `problem`.
    """
    config, device = guide.model.config, next(guide.parameters()).device

    def parsed(group: list[NDArray[Any]], threshold: float) -> list[Found]:
        drawn: list[NDArray[Any] | None]
        if is_large(group[0].shape, config):
            scene, whole = parse_pixels(guide, group[0], threshold, refine)
            scenes, drawn = [scene], [whole]
        else:
            scenes, outlines = parse_whole(guide, group, threshold, refine)
            drawn = list(outlines.labels()) if masks else [None] * len(group)
        return [_assembled(guide, *each) for each in zip(scenes, group, drawn, strict=True)]

    def judged(group: list[NDArray[Any]]) -> list[Found]:
        with forked_rng(device):  # both parses refine with the same noise
            possible = parsed(group, LEAST_PROBABILITY) if doubtful else []
        results = []
        for at, found in enumerate(parsed(group, _LIKELY)):
            refusal = verdict(guide, found.scene.pop("fit"), group[at])
            found = _with_doubtful(found, possible[at], guide) if doubtful else found
            results.append(found._replace(scene=found.scene | refusal))
        return results

    yield from progress("parsing", len(indices), in_groups(judged, read_ahead(images, indices), guide, alone=refine))


def _assembled(guide: RICHGuide, nodes: dict[str, Any], pixels: NDArray[Any], labels: NDArray[Any] | None) -> Found:
    """From a scene of nodes and their `labels`, that of their objects."""
    if labels is None:
        return Found(assembled(nodes, guide.model.config, guide.siblings)[0], as_bytes(pixels), {})
    scene, of_objects, of_parts = with_masks(nodes, labels, guide)
    return Found(scene, as_bytes(pixels), {"objects": of_objects, "parts": of_parts})


def _with_doubtful(likely: Found, possible: Found, guide: RICHGuide) -> Found:
    """Append the doubtful objects among the `possible` ones. They get only pixels that no likely object has."""
    doubtful = _only([each["probability"] < _LIKELY for each in possible.scene["objects"]], possible, guide)
    objects, masks = likely.scene["objects"], {}
    for level, labels in likely.masks.items():
        before, further = len(_owners(objects, level)), doubtful.masks[level]
        masks[level] = np.where((labels == 0) & (further > 0), further + before, labels)
    return likely._replace(scene=likely.scene | {"objects": objects + doubtful.scene["objects"]}, masks=masks)


def _trees(guide: RICHGuide, images: Source, indices: Sequence[int], refine: bool) -> Iterator[Found]:
    """With a tree, whose guide sees each image as a square of its own size."""
    device, crowded = next(guide.parameters()).device, []

    def parsed(batch: tuple[Sequence[int], Tensor, list[trees.Pixels]]) -> tuple[Any, ...]:
        own, x, sources = batch
        fitted = refinement.refine(guide.model, guide, x) if refine else guide
        with torch.no_grad():
            tree = tree_of(trace := trace_evidence(fitted, evidence := fitted.read(x), x))
            scenes = trees.records(trace, sources)
            refusals, squares = tree_verdicts(guide, trace, x, scenes), trees.masks_of(guide.model, tree)
        return own, tree, scenes, refusals, [each.short().cpu().numpy() for each in squares], evidence.crowded

    chosen = (indices[batch.start : batch.stop] for batch in batches(len(indices), "parsing"))
    jobs = ((own, images.images(own, device), [trees.Pixels(*images.shape(at)) for at in own]) for own in chosen)
    for own, tree, scenes, refusals, squares, is_crowded in shared_out(parsed, jobs, device):
        crowded.append(is_crowded)
        for row, (index, scene) in enumerate(zip(own, scenes, strict=True)):
            masks = [unletterbox_labels(each[row], *images.shape(index)) for each in squares]
            trees.add_boxes(scene["objects"], masks[0])
            levels = {"objects": masks[0], "parts": masks[1]}
            yield Found(scene | refusals[row], images.pixels(index), levels, (tree, row))
    for warning in crowding_warnings(guide, torch.cat(crowded)):
        log.warning("%s", warning)


def _only(kept: list[bool], found: Found, guide: RICHGuide) -> Found:
    """The parse with only the `kept` objects, and with their count. Its masks are renumbered in place."""
    objects = found.scene["objects"]
    scene = found.scene | {"objects": list(compress(objects, kept))}
    if "problem" not in scene:
        scene["count"] = count(scene["objects"], guide.lesson)
    if all(kept):
        return found._replace(scene=scene)

    left_out = None
    if found.masks:
        gone = [not keep and each["probability"] >= _LIKELY for keep, each in zip(kept, objects, strict=True)]
        left_out = np.array([False, *gone])[found.masks["objects"]]
        is_shared = found.masks["parts"] is found.masks["objects"]  # when each object is its own single part
        for level in ["objects"] if is_shared else ["objects", "parts"]:
            stays = np.array([False, *(kept[owner] for owner in _owners(objects, level))])
            numbers = stays.cumsum() * stays
            for row in found.masks[level]:  # an image may be very large
                row[:] = numbers[row]
    tree = found.tree and (_pruned(*found.tree, kept), found.tree[1])
    return Found(scene, found.pixels, found.masks, tree, left_out)


def _owners(objects: list[dict[str, Any]], level: str) -> list[int]:
    """For each label of the mask of `objects` or of `parts`, the place of its object in the list."""
    return [at for at, each in enumerate(objects) for _ in (each["parts"] if level == "parts" else [each])]


def _pruned(tree: dict[str, Nodes], row: int, kept: list[bool]) -> dict[str, Nodes]:
    """The tree with only some of the objects of its image `row`."""
    name, nodes, alive = next(each for each in walk(tree) if each[0] != "group")
    pres = nodes.pres.clone()
    pres[row][alive[row] > 0] = pres.new_tensor(kept)
    return tree | {name: replace(nodes, pres=pres)}
