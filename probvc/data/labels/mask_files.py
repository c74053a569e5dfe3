"""The masks of a folder's images, from image files or from masks.npz."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probvc.data import cache
from probvc.data.formats.containers import open_arrays, reading
from probvc.data.formats.page import Page, upright
from probvc.data.formats.pages import contents_of, read_page, read_pages
from probvc.data.labels import MASKS
from probvc.data.labels.masks import (
    VOID,
    Labels,
    Numbering,
    border_of,
    from_planes,
    is_inverted,
    marks_classes,
    objects_of_classes,
    read_masks,
    regions_of,
)
from probvc.data.labels.names import label_files
from probvc.data.labels.orientation import swaps_axes, unknown_orientation
from probvc.data.labels.pairing import Pairs
from probvc.data.notes import Notes, counted, examples
from probvc.data.source import progress
from probvc.errors import InputError

_VOC_VOID_COLOUR = 0xE0E0C0
_SHADES_OF_AN_EDGE = 16

Shapes = Mapping[str, tuple[int, int]]
"""The (height, width) of the images whose masks are wanted, in their order."""


class _Image(NamedTuple):
    name: str
    shape: tuple[int, int]
    file: Path
    number: int
    """Among the images of its file."""
    total: int
    """The number of those."""


def read_archives(
    root: Path, names: Sequence[str], others: Sequence[str], shapes: Shapes, notes: Notes
) -> cache.Rows | None:
    """The masks in masks.npz."""
    masks: dict[str, Labels] = {}
    path = None
    for path, images in label_files(root, names, others, [MASKS]):
        with ExitStack() as closing:
            arrays = open_arrays(path, "npz", closing)
            listed, stored = (arrays[key].shape if key in arrays else () for key in ("names", "masks"))
            if len(listed) != 1 or len(stored) < 3 or not 0 < listed[0] == stored[0]:
                raise InputError(f"{path} must hold names [images] and masks [images, height, width]")
            with reading(path):
                written = arrays["names"].whole().astype(str).tolist()
            matches = images.match(written, path, notes)
            if (first := next((name for name in matches.values() if name in shapes), None)) is None:
                continue
            size = stored[1:] if len(stored) == 3 else shapes[first]
            rows = (mask for block in read_masks([arrays["masks"]], *size) for mask in block)
            for each, mask in zip(written, rows, strict=True):
                if (name := matches.get(each)) is not None and name in shapes:
                    masks[name] = _fitted(mask, shapes[name], path, name)
        notes.read_from(path.relative_to(root).as_posix(), "masks")
    if path is None or (not masks and path.parent != root):
        return None
    if missing := [name for name in shapes if name not in masks]:
        raise InputError(f"{path} has no mask for {len(missing)} of the images, such as {missing[0]}")
    return cache.Rows(np.stack([_padded(masks[name], _largest(shapes)) for name in shapes]))


def read_pictures(
    root: Path, pairs: Pairs, places: Mapping[str, tuple[str, int]], shapes: Shapes, notes: Notes, classes: bool = False
) -> cache.Rows | None:
    """The masks in image files. An image without a mask is all void.

    Args:
        places: Each image's file, and its number among the images of that file.
        classes: Leave masks that number classes as they are. Otherwise each region of a class becomes an object.
    """
    files = {
        name: [pairs.masks[file]] if (file := places[name][0]) in pairs.masks else pairs.instances.get(file, [])
        for name in shapes
    }
    if not any(files.values()):
        return None
    if bare := [name for name in shapes if not files[name]]:
        notes.leave_out(f"of the scores of masks, {counted(len(bare), 'image')} without one: {examples(bare)}")
    largest, pages = _largest(shapes), {file: page + 1 for file, page in places.values()}

    def numbers() -> Iterator[NDArray[Any] | None]:
        for name in progress("reading masks", len(shapes), shapes):
            file, page = places[name]
            paths = [root / each for each in files[name]]
            image = _Image(name, shapes[name], root / file, page, pages[file])
            yield _read(paths, image, file in pairs.masks) if paths else None

    def conversion(writer: cache.Writer) -> dict[str, Any]:
        with reading(f"the masks in {root}"):
            number = Numbering(mask for mask in numbers() if mask is not None)
        by_regions = number.binary and not pairs.instances
        of_classes = not (classes or number.binary or pairs.instances) and marks_classes(
            number(mask) for mask in numbers() if mask is not None
        )
        for mask in numbers():
            labels = np.empty((0, 0), np.int32) if mask is None else number(mask)
            if mask is not None and (by_regions or (not pairs.instances and _is_black_and_white(mask, labels))):
                labels = regions_of(labels)
            elif of_classes:
                labels = objects_of_classes(labels)
            writer.append("masks", _padded(labels.astype(np.int32), largest)[None])
        return {"by_regions": by_regions, "of_classes": of_classes, "void": bool(number.has_void)}

    paths = sorted({root / file for each in files.values() for file in each})
    weight = 4 * len(shapes) * largest[0] * largest[1]
    paths += sorted({root / places[name][0] for name in shapes})  # an image's orientation may turn its mask
    converted = cache.convert(root, paths, ["masks", files, list(shapes.values()), classes], weight, conversion)
    if converted.facts["by_regions"]:
        notes.understood.append("the masks are black and white, so each connected region is an object")
    if converted.facts["of_classes"]:
        notes.understood.append("the masks number classes, so each connected region is an object")
    if converted.facts["void"]:
        notes.understood.append("the masks have void pixels, which are not scored")
    return cache.Rows(converted.arrays["masks"])


def _is_black_and_white(mask: NDArray[Any], labels: Labels) -> bool:
    return bool(mask.max() == 255 and labels.min() == 0 and ((mask == 0) | (mask == 255)).all())


def _read(paths: list[Path], image: _Image, whole: bool) -> NDArray[Any]:
    """One image's mask, from a page of a `whole` one, or from a file or a page for each object."""
    counts, contents = [contents_of(path).pages for path in paths], contents_of(image.file)
    if contents.pages > 1 and set(counts) != {image.total}:
        raise InputError(
            f"{paths[0]} has {counted(counts[0], 'page')}, but {image.file.name} is read as "
            f"{counted(image.total, 'image')}; a mask needs one page for each"
        )

    def masks() -> Iterator[NDArray[Any]]:
        for path in paths:
            for page in read_pages(path) if image.total == 1 else [read_page(path, image.number)]:
                mask = _upright(_numbers(page, path), path, image, contents.stacks[0].orientation)
                yield _fitted(mask.max() * (mask == 0) if is_inverted(mask) else mask, image.shape, path, image.name)

    if (whole or len(paths) == 1) and counts[0] == image.total:
        return next(masks())
    return from_planes(np.stack([mask > 0 for mask in masks()])[None], 0)[0]


def _upright(mask: NDArray[Any], path: Path, image: _Image, orientation: int) -> NDArray[Any]:
    """A mask may have been drawn on the image's stored pixels. Only its size can tell."""
    if orientation == 1 or contents_of(path).stacks[0].orientation != 1:
        return mask
    if swaps_axes(orientation) and image.shape != image.shape[::-1]:
        return upright(mask, orientation) if mask.shape == image.shape[::-1] else mask
    if mask.shape == image.shape and (mask != upright(mask, orientation)).any():
        raise unknown_orientation(path, image.name, orientation)
    return mask


def _numbers(page: Page, path: Path) -> NDArray[Any]:
    """The number in each pixel of a picture of palette indices, greys or colours."""
    values = page.values
    # A palette's numbers are the labels, unless an optimiser has put the background anywhere but first.
    if page.indices is not None and (
        page.inverted or not values[page.indices == 0].any() or _commonest_at_edge(page.indices) in (0, 255)
    ):
        return page.indices
    if (values == values[..., :1]).all() and page.alpha is None and values.dtype != np.uint8:
        return values[..., 0]
    if path.suffix.lower() in (".jpg", ".jpeg"):  # its noise would be so many objects
        light = values.max(-1)
        if 0 < light.max() < 192 or ((light > 64) & (light < 192)).sum() > (light >= 192).sum():
            raise InputError(f"{path} is a JPEG, which blurs a mask's numbers; save it as a PNG")
        return 255 * (light > 127)
    codes = values.astype(np.int64) @ (256 ** np.arange(values.shape[-1])[::-1])
    if page.alpha is not None and page.alpha.min() < page.alpha.max():
        return (codes + 256) * (page.alpha > page.alpha.max() / 2)  # black is an object too, and none is 255
    if (values == values[..., :1]).all():
        grey = values[..., 0]
        soft = len(np.unique(grey)) > _SHADES_OF_AN_EDGE and (grey == 255).sum() > (grey > 0).sum() / 2
        return 255 * (grey > 127) if soft else grey
    if codes.all():  # with no black, the background is the commonest colour of the border
        codes[codes == _commonest_at_edge(codes)] = 0
    return np.where(codes == _VOC_VOID_COLOUR, VOID, (codes + 2**16) * (codes > 0))  # no colour is a void value


def _commonest_at_edge(mask: NDArray[Any]) -> int:
    values, counts = np.unique(border_of(mask), return_counts=True)
    return int(values[counts.argmax()])


def _fitted(mask: NDArray[Any], shape: tuple[int, int], path: Path, name: str) -> NDArray[Any]:
    """The mask without the void that pads it, which must leave the size of its image."""
    height, width = shape
    inner = mask[:height, :width]
    if inner.shape != shape or (mask[height:] >= 0).any() or (mask[:, width:] >= 0).any():
        raise InputError(f"{path} has a mask of {mask.shape[1]} x {mask.shape[0]}, but {name} is {width} x {height}")
    return inner


def _largest(shapes: Shapes) -> tuple[int, int]:
    heights, widths = zip(*shapes.values(), strict=True)
    return max(heights), max(widths)


def _padded(mask: Labels, shape: tuple[int, int]) -> Labels:
    if mask.shape == shape:
        return mask
    padded = np.full(shape, VOID, np.promote_types(mask.dtype, np.int16))
    padded[: mask.shape[0], : mask.shape[1]] = mask
    return padded
