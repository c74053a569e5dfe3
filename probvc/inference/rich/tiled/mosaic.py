"""Parse a large image in overlapping tiles, and join their objects."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from probvc.config import RICHConfig
from probvc.cores import shared_out
from probvc.data.source import Objects, progress
from probvc.guides.rich import TreeGuide
from probvc.inference.batching import alike
from probvc.inference.rich.tiled.assembly import labels_per_thing
from probvc.inference.rich.tiled.joins import strips
from probvc.neighbours import point_tree
from probvc.nn.rich.tiles import OBJECT_WIDTH, model_shape

_SMALLEST, _LARGEST = 10, 30  # the side of a patch, which has one light, in objects' widths ...
_MOST_PIXELS = 1400  # ... and in the image's pixels, unless its objects are so large that this would be too small
_WHOLE = 3  # an image is parsed whole up to so many patches' sides
_LONG = 75  # objects' widths in a long tile, of which little is overlap
_MARGIN = 2  # objects' widths: room for half of the largest object, and for what lies around it
_SAME = 0.4  # two tiles have found one object if its centres are nearer than this share of the usual width
_PIXELS_AT_ONCE, _ROWS_AT_ONCE = 2**19, 32

Result = TypeVar("Result")
Window = tuple[slice, slice]
"""Rows and columns."""


class Tile(NamedTuple):
    seen: Window
    core: Window
    """The part that it answers for. Cores do not overlap."""
    piece: int
    """Which picture of a montage it belongs to."""
    long: bool
    """Whether it needs a light and a unit of contrast for each patch of `patch_side`, rather than one for it all."""

    @property
    def corner(self) -> tuple[int, int]:
        return self.seen[1].start, self.seen[0].start

    def depth(self, x: float, y: float) -> float:
        """How far a point lies inside the core, from the nearest border with another tile; negative outside it."""
        gaps = [math.inf]
        for at, core, seen in zip((y, x), self.core, self.seen, strict=True):
            gaps += [at - core.start] * (seen.start < core.start) + [core.stop - at - 1e-6] * (core.stop < seen.stop)
        return min(gaps)


def is_large(shape: tuple[int, ...], config: RICHConfig) -> bool:
    """Whether an image of this (height, width) is parsed in tiles. A fixed scene is known only as a whole."""
    return config.tiled and not config.scenes and max(shape[:2]) > _WHOLE * patch_side(config)


def patch_side(config: RICHConfig) -> float:
    """Near that of the training images, since the run expects about as much change of light as they have."""
    size = config.object_size or OBJECT_WIDTH
    return max(_SMALLEST * size, min(max(config.usual_shape), _LARGEST * size, _MOST_PIXELS))


def at_once(shape: tuple[int, ...], config: RICHConfig) -> int:
    """How many images or tiles of this (height, width) go through the guide together."""
    seen_as = model_shape((shape[0], shape[1]), config.object_size)
    return max(1, _PIXELS_AT_ONCE // max(math.prod(shape[:2]), math.prod(seen_as)))


def in_groups(
    work: Callable[[list[NDArray[Any]]], list[Result]],
    images: Iterable[NDArray[Any]],
    guide: TreeGuide,
    alone: bool = False,
) -> Iterator[Result]:
    """Each image's result. `work` takes as many as go through the guide together, unless each must be `alone`.

    A large image is always alone, and is not copied to another process, since its tiles can be shared out instead.
    """
    config, device = guide.model.config, next(guide.parameters()).device
    groups = alike(images, lambda shape: 1 if alone or is_large(shape, config) else at_once(shape, config))
    for large, run in itertools.groupby(groups, lambda group: is_large(group[0].shape, config)):
        mapped = map if large else partial(shared_out, device=device)
        yield from itertools.chain.from_iterable(mapped(work, run))


def tiles_of(pixels: NDArray[Any], config: RICHConfig, long: bool = False) -> list[Tile]:
    """Tiles for an image [height, width, 3]: one if it is small, and none that crosses a join of a montage.

    Unless they may be `long`, each is one patch.
    """
    tiles, size = [], config.object_size or OBJECT_WIDTH
    side = min(_LONG * size, _WHOLE * max(_MOST_PIXELS, patch_side(config))) if long else patch_side(config)
    margin = math.ceil(_MARGIN * size / config.thing_share)
    for number, piece in enumerate(_pieces(pixels, (slice(0, len(pixels)), slice(0, pixels.shape[1])), config)):
        large = is_large(pixels[piece].shape, config)
        spans = (_spans(each, max(side, 4 * margin) if large else math.inf, margin) for each in piece)
        for down, across in itertools.product(*spans):
            tiles.append(Tile((down[0], across[0]), (down[1], across[1]), number, long and large))
    return tiles


def parse_in_tiles(
    pixels: NDArray[Any],
    config: RICHConfig,
    parse: Callable[[list[Tile]], Iterator[tuple[Objects, NDArray[Any]]]],
    long: bool,
) -> tuple[Objects, NDArray[np.int32]]:
    """The objects of an image [height, width, 3] and their labels [height, width], as `parse` gives those of tiles."""
    tiles, reach = tiles_of(pixels, config, long), _SAME * (config.object_size or OBJECT_WIDTH)
    stride, found = labels_per_thing(config), list[_Sighting]()
    drawn: dict[tuple[int, int], NDArray[Any]] = {}
    by_shape = sorted(tiles, key=lambda tile: pixels[tile.seen].shape)  # so that `parse` can take several together
    parses = zip(by_shape, parse(by_shape), strict=True)
    for tile, (objects, labels) in progress("tiles", len(tiles), parses, unit="tile") if len(tiles) > 1 else parses:
        if tile.seen == (slice(0, len(pixels)), slice(0, pixels.shape[1])):
            return objects, labels
        drawn[tile.corner] = labels.astype(np.min_scalar_type(stride * len(objects)))
        for number, each in enumerate((_moved(each, *tile.corner) for each in objects), start=1):
            if (depth := tile.depth(each["x"], each["y"])) > -reach:
                found.append(_Sighting(each, tile, depth, number))

    places = {tile.corner: place for place, tile in enumerate(tiles)}
    found.sort(key=lambda sighting: places[sighting.tile.corner])
    kept, labels = _once_each(found, reach), np.zeros(pixels.shape[:2], np.int32)
    for tile, own in itertools.groupby(enumerate(kept, start=1), lambda each: each[1].tile):
        pairs = [(stride * sighting.number, stride * number) for number, sighting in own]
        _paste(
            drawn[tile.corner], {old - at: new - at for old, new in pairs for at in range(stride)}, labels[tile.seen]
        )
    return [each.record for each in kept], labels


class _Sighting(NamedTuple):
    record: dict[str, Any]
    tile: Tile
    depth: float
    number: int
    """Its label in the tile."""


def _paste(labels: NDArray[Any], numbers: dict[int, int], canvas: NDArray[np.int32]) -> None:
    """Copy the regions that `numbers` renumbers, and no others."""
    table = np.array([numbers.get(label, 0) for label in range(2 + max(numbers))], np.int32)
    for top in range(0, len(labels), _ROWS_AT_ONCE):
        rows = table.take(labels[top : top + _ROWS_AT_ONCE], mode="clip")
        np.copyto(canvas[top : top + _ROWS_AT_ONCE], rows, where=rows > 0)


def _once_each(found: list[_Sighting], reach: float) -> list[_Sighting]:
    """Keep what lies in its tile's core. But two tiles may put one centre on either side of their border, and then
    both would keep it or both drop it. So sightings are paired first, and of each group the deepest stays."""
    centres = np.reshape([(each.record["x"], each.record["y"]) for each in found], (-1, 2))
    pairs = point_tree(centres).query_pairs(reach, output_type="ndarray")
    groups = [[at] for at in range(len(found))]
    for a, b in pairs[np.linalg.norm(centres[pairs[:, 0]] - centres[pairs[:, 1]], axis=1).argsort()].tolist():
        joint = groups[a] + groups[b]
        if found[a].tile.piece == found[b].tile.piece and len({found[at].tile.corner for at in joint}) == len(joint):
            for at in joint:
                groups[at] = joint
    return [
        each
        for at, (each, group) in enumerate(zip(found, groups, strict=True))
        if at == max(group, key=lambda other: found[other].depth) and (each.depth >= 0 or len(group) > 1)
    ]


def _moved(node: dict[str, Any], left: int, top: int) -> dict[str, Any]:
    moved = node | {"x": round(node["x"] + left, 2), "y": round(node["y"] + top, 2)}
    if "box" in node:
        moved["box"] = [round(node["box"][0] + left, 2), round(node["box"][1] + top, 2), *node["box"][2:]]
    if "parent" in node:
        moved["parent"] = [node["parent"][0] + left, node["parent"][1] + top]
    return moved | ({"parts": [_moved(part, left, top) for part in node["parts"]]} if "parts" in node else {})


def _pieces(pixels: NDArray[Any], window: Window, config: RICHConfig) -> Iterator[Window]:
    """The pictures in a window of a montage. Its rows may be divided differently, so each part is searched again."""
    own, size, parts = pixels[window], config.object_size or OBJECT_WIDTH, [window]
    if is_large(own.shape, config):
        rows, columns = (
            [slice(span.start + each.start, span.start + each.stop) for each in strips(turned, size)]
            for span, turned in zip(window, (own, own.swapaxes(0, 1)), strict=True)
        )
        parts = list(itertools.product(rows, columns))
    yield from parts if parts == [window] else (each for part in parts for each in _pieces(pixels, part, config))


def _spans(whole: slice, side: float, margin: int) -> list[tuple[slice, slice]]:
    """Along one axis, what each tile sees and what it answers for."""
    count = max(1, math.ceil((whole.stop - whole.start - 2 * margin) / (side - 2 * margin)))
    inner = np.linspace(whole.start + margin, whole.stop - margin, count + 1)[1:-1].round().astype(int).tolist()
    return [
        (slice(max(whole.start, start - margin), min(whole.stop, stop + margin)), slice(start, stop))
        for start, stop in itertools.pairwise([whole.start, *inner, whole.stop])
    ]
