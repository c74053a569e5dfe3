"""Which of a file's pages make one image: the chosen channel, at one time point, with its z-stack projected."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probvc.config.base import Projection
from probvc.data.formats.page import Page
from probvc.data.formats.text import plain
from probvc.errors import InputError

COLOURS = "red", "green", "blue"
UNNAMED = "Q"
"""The letter of an axis of which the file does not say what it is."""


class Stack(NamedTuple):
    """Pages of a file that belong together, and what the file says of them."""

    pages: list[Any]
    """Their numbers, in nested lists with a level for each axis. A page that lies in another file has ~number."""
    axes: str
    """A letter for each axis: C for channels, Z for slices, `UNNAMED`, or another for time points and positions."""
    channels: list[str]
    """The names along C, if it has any."""
    in_colour: bool = False
    """Whether each page has red, green and blue."""
    orientation: int = 1
    pixel_size: tuple[float, float] | None = None
    unit: str = ""


class Field(NamedTuple):
    """One image of a stack."""

    pages: list[int]
    """One page, or the slices to project."""
    colour: int | None
    """Which of a page's colours is wanted; None for all."""
    frame: int
    z: int | None
    stack: Stack
    time: int | None
    """`frame`, but counted within its own stack; None if that has only one."""
    channel_pages: list[list[int]]
    """What `pages` would be for each of the stack's channels."""


def fields_of(stacks: Iterable[Stack], channel: str | None, z: Projection | None, file: object) -> Iterator[Field]:
    """A file's images. Where it has channels or slices and none is chosen, `InputError` asks for the choice."""
    frame = 0
    for stack in stacks:
        pages, axes = np.array(stack.pages), _named_axes(stack, channel, z)
        chosen, colour = 0, None
        if "C" in axes:
            chosen = _choose(stack.channels or [""] * pages.shape[axes.index("C")], channel, file)
        elif channel is not None and stack.in_colour:
            colour = _choose(list(COLOURS), channel, file)
        elif channel is not None and (stack.channels or channel.isdecimal()):
            _choose(stack.channels or [""], channel, file)  # its only channel may be another than the wanted one
        pages = _by_frame_channel_and_slice(pages, axes)
        if (slices := pages.shape[2]) > 1 and z is None:
            raise InputError(
                f"{file} is a z-stack of {slices} slices; project them with --z max or --z mean, "
                "or take each slice as an image with --z each"
            )
        for place, planes in enumerate(pages):
            time = place if len(pages) > 1 else None
            images = np.split(planes, slices, 1) if z == "each" else [planes]
            for depth, image in enumerate(images):
                if image[chosen, 0] >= 0:  # of a set of several files, each lists the images that begin in it
                    numbers = np.where(image >= 0, image, ~image).tolist()
                    own_slice = depth if len(images) > 1 else None
                    yield Field(numbers[chosen], colour, frame, own_slice, stack, time, numbers)
            frame += int(planes[chosen, 0] >= 0)


def _by_frame_channel_and_slice(pages: NDArray[Any], axes: str) -> NDArray[Any]:
    """[frames, channels, slices], where the frames run through all of the other axes."""
    for missing in sorted({"C", "Z"} - set(axes)):
        pages, axes = pages[..., None], axes + missing
    pages = np.moveaxis(pages, (axes.index("C"), axes.index("Z")), (-2, -1))
    return pages.reshape(-1, *pages.shape[-2:])


def channel_names(stack: Stack, count: int) -> list[str]:
    """A distinct name for each of `count` channels: the file's own, or else its number from 1."""
    names = [name.strip() for name in stack.channels] if len(stack.channels) == count else [""] * count
    return [
        name if name and names.count(name) == 1 else f"{name}_{number}".lstrip("_")
        for number, name in enumerate(names, 1)
    ]


def compose(pages: Iterable[Page], colour: int | None, z: Projection | None) -> Page:
    """The image that a field's pages make."""
    rest = iter(pages)
    page = next(rest)
    total, count = page.stored, 1
    for other in rest:
        if other.stored.shape != total.shape:
            raise ValueError("its slices differ in size")
        total = np.maximum(total, other.stored) if z == "max" else np.add(total, other.stored, dtype=np.float64)
        count += 1
    if count > 1 and z == "mean":
        total = (total / count).round().astype(np.uint8) if page.stored.dtype == np.uint8 else total / count
    if colour is not None and total.shape[-1] == 3:
        total = total[..., colour, None]
    return page._replace(indices=total[..., 0]) if page.inverted else page._replace(values=total)


def _named_axes(stack: Stack, channel: str | None, z: Projection | None) -> str:
    """The stack's axes, with unnamed ones taken for what the user has asked to choose among."""
    axes = stack.axes
    if channel is not None and "C" not in axes and not stack.in_colour:
        axes = axes[::-1].replace(UNNAMED, "C", 1)[::-1]
    return axes[::-1].replace(UNNAMED, "Z", 1)[::-1] if z in ("max", "mean") and "Z" not in axes else axes


def _choose(names: list[str], channel: str | None, file: object) -> int:
    """The index of a channel that is given by its name, or by its number from 1."""
    named = [index for index, name in enumerate(names) if channel is not None and plain(name) == plain(channel)]
    if len(named) == 1:
        return named[0]
    if channel is not None and channel.isdecimal() and 1 <= int(channel) <= len(names):
        return int(channel) - 1
    listed = ", ".join(f"{number} {name}".strip() for number, name in enumerate(names, 1))
    if channel is None:
        raise InputError(f"{file} has {len(names)} channels ({listed}); choose one with --channel NAME_OR_NUMBER")
    raise InputError(
        f"{file} has {'several channels' if named else 'no channel'} {channel!r}; --channel takes {listed}"
    )
