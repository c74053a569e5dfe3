"""EXIF orientation. probvc turns every image upright, but some labelling tools show the pixels as they are stored."""

from collections.abc import Sequence

from probvc.errors import InputError

_TURNS = {3: "rotated by 180°", 6: "rotated by 90°", 8: "rotated by 270°"}


def swaps_axes(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)


def upright_point(x: float, y: float, orientation: int, shape: tuple[int, int]) -> tuple[float, float]:
    """Where a point on the stored pixels lies in the upright image, whose (height, width) is `shape`."""
    flip_x, flip_y = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
    x, y = (y, x) if swaps_axes(orientation) else (x, y)
    return shape[1] - x if flip_x else x, shape[0] - y if flip_y else y


def other_size(labels: object, claimed: Sequence[float], image: str, shape: tuple[int, int]) -> InputError:
    """`claimed` and `shape` are heights and widths."""
    message = f"{labels} is for an image of {claimed[1]:g} x {claimed[0]:g}, but {image} is {shape[1]} x {shape[0]}"
    if tuple(claimed) == shape[::-1]:
        message += "; one of the two has been rotated, perhaps by an EXIF orientation"
    return InputError(message)


def unknown_orientation(labels: object, image: str, orientation: int) -> InputError:
    return InputError(
        f"{image} is shown {_TURNS.get(orientation, 'mirrored')} (EXIF orientation {orientation}), and nothing in "
        f"{labels} says whether it was labelled before or after that. If the labelling tool showed the images upright, "
        "save copies that are (mogrify -auto-orient); if not, remove the tag (exiftool -Orientation=)"
    )
