"""The objects that a user asks for in a source's images, with either guide, in each image's own pixels."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from probvc.data.formats.text import plain
from probvc.data.notes import counted, examples
from probvc.data.source import Pixels, Source, as_bytes, progress, unletterbox_labels
from probvc.errors import InputError
from probvc.guides.rich import RICHGuide
from probvc.inference.batching import alike, batches, read_ahead
from probvc.inference.rich import refinement
from probvc.inference.rich.counts import count
from probvc.inference.rich.learned.assembly import assembled, relabelled
from probvc.inference.rich.learned.mosaic import at_once, is_large
from probvc.inference.rich.parsing import parse_pixels, parse_whole, tree_verdicts, verdict
from probvc.inference.rich.square import trees
from probvc.inference.rich.square.diagnosis import crowding_warnings
from probvc.inference.rich.traces import trace_evidence, tree_of
from probvc.models.rich.scene import walk
from probvc.nn.rich.nodes import Nodes

LEAST_PROBABILITY = 0.1  # below this, cells that point at one object are not merged, so it would be listed many times

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """Which objects are reported: those at least this probable, and of these kinds if any are named."""

    threshold: float = 0.5
    kinds: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise InputError(f"--threshold is a probability, so it must be between 0 and 1, not {self.threshold:g}")

    def keeps(self, item: Mapping[str, Any]) -> bool:
        wanted = not self.kinds or plain(str(item["kind"])) in map(plain, self.kinds)
        return wanted and item["probability"] >= self.threshold


class Found(NamedTuple):
    """One image's parse."""

    scene: dict[str, Any]
    """As in a line of `scenes.jsonl`."""
    pixels: Pixels
    masks: dict[str, NDArray[Any]]
    """The labels [height, width] of `objects` and of `parts`."""
    tree: tuple[dict[str, Nodes], int] | None = None
    """A tree's nodes, and this image's row among them."""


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

    def keeps(item: dict[str, Any]) -> bool:
        seen.add(str(item["kind"]))
        return wanted.keeps(item)

    if guide.typical_fit is None:
        log.warning("this run has no record of how well it explains its own images, so it counts unlike ones too")
    if guide.model.config.tiled:
        parses = _outlines(guide, images, indices, keeps, max(wanted.threshold, LEAST_PROBABILITY), refine, masks)
    else:
        parses = _trees(guide, images, indices, keeps, refine)
    problems = defaultdict(list)
    for found, index in zip(parses, indices, strict=True):
        if "problem" in found.scene:
            problems[found.scene["problem"]].append(images.name(index))
        yield found
    for problem, names in problems.items():
        log.warning("no count for %s (%s): %s", counted(len(names), "image"), examples(names), problem)
    if guide.model.config.tiled and not seen and not problems and wanted.threshold <= 0.5:
        log.warning("found nothing; this run looks for objects about %g pixels wide", guide.model.config.object_size)
    if absent := [kind for kind in wanted.kinds if plain(kind) not in map(plain, seen)]:
        log.warning(
            "no object is of the kind %s; those found are %s", " or ".join(absent), ", ".join(sorted(seen)) or "none"
        )


def kinds_of(guide: RICHGuide, seen: Iterable[int | str] = ()) -> list[int | str]:
    """The run's kinds, so that every table has the same columns; or if it keeps no list of them, those `seen`."""
    own = () if guide.kinds is None else guide.kinds.names or range(len(guide.kinds.weights))
    return sorted({*own, *seen}, key=lambda kind: (isinstance(kind, str), kind))


Keeps = Callable[[dict[str, Any]], bool]


def _outlines(
    guide: RICHGuide, images: Source, indices: Sequence[int], keeps: Keeps, threshold: float, refine: bool, masks: bool
) -> Iterator[Found]:
    """With a tiled model, for which each image keeps its own shape."""
    config, threshold = guide.model.config, min(threshold, 0.5)

    def room(shape: tuple[int, ...]) -> int:
        return 1 if refine or is_large(shape, config) else at_once(shape, config)

    with progress("parsing", len(indices)) as bar:
        for group in alike(read_ahead(images, indices), room):
            drawn: list[NDArray[Any] | None]
            if is_large(group[0].shape, config):
                scene, whole = parse_pixels(guide, group[0], threshold, refine)
                scenes, drawn = [scene], [whole]
            else:
                scenes, outlines = parse_whole(guide, group, threshold, refine)
                drawn = list(outlines.labels()) if masks else [None] * len(group)
            for pixels, scene, labels in zip(group, scenes, drawn, strict=True):
                yield _selected(guide, scene, pixels, labels, keeps)
                bar.update()


def _selected(
    guide: RICHGuide, nodes: dict[str, Any], pixels: NDArray[Any], labels: NDArray[Any] | None, keeps: Keeps
) -> Found:
    """From a scene of nodes and their `labels`, that of the objects to keep."""
    refusal = verdict(guide, nodes.pop("fit"), pixels)
    scene, families = assembled(nodes, guide.siblings)
    if not all(kept := [not refusal and keeps(each) for each in scene["objects"]]):
        objects, families = list(compress(scene["objects"], kept)), list(compress(families, kept))
        scene = scene | {"objects": objects, "count": count(objects, guide.lesson)}
    scene, pixels = scene | refusal, as_bytes(pixels)
    if labels is None:
        return Found(scene, pixels, {})
    of_objects, of_parts = relabelled(labels, families, len(nodes["objects"]))
    return Found(scene, pixels, {"objects": of_objects, "parts": of_parts})


def _trees(guide: RICHGuide, images: Source, indices: Sequence[int], keeps: Keeps, refine: bool) -> Iterator[Found]:
    """With a tree, whose guide sees each image as a square of its own size."""
    crowded = []
    for batch in batches(len(indices), "parsing"):
        own = indices[batch.start : batch.stop]
        x, sources = (
            images.images(own, next(guide.parameters()).device),
            [trees.Pixels(*images.shape(at)) for at in own],
        )
        fitted = refinement.refine(guide.model, guide, x) if refine else guide
        with torch.no_grad():
            tree = tree_of(trace := trace_evidence(fitted, evidence := fitted.read(x), x))
            crowded.append(evidence.crowded)
            scenes = trees.records(trace, sources)
            refusals = tree_verdicts(guide, trace, x, scenes)
            kept = [
                [not refusal and keeps(each) for each in scene["objects"]]
                for scene, refusal in zip(scenes, refusals, strict=True)
            ]
            tree = _pruned(tree, list(chain.from_iterable(kept)))
            squares = trees.masks_of(guide.model, tree)
        for row, (index, scene) in enumerate(zip(own, scenes, strict=True)):
            objects = list(compress(scene["objects"], kept[row]))
            masks = [unletterbox_labels(each[row].short().cpu().numpy(), *images.shape(index)) for each in squares]
            trees.add_boxes(objects, masks[0])
            scene |= {"objects": objects, "count": count(objects, guide.lesson)} | refusals[row]
            yield Found(scene, images.pixels(index), {"objects": masks[0], "parts": masks[1]}, (tree, row))
    for warning in crowding_warnings(guide, torch.cat(crowded)):  # type: ignore[arg-type]
        log.warning("%s", warning)


def _pruned(tree: dict[str, Nodes], kept: list[bool]) -> dict[str, Nodes]:
    """The tree with only some of its objects, which `kept` counts through all of the images."""
    name, nodes, alive = next(each for each in walk(tree) if each[0] != "group")
    return tree | {name: replace(nodes, pres=nodes.pres.masked_scatter(alive > 0, nodes.pres.new_tensor(kept)))}
