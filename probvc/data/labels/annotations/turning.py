"""Labels of images that EXIF turns: find whether they were drawn before or after the turn, and bring them upright."""

import math

from probvc.data.formats.page import upright
from probvc.data.labels.annotations.geometry import Object, Shape, from_corners, from_patch, lies_in, patch_of
from probvc.data.labels.annotations.index import ImageIndex
from probvc.data.labels.orientation import swaps_axes, unknown_orientation, upright_point
from probvc.data.notes import counted


def turn_upright(index: ImageIndex, in_pixels: bool) -> None:
    """Turn the index's objects. Unless they are `in_pixels`, they were scaled to the image and show nothing."""
    turned = [name for name in index.objects if index.origin(name).orientation != 1]
    shown = {name: _on_stored_pixels(index, name) if in_pixels else None for name in turned}
    # One tool wrote them all, so the images that show its habit answer for the rest, if they agree.
    answers = set(shown.values()) - {None} or ({False} if index.upright else set())
    habit = answers.pop() if len(answers) == 1 else None
    count = 0
    for name in (name for name in turned if index.objects[name]):
        stored = habit if shown[name] is None else shown[name]
        if stored is None:
            raise unknown_orientation(index.place, name, index.origin(name).orientation)
        orientation = index.origin(name).orientation if stored else 1
        index.objects[name] = [_upright(each, orientation, index.shape(name)) for each in index.objects[name]]
        count += stored
    if count:
        index.notes.append(f"it was drawn before the EXIF rotation of {counted(count, 'image')}, and is rotated too")


def _on_stored_pixels(index: ImageIndex, name: str) -> bool | None:
    """By the size that the labels claim, or by the positions that lie outside. None if neither tells."""
    shape = index.shape(name)
    if name in index.on_stored_pixels:
        return True
    if not swaps_axes(index.origin(name).orientation) or shape[0] == shape[1]:
        return None
    if name in index.sizes:
        return index.sizes[name] != shape
    after, before = (sum(lies_in(each, frame) for each in index.objects[name]) for frame in (shape, shape[::-1]))
    return None if after == before else before > after


def _upright(item: Object, orientation: int, shape: Shape) -> Object:
    def corners(x: float, y: float, width: float, height: float) -> list[float]:
        return [*upright_point(x, y, orientation, shape), *upright_point(x + width, y + height, orientation, shape)]

    x, y = upright_point(item["x"], item["y"], orientation, shape)
    turned = item | {"x": x, "y": y}
    if "box" in item:
        x0, y0, x1, y1 = corners(*item["box"])
        turned["box"] = from_corners(x0, y0, x1, y1)["box"]
    if "mask" in item and (orientation != 1 or tuple(item["mask"]["size"]) != shape):
        patch, left, top = patch_of(item["mask"])
        x0, y0, x1, y1 = map(math.floor, corners(left, top, patch.shape[1], patch.shape[0]))
        turned["mask"] = from_patch(upright(patch, orientation), min(x0, x1), min(y0, y1), shape)["mask"]
    return turned
