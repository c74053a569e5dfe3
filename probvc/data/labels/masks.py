"""Masks in any form, as one number for each pixel: 0 for the background, 1, 2, ... for objects, and -1 for void."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data.formats.containers import Stored
from probvc.errors import InputError

VOID = -1
_VOID_VALUES = (255, 65535)
_FEW_IDS = 64
_REGIONS_OF_A_CLASS = 2.5  # an object is seldom cut into so many pieces
_SPECK = 0.1  # of the largest region with its number
_SAMPLED = 20

Labels = NDArray[np.integer[Any]]


class Numbering:
    """How to number the objects of masks that hold these `values` between them."""

    def __init__(self, values: Iterable[NDArray[Any]]) -> None:
        sets = [_distinct(each) for each in values]
        seen = np.unique(np.concatenate(sets))
        if not np.isfinite(seen).all() or (seen != seen.astype(np.int64)).any():
            raise ValueError("a mask that numbers its objects must hold whole numbers")
        ids = seen[seen > 0].astype(np.int64)
        # 255 is an object in a black and white mask, among evenly spread greys, and after 254 others.
        self._void = None
        beside_others = any((each > 0).sum() > 1 and each[-1] == ids[-1] for each in sets)
        if beside_others and ids[-1] in _VOID_VALUES and ids[-2] < min(max(_FEW_IDS, 2 * len(ids)), ids[-1] - 1):
            self._void, ids = ids[-1], ids[:-1]
        self.has_void = self._void is not None or seen[0] < 0
        self.binary = (len(ids) == 1 or ids.tolist() == [1, 255]) and not self.has_void
        self._renumber = len(ids) > 0 and ids[-1] > 255
        self.dtype = np.dtype(np.int32 if len(ids) >= 2**15 else np.int16 if self.has_void or self._renumber else "u1")

    def __call__(self, mask: NDArray[Any]) -> Labels:
        """Small numbers stay as they are. Large ones become 1, 2, ... in their order."""
        labels = mask.astype(np.int64).clip(min=VOID)
        labels[labels == self._void] = VOID
        if self._renumber:
            labels[labels > 0] = np.unique(labels[labels > 0], return_inverse=True)[1] + 1
        return labels.astype(self.dtype)


def read_masks(arrays: Sequence[Stored], height: int, width: int) -> Iterator[Labels]:
    """Blocks of [images, height, width], from arrays of numbered masks or of a plane for each entity."""

    def blocks() -> Iterator[NDArray[Any]]:
        return (block for stored in arrays for block in stored.blocks())

    label, shape = arrays[0].label, arrays[0].shape[1:]
    for stored in arrays:
        stored.refuse_pickles()
        if stored.dtype.kind not in "buif":
            raise InputError(f"{stored.label} must hold numbers, not {stored.dtype}")
    try:
        if _lengths(shape) == _lengths((height, width)):
            number = Numbering(blocks())
            for block in blocks():
                yield np.stack([number(mask) for mask in block]).reshape(len(block), height, width)
            return
        # Objects Room is known by its planes: the first four are the sky, the floor and two halves of the wall.
        backgrounds = 4 if shape in ((7, 64, 64, 1), (10, 64, 64, 1), (7, 1, 64, 64), (10, 1, 64, 64)) else 1
        merge = None
        for block in blocks():
            planes = as_planes(block, height, width)
            merge = merge or _merger(planes, backgrounds)
            yield merge(planes)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"cannot use {label}: {error}") from error


def as_planes(masks: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """[images, entities, height, width], whether the entities come before or after the pixels."""
    axes, pixels = _lengths(masks.shape[1:]), _lengths((height, width))
    if axes[1:] == pixels:
        return masks.reshape(len(masks), -1, height, width)
    if axes[:-1] == pixels:
        return np.moveaxis(masks.reshape(len(masks), height, width, -1), -1, 1)
    raise ValueError(f"masks of shape {masks.shape[1:]} do not fit images of {height} x {width}")


def from_planes(planes: NDArray[Any], backgrounds: int) -> Labels:
    """Number planes [images, entities, height, width] whose first few are `backgrounds`. A later one lies on top."""
    count = planes.shape[1]
    labels = (count - backgrounds - planes[:, ::-1].argmax(1)).clip(min=0) * _covered(planes)
    return labels.astype(np.uint8 if count <= 255 else np.int32)


def regions_of(mask: NDArray[Any]) -> Labels:
    """Number the connected regions of all that is not 0."""
    from scipy.ndimage import label

    return label(mask, np.ones((3, 3)))[0]


def marks_classes(masks: Iterable[Labels]) -> bool:
    """Whether each number covers so many separate regions that it must be a class, not an object."""
    from scipy.ndimage import find_objects

    pieces = []
    for mask in islice(masks, _SAMPLED):
        for number, box in enumerate(find_objects(mask.clip(min=0)), start=1):
            if box:
                pieces.append(count_pieces(mask[box] == number))
    return are_classes(pieces)


def count_pieces(mask: NDArray[Any]) -> int:
    """The number of connected regions, without specks."""
    areas = np.bincount(regions_of(mask).ravel())[1:] if mask.size else np.zeros(0)
    return int((areas >= _SPECK * areas.max(initial=0)).sum())


def are_classes(pieces: Sequence[int]) -> bool:
    """Whether things that lie in so many pieces each must be classes, not objects."""
    return sum(pieces) > _REGIONS_OF_A_CLASS * len(pieces)


def objects_of_classes(mask: Labels) -> Labels:
    """Give each connected region of each class a number of its own."""
    objects = mask.clip(max=0).astype(np.int32)
    for each in np.unique(mask[mask > 0]):
        regions = regions_of(mask == each)
        objects = np.where(regions > 0, regions + max(0, objects.max()), objects)
    return objects


def is_inverted(mask: NDArray[Any]) -> bool:
    """Whether a mask of two values has its objects at 0: the other value fills the border, or is full of holes."""
    lit = mask > 0
    share = border_of(lit).mean()
    if share <= 0.5 or min(mask.shape) < 3 or mask.min() < 0 or (mask[lit] != mask.max()).any():
        return False
    dark = regions_of(~lit)
    holes = dark.max() - len(set(border_of(dark).tolist()) - {0})
    return bool(share == 1 or holes > regions_of(lit).max())


def border_of(mask: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([*mask[[0, -1]], *mask.T[[0, -1]]])


def _merger(sample: NDArray[Any], backgrounds: int) -> Callable[[NDArray[Any]], Labels]:
    """Planes that leave pixels uncovered have none for the background. Otherwise it is the first, or the last."""
    if _covered(sample).mean() < 0.99:
        return lambda planes: from_planes(planes, 0)
    edges = np.concatenate([sample[..., [0, -1], :], sample[..., [0, -1]].swapaxes(-1, -2)], -1)
    if backgrounds == 1 and (edges.argmax(1) == sample.shape[1] - 1).mean() > 0.75:
        return lambda planes: from_planes(np.roll(planes, 1, 1), 1)
    return lambda planes: from_planes(planes, backgrounds)


def _covered(planes: NDArray[Any]) -> NDArray[np.bool_]:
    return planes.sum(1) >= 0.5 if planes.dtype.kind == "f" else planes.max(1) > 0


def _lengths(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Masks are mostly runs, so only the first of each is sorted."""
    flat = values.ravel()
    return np.unique(np.concatenate([flat[:1], flat[1:][flat[1:] != flat[:-1]]]))
