"""Outlines that are not one object: a region that was drawn around the objects, or many objects in one shape."""

from collections.abc import Sequence

import numpy as np
from pycocotools import mask as rle

from probvc.data.labels.annotations import geometry
from probvc.data.labels.annotations.geometry import Object, Shape
from probvc.data.labels.annotations.index import ImageIndex
from probvc.data.labels.masks import are_classes, regions_of
from probvc.data.notes import counted
from probvc.data.source import Objects

_LARGER = 4  # a region's box has at least so many times the area of what it encloses
_FAR_LARGER = 25  # than the usual detection: it is a region even if nothing was detected in it
_ENCLOSED = 3  # a cell may enclose its nucleus, or overlap a neighbour


def tidy_outlines(index: ImageIndex) -> None:
    """Readers mark objects with a `role` (`detection`, `outline` or `region`) and `pieces`, which this uses up."""
    count = 0
    for name, objects in index.objects.items():
        shape = index.shape(name)
        if are_classes([each.get("pieces", 1) for each in objects]):
            objects = [piece for each in objects for piece in _pieces(each, shape)]
        is_region = _which_are_regions(objects, shape)
        regions = [each for each, region in zip(objects, is_region, strict=True) if region]
        objects = [each for each, region in zip(objects, is_region, strict=True) if not region]
        objects += _outside(regions, shape) if regions else []
        index.objects[name] = [{key: each[key] for key in each if key not in ("role", "pieces")} for each in objects]
        count += len(regions)
    if count:
        index.warn(f"it has {counted(count, 'region')} around other objects; what lies outside them is not scored")


def _pieces(item: Object, shape: Shape) -> Objects:
    """A selection that was made from a mask, or a brush that was used on every cell, is one shape of many objects."""
    from scipy.ndimage import find_objects

    if item.get("pieces", 1) < 2:
        return [item]
    patch, left, top = geometry.patch_of(item["mask"])
    numbered = regions_of(patch)
    return [
        item
        | geometry.from_patch(numbered[box] == at, left + box[1].start, top + box[0].start, shape, item["kind"])
        | {"crowd": item["crowd"]}
        for at, box in enumerate(find_objects(numbered), start=1)
    ]


def _which_are_regions(objects: Objects, shape: Shape) -> list[bool]:
    from scipy.spatial import KDTree

    outlines = [at for at, each in enumerate(objects) if each.get("role") == "outline" and "box" in each]
    found = [each.get("role") == "region" and "box" in each for each in objects]
    if not outlines:
        return found
    centres = np.array([(each["x"], each["y"]) for each in objects])
    sizes = np.array([each.get("box", [0] * 4)[2:] for each in objects], float)
    areas, detected = sizes.prod(1), np.array([each.get("role") == "detection" for each in objects])
    usual = np.median(areas[detected]) if detected.any() else 0
    near = KDTree(centres).query_ball_point(centres[outlines], sizes[outlines].max(1) / 2, p=np.inf)
    for at, others in zip(outlines, near, strict=True):
        if objects[at]["crowd"]:
            continue
        inside = [other for other in others if _LARGER * areas[other] < areas[at]]
        if len(inside) >= _ENCLOSED or detected[inside].any():
            columns, rows = centres[inside].clip(0, np.subtract(shape[::-1], 1)).astype(int).T
            inside = np.compress(rle.decode(geometry.mask_of(objects[at], shape))[rows, columns], inside).tolist()
        found[at] = len(inside) >= _ENCLOSED or detected[inside].any() or 0 < _FAR_LARGER * usual < areas[at]
    return found


def _outside(regions: Sequence[Object], shape: Shape) -> Objects:
    """Crowds that cover all else: the strips around the regions' box, and a mask of what is left in that box."""
    height, width = shape
    patch, left, top = geometry.patch_of(rle.merge([geometry.mask_of(each, shape) for each in regions]))
    right, bottom = left + patch.shape[1], top + patch.shape[0]
    strips = (0, 0, width, top), (0, bottom, width, height), (0, top, left, bottom), (right, top, width, bottom)
    boxes = [geometry.from_corners(x0, y0, x1, y1, "", True) for x0, y0, x1, y1 in strips if x0 < x1 and y0 < y1]
    crowds = [each | {"mask": geometry.mask_of(each, shape)} for each in boxes]
    if not patch.all():
        rest = geometry.from_patch(patch == 0, left, top, shape) | {"crowd": True}
        del rest["box"]  # it would cover the regions too
        crowds.append(rest)
    return crowds
