"""The likeliest tree of an image, as latents, as a picture, and as the records of `scenes.jsonl`."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from pyro.poutine.trace_struct import Trace
from torch import Tensor

from probvc.cores import shared_out
from probvc.data.source import Objects
from probvc.errors import need
from probvc.guides.base import Guide
from probvc.guides.rich import RefinedGuide, RICHGuide, TreeGuide
from probvc.guides.rich.kinds import Kinds
from probvc.guides.rich.lesson import Lesson
from probvc.guides.rich.pixels import PixelEncoder
from probvc.inference.arguments import guide_or_run, unwrapped
from probvc.inference.batching import alike, as_pixels, as_tensor
from probvc.inference.latents import takes_any_shape, trace_likeliest
from probvc.inference.rich.counts import count, refused
from probvc.inference.rich.display import Parse, Parses
from probvc.inference.rich.fit import Fit, tiled_fits, tree_fits
from probvc.inference.rich.problems import tiled_problem, tree_problem
from probvc.inference.rich.refinement import refine
from probvc.inference.rich.square.trees import Pixels, add_boxes, masks_of, records
from probvc.inference.rich.tiled.assembly import assembled, with_masks
from probvc.inference.rich.tiled.figure_outlines import FigureOutlines
from probvc.inference.rich.tiled.mosaic import Tile, at_once, is_large, parse_in_tiles, patch_side
from probvc.inference.rich.tiled.nested_outlines import AsParts, WithParts
from probvc.inference.rich.tiled.outlines import Outlines
from probvc.inference.rich.traces import chances_of, trace_ascended, tree_of
from probvc.models.images import Images, as_images, visible_pixels
from probvc.models.program import overridden
from probvc.models.rich import RICHModel
from probvc.models.rich.canvas import Tiled
from probvc.models.rich.figures import Figures
from probvc.models.rich.nested import ThingsAsParts, ThingsWithParts
from probvc.nn.rich.figures import PLANES
from probvc.nn.rich.filling import filled_in
from probvc.nn.rich.flatfield import local_background
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.tiles import OBJECT_WIDTH

_OUTLINES: dict[type, type[Outlines]] = {
    Tiled: Outlines,
    Figures: FigureOutlines,
    ThingsWithParts: WithParts,
    ThingsAsParts: AsParts,
}

log = logging.getLogger(__name__)


class Masks(NamedTuple):
    """[images, H, W] each: 0 for the background, and 1, 2, ... for an image's nodes as `parse` lists them."""

    objects: Tensor
    parts: Tensor


@guide_or_run
def parse(guide: Callable[..., Any], x: Images, *, pixel_mask: Tensor | None = None) -> list[dict[str, Any]]:
    """RICH's likeliest parse of each image, as in a line of `scenes.jsonl`, in the pixels of `x`.

    A notebook shows the list, or any one of its parses, as a picture. A tiled model takes a large image in tiles.

    Args:
        guide: A RICH guide, or the result of `refine`.
        x: Images [n, 3, H, W] in [0, 1].
        pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.

    Returns:
        For each image its `width`, `height`, `objects` and `count`: the `mean` number of objects and, from a taught
        run, the `low` and `high` ends of a 90% interval. An object has `x`, `y`, `size`, `angle`, `depth`,
        `probability`, `box`, `kind` and `parts`, and a part also its `template` and `color`. An image that the run
        cannot read has a `problem`, which is also logged, and no count: its objects only show what went wrong.

    Example:
        >>> import probvc
        >>> run, x = probvc.load("rich-shapes2d"), probvc.data.load("shapes2d", "test").images(range(2))
        >>> sorted(parse(run, x)[0])
        ['count', 'height', 'objects', 'width']
    """
    if isinstance(inner := unwrapped(guide), Guide):
        need(inner, RICHGuide, "parse needs the guide of a RICH run")
    if takes_any_shape(inner):
        need(guide, TreeGuide, "parse needs a tiled model's guide itself, with no handler around it")
    x = _seen(guide, x, pixel_mask)
    scenes = (_parse_tiled if takes_any_shape(guide) else _parse_trees)(cast(TreeGuide, guide), x, pixel_mask)
    for number, scene in enumerate(scenes):
        if "problem" in scene:
            log.warning("image %d has no count: %s", number, scene["problem"])
    return Parses(Parse(scene, image, takes_any_shape(guide)) for scene, image in zip(scenes, x, strict=True))


def _parse_tiled(guide: TreeGuide, x: Tensor, pixel_mask: Tensor | None) -> list[dict[str, Any]]:
    """`parse` for checked images, with no warning."""
    config = guide.model.config
    if pixel_mask is None and _needs_tiles(guide, x):
        scenes = [parse_pixels(cast(RICHGuide, guide), as_pixels(each))[0] for each in x]
    else:
        with guide.model.observing(x), quickly(guide):
            trace, seen = trace_likeliest(guide, x, pixel_mask), _without_hidden(x, pixel_mask)
            scenes = outlines_of(guide, trace, seen).records(seen)
            if pixel_mask is not None:  # the run was measured on whole images
                return [assembled(scene, config, guide.siblings)[0] for scene in scenes]
            scenes = [
                scene | {"fit": fit} for scene, fit in zip(scenes, tiled_fits(guide.model, trace, x), strict=True)
            ]
    verdicts = [verdict(guide, scene.pop("fit"), as_pixels(image)) for scene, image in zip(scenes, x, strict=True)]
    return [assembled(scene, config, guide.siblings)[0] | each for scene, each in zip(scenes, verdicts, strict=True)]


def _parse_trees(guide: Callable[..., Any], x: Tensor, pixel_mask: Tensor | None) -> list[dict[str, Any]]:
    trace = trace_likeliest(guide, x, pixel_mask)
    scenes = records(trace, [Pixels(*x.shape[-2:])] * len(x))
    if not isinstance(guide, TreeGuide):  # a mere function has no model to draw with
        return scenes
    for scene, labels in zip(scenes, masks_of(guide.model, tree_of(trace))[0].cpu().numpy(), strict=True):
        add_boxes(scene["objects"], labels)
    if pixel_mask is not None:  # the run was measured on whole images
        return scenes
    return [scene | each for scene, each in zip(scenes, tree_verdicts(guide, trace, x, scenes), strict=True)]


def verdict(guide: TreeGuide, fit: Fit, pixels: NDArray[Any]) -> dict[str, Any]:
    """What a tiled model's scene gains if the run cannot read its image: a `problem`, and an empty count."""
    own = guide.amortised if isinstance(guide, RefinedGuide) else guide
    if own.typical_fit is None:
        return {}
    return refused(tiled_problem(own.typical_fit, own.model, fit, pixels, lambda each: fits_of(own, [each])[0]))


def tree_verdicts(guide: TreeGuide, trace: Trace, x: Tensor, scenes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """`verdict`, for each of a tree's images."""
    typical = (guide.amortised if isinstance(guide, RefinedGuide) else guide).typical_fit
    if typical is None:
        return [{}] * len(x)
    fits = zip(tree_fits(guide.model, trace, x), scenes, strict=True)
    return [refused(tree_problem(typical, guide.model.config, fit, len(scene["objects"]))) for fit, scene in fits]


def fits_of(guide: RICHGuide, images: Sequence[NDArray[Any]]) -> list[Fit]:
    """How well a tiled model explains each of some images of one shape [height, width, 3]."""
    if is_large(images[0].shape, guide.model.config):
        return [parse_pixels(guide, pixels)[0]["fit"] for pixels in images]
    with guide.model.observing(x := as_images(as_tensor(np.stack(images)), guide)), quickly(guide):
        return tiled_fits(guide.model, trace_ascended(guide, x), x)


def _seen(guide: object, x: Images, pixel_mask: Tensor | None) -> Tensor:
    """The checked images. Hidden pixels may hold NaN, which a picture cannot show."""
    return as_images(x, guide, pixel_mask).nan_to_num() if pixel_mask is not None else as_images(x, guide)


def _without_hidden(x: Tensor, pixel_mask: Tensor | None) -> Tensor:
    """The images as a tiled model sees them, with any hidden pixels filled in from those around."""
    return x if (visible := visible_pixels(pixel_mask, x)) is None else filled_in(x, visible)


def parse_pixels(
    guide: RICHGuide, pixels: NDArray[Any], threshold: float = 0.5, refined: bool = False
) -> tuple[dict[str, Any], NDArray[np.int32]]:
    """A tiled model's nodes in one image [height, width, 3] of any size, in bytes or in [0, 1], and their labels.

    As from `parse_whole`, the scene holds its `fit`, for `verdict`.
    """
    fits: list[Fit] = []

    def room(shape: tuple[int, ...]) -> int:
        return 1 if refined else at_once(shape, guide.model.config)

    def parse_group(job: tuple[list[NDArray[Any]], bool]) -> tuple[list[dict[str, Any]], NDArray[Any]]:
        scenes, outlines = parse_whole(guide, job[0], threshold, refined, long=job[1])
        return scenes, outlines.labels()

    def parse_tiles(tiles: list[Tile]) -> Iterator[tuple[Objects, NDArray[Any]]]:
        runs = groupby(tiles, lambda tile: tile.long)
        jobs = ((group, long) for long, run in runs for group in alike((pixels[tile.seen] for tile in run), room))
        for scenes, labels in shared_out(parse_group, jobs, next(guide.parameters()).device):
            fits.extend(scene["fit"] for scene in scenes)
            yield from zip((scene["objects"] for scene in scenes), labels, strict=True)

    # A refined guide has one light for its image, and a subclass's own way of reading may change the light.
    long = not (refined or overridden(guide, "forward", "read") or overridden(guide.encoder, "forward"))
    objects, labels = parse_in_tiles(pixels, guide.model.config, parse_tiles, long)
    return {
        "width": pixels.shape[1],
        "height": len(pixels),
        "objects": objects,
        "count": count(objects, guide.lesson),
        "fit": Fit.total(fits),
    }, labels


def parse_whole(
    guide: RICHGuide, images: Sequence[NDArray[Any]], threshold: float = 0.5, refined: bool = False, long: bool = False
) -> tuple[list[dict[str, Any]], Outlines]:
    """The parses of several images or tiles of one shape, each in one pass, and what gives their labels."""
    x = as_images(as_tensor(np.stack(images)), guide)
    model, config, seen, behind = guide.model, guide.model.config, x, None
    fitted = refine(model, guide, x) if refined else guide
    with model.observing(x):
        if long and not config.figure:
            side = patch_side(config) * OBJECT_WIDTH / (config.object_size or OBJECT_WIDTH)
            behind = local_background(model.backgrounds, seen := model.observed(x).x, side)
        with model.given(behind), quickly(guide):
            trace = trace_ascended(fitted, seen, threshold)
            fits = tiled_fits(model, trace, seen)
        scenes = (outlines := outlines_of(guide, trace, x)).records(x)
    return [scene | {"fit": fit} for scene, fit in zip(scenes, fits, strict=True)], outlines


def quickly(guide: object) -> AbstractContextManager[None]:
    """Whatever numbers objects as `parse` does must look in this context, since rounding decides a few of them."""
    encoder = getattr(guide, "encoder", None)
    return encoder.quickly() if isinstance(encoder, PixelEncoder) else nullcontext()


def _needs_tiles(guide: object, x: Tensor) -> bool:
    return isinstance(guide, RICHGuide) and is_large(x.shape[2:], guide.model.config)


def outlines_of(guide: TreeGuide, trace: Trace, x: Images) -> Outlines:
    """The things in a trace of a tiled model's guide on the images `x`."""
    x = as_images(x, guide.model)
    return outlines_in(guide.model, tree_of(trace), chances_of(trace), x, guide.lesson, guide.kinds)


def outlines_in(
    model: RICHModel,
    tree: dict[str, Nodes],
    chances: dict[str, Tensor],
    x: Tensor,
    lesson: Lesson | None = None,
    kinds: Kinds | None = None,
) -> Outlines:
    outlines = _OUTLINES[type(model.canvas)](model, tree, chances, (x.shape[2], x.shape[3]), lesson, kinds)
    if isinstance(outlines, FigureOutlines):
        outlines.planes = model.observed(x).x[:, :PLANES]
    return outlines


@guide_or_run
def masks(guide: TreeGuide, x: Images, *, pixel_mask: Tensor | None = None) -> Masks:
    """Which object, and which part, shows in each pixel of the likeliest parse.

    Args:
        guide: A RICH guide, or the result of `refine`.
        x: Images [n, 3, H, W] in [0, 1].
        pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.

    Returns:
        `objects` and `parts`, each [n, H, W]: 0 for the background, and 1, 2, ... for nodes as `parse` lists
        them.
    """
    need(guide, TreeGuide, "masks needs the guide of a RICH run")
    if _needs_tiles(guide, x := _seen(guide, x, pixel_mask)) and pixel_mask is None:
        return _masks(guide, [parse_pixels(cast(RICHGuide, guide), as_pixels(each)) for each in x], x)
    with quickly(guide):
        trace = trace_likeliest(guide, x, pixel_mask)
    if takes_any_shape(guide):
        outlines = outlines_of(guide, trace, x := _without_hidden(x, pixel_mask))
        return _masks(guide, zip(outlines.records(x), outlines.labels(), strict=True), x)
    return Masks(*masks_of(guide.model, tree_of(trace)))


def _masks(guide: TreeGuide, nodes: Iterable[tuple[dict[str, Any], NDArray[Any]]], x: Tensor) -> Masks:
    levels = [with_masks(scene, labels, guide)[1:] for scene, labels in nodes]
    return Masks(*(torch.from_numpy(np.stack(each)).to(x.device, torch.long) for each in zip(*levels, strict=True)))
