"""Edit a parsed image: `condition` holds its latents where the guide found them, and `do` overrides some."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from probvc.errors import InputError, described, finite_numbers, need, whole_number
from probvc.guides.rich import TreeGuide
from probvc.inference.arguments import pair_or_run
from probvc.inference.latents import latents, trace_likeliest
from probvc.inference.rich.parsing import outlines_of, quickly
from probvc.inference.rich.tiled.assembly import assembled
from probvc.models.images import Images, as_images
from probvc.models.rich import Level, RICHModel, Scene
from probvc.nn.rich.contrast import to_contrast
from probvc.nn.rich.frames import relative
from probvc.nn.rich.nodes import alive
from probvc.nn.rich.templates import COLOR_MEAN, COLOR_SCALE
from probvc.nn.rich.tiles import STRIDE, Shape, Tiles

_UNBOUNDED = 2.0  # a ratio whose box hides nothing

Item = TypeVar("Item")
Address = tuple[int, ...]
"""A node's index in its plates: the image, then its ancestors' cells and its own."""


@dataclass(frozen=True)
class Edit:
    """One parsed image, and the interventions made on it so far. Each method returns a new `Edit`.

    Nodes are numbered from 0 as `parse` lists them, and keep their numbers through every edit. `part=None`
    means the whole object. In a tree of parts alone, each part is also an object.

    Example:
        >>> import probvc
        >>> run, x = probvc.load("rich-shapes2d"), probvc.data.load("shapes2d", "test").images(range(2))
        >>> Edit.of(run, x[0]).recolor(0, color=(1, 0, 0)).move(0, by=(2, -1)).image().shape
        torch.Size([3, 128, 128])
    """

    model: RICHModel
    found: dict[str, Tensor]
    cells: list[tuple[int, list[int]]]
    """For each object, its cell, counted through all groups, and its parts' cells."""
    interventions: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    @pair_or_run
    def of(model: RICHModel, guide: TreeGuide, image: Images) -> "Edit":
        """Start from the likeliest parse of one image.

        Args:
            model: A RICH model.
            guide: A RICH guide, or the result of `refine`.
            image: [3, H, W] in [0, 1].

        Returns:
            An edit that has changed nothing yet.
        """
        need(guide, TreeGuide, "editing needs the guide of a RICH run")
        need(model, RICHModel, "editing needs the model itself, with no handler around it")
        if getattr(image, "ndim", None) != 3:
            given = list(image.shape) if hasattr(image, "ndim") else described(image)
            raise InputError(f"Edit.of takes one image [3, height, width], not {given}")
        with quickly(guide):
            found = latents(trace := trace_likeliest(guide, x := as_images(image[None], guide)))
        present = alive(found[f"{level.name}_pres"] for level in model.levels[:-1] or model.levels)[-1].flatten()
        objects, parts = present.nonzero()[:, 0].tolist(), found["part_pres"].reshape(len(present), -1)
        cells = [(cell, parts[cell].nonzero()[:, 0].tolist()) for cell in objects]
        if not model.config.tiled:
            return Edit(model, found, cells)
        if len(model.levels) > 1:
            cells = [each for each in cells if each[1] or model.config.things != "parts"]  # as `parse` lists them
            return NestedEdit(model, found, cells, shape=(image.shape[1], image.shape[2]))
        families = assembled(outlines_of(guide, trace, x).records(x)[0], model.config, guide.siblings)[1]
        return TiledEdit(model, found, cells, shape=(image.shape[1], image.shape[2]), families=families)

    @torch.no_grad()
    def scene(self) -> Scene:
        edited = poutine.do(poutine.condition(self.model, self.found), self.interventions)
        return edited(batch_size=1, shape=getattr(self, "shape", None))  # a `TiledEdit` has one

    def image(self) -> Tensor:
        """The edited image [3, H, W]."""
        return self.scene().image[0]

    def delete(self, object: int, part: int | None = None) -> "Edit":
        """Remove a node, with all that is below it.

        Args:
            object: Its number in the parse.
            part: The number of one of its parts; None for the whole object.
        """
        at = self._at(object, part)
        return self._set(f"{self._level(at).name}_pres", at, 0.0)

    def recolor(self, object: int, part: int | None = None, *, color: Sequence[float]) -> "Edit":
        """Paint a part, or every part of an object.

        Args:
            object: Its number in the parse.
            part: The number of one of its parts; None for the whole object.
            color: Red, green and blue, each from 0 to 1.
        """
        color = finite_numbers(color, 3, "a colour is three numbers from 0 to 1")
        if not all(0 <= channel <= 1 for channel in color):
            raise InputError(f"a colour is three numbers from 0 to 1, not {tuple(color)}")
        at = self._at(object, part)
        z_color = self._z_color(at, self.found["part_what"].new_tensor(color))
        return self._set("part_what", (*at, ..., slice(3)), z_color)

    def move(self, object: int, part: int | None = None, *, by: Sequence[float]) -> "Edit":
        """Shift a node, into another cell if need be.

        Args:
            object: Its number in the parse.
            part: The number of one of its parts; None for the whole object.
            by: How far right and down, in the pixels of the image that `of` was given.
        """
        at, nodes = self._at(object, part), self.scene().nodes
        parent, level, cells = at[:-1], self._level(at).name, self._level(at).fixed_cells
        frames = nodes[level].frame.clone()
        frames[at][..., :2] += frames.new_tensor(_shift(by)) * 2 / self.model.config.image_size
        if len(parent) > 1:
            frames = relative(nodes[self._level(parent).name].frame, frames)

        # The node may now be out of its cell's reach, so the siblings share out the cells again.
        siblings, present = frames[parent].reshape(-1, 4), nodes[level].pres[parent].flatten()
        order = cells.assign(siblings[None, :, :2], present[None])[0]
        moved = siblings[order].view(*cells.centres.shape[:-1], 4)
        pose, _ = cells.unconstrain(moved)
        missed = (cells.frame(pose) - moved)[..., :2].abs().amax(-1).flatten()
        if not (missed[present[order] > 0] < 0.01).all():
            raise InputError(f"that move takes the {level} beyond the reach of every free cell")
        edit = self._reorder(parent, order.tolist())
        return edit._set(f"{level}_pose", (*parent, ..., slice(2)), pose[..., :2])._unbound(parent)

    def transplant(
        self, object: int, part: int | None = None, *, donor: "Edit", donor_object: int, donor_part: int | None = None
    ) -> "Edit":
        """Give a node the appearance, scale and subtree of a node of `donor`. It keeps its place and its angle.

        Args:
            object: Its number in the parse.
            part: The number of one of its parts; None for the whole object.
            donor: The parse of another image.
            donor_object: The object to take from it.
            donor_part: With `part`, the part to take from that object.
        """
        need(donor, Edit, "the donor must be an Edit, as Edit.of makes")
        if donor.model is not self.model:
            raise InputError("the donor must be parsed by the same run")
        at, source = self._at(object, part), donor._at(donor_object, donor_part)
        if (level := self._level(at).name) != donor._level(source).name:
            raise InputError("a transplant is from an object to an object, or from a part to a part")
        edit = self._set(f"{level}_pose", (*at, ..., 2), donor._value(f"{level}_pose")[source][..., 2])
        subtree = ("object_addr", "object_what", "object_ratio", "part_pres", "part_pose") if level == "object" else ()
        for site in self.found.keys() & {*subtree, "part_addr", "part_what"}:
            edit = edit._set(site, at, donor._value(site)[source])
        cells = list(self.cells)
        if level == "object":
            cells[object] = (cells[object][0], donor.cells[donor_object][1])
        return replace(edit._unbound(at[:-1]), cells=cells)

    def _at(self, object: int, part: int | None) -> Address:
        cell, slots = _numbered(self.cells, object, "object", "the parse")
        slot = None if part is None else _numbered(slots, part, "part", f"object {object}")
        at = (0, *map(int, np.unravel_index(cell, self._object_plates())))
        return at if slot is None or len(self.model.levels) == 1 else (*at, slot)

    def _z_color(self, at: Address, color: Tensor) -> Tensor:
        return (color - COLOR_MEAN) / COLOR_SCALE

    def _object_plates(self) -> list[int]:
        return [len(level.cells) for level in self.model.levels[:-1] or self.model.levels]

    def _level(self, at: Address) -> Level:
        return self.model.levels[len(at) - 2]

    def _unbound(self, at: Address) -> "Edit":
        """Widen the boxes of a node and its ancestors, so that they cut nothing off a changed child."""
        if len(at) == 1 or self.model.config.tiled:
            return self
        return self._set(f"{self._level(at).name}_ratio", at, _UNBOUNDED)._unbound(at[:-1])

    def _value(self, site: str) -> Tensor:
        return self.interventions.get(site, self.found[site])

    def _set(self, site: str, index: tuple[Any, ...], value: Tensor | float) -> "Edit":
        values = self._value(site).clone()
        values[index] = value
        return replace(self, interventions={**self.interventions, site: values})

    def _reorder(self, parent: Address, order: list[int]) -> "Edit":
        """Put the children of `parent` into other cells: cell i takes the node in `order[i]`."""
        edit, cells = self, list(self.cells)
        for number, (cell, slots) in enumerate(self.cells):
            if (at := Edit._at(self, number, None)) == parent:
                cells[number] = cell, [order.index(slot) for slot in slots]
            elif at[:-1] == parent:
                cells[number] = cell - at[-1] + order.index(at[-1]), slots
        subtree = tuple(f"{level.name}_" for level in self.model.levels[len(parent) - 1 :])
        for site in self.found:
            if site.startswith(subtree):
                edit = edit._set(site, parent, self._value(site)[parent][order])
        return replace(edit, cells=cells)


@dataclass(frozen=True)
class TiledEdit(Edit):
    """An `Edit` of an image of any `shape`, in its own pixels. `cells` holds its nodes, which are parts."""

    shape: Shape = (STRIDE, STRIDE)
    families: list[list[int]] = field(default_factory=list)
    """For each object, its parts' places in `cells`."""

    def delete(self, object: int, part: int | None = None) -> Edit:
        return self._for_each(Edit.delete, object, part)

    def recolor(self, object: int, part: int | None = None, *, color: Sequence[float]) -> Edit:
        return self._for_each(partial(Edit.recolor, color=color), object, part)

    def move(self, object: int, part: int | None = None, *, by: Sequence[float]) -> Edit:
        return self._for_each(partial(TiledEdit._move, by=by), object, part)

    def _for_each(self, change: Callable[..., Edit], object: int, part: int | None) -> Edit:
        edit: Edit = self
        for each in range(len(self._family(object))) if part is None else [part]:
            edit = change(edit, object, each)
        return edit

    def _family(self, object: int) -> list[int]:
        return _numbered(self.families, object, "object", "the parse")

    def _at(self, object: int, part: int | None) -> Address:
        family = self._family(object)
        if part is None and len(family) > 1:
            raise InputError(f"object {object} has {len(family)} parts, which are transplanted one at a time; name one")
        return 0, self.cells[_numbered(family, 0 if part is None else part, "part", f"object {object}")][0]

    def _move(self, object: int, part: int | None, by: Sequence[float]) -> Edit:
        (_, cell), tiles = self._at(object, part), self._tiles
        target = self._centre(cell) + self._zoom * self._zoom.new_tensor(_shift(by))
        offsets, taken = tiles.offsets(target), target.new_zeros(len(tiles), dtype=torch.bool)
        taken[[other for other, _ in self.cells if other != cell]] = True
        strain = offsets.abs().amax(1).nan_to_num(torch.inf, torch.inf).masked_fill(taken, torch.inf)
        if strain.min().isinf():
            raise InputError("that move takes the object out of the image, or beyond the reach of every free cell")
        order, nearest = list(range(len(tiles))), int(strain.argmin())
        order[cell], order[nearest] = nearest, cell
        return self._reorder((0,), order)._set(self._top_pose, (0, nearest, ..., slice(2)), offsets[nearest])

    def transplant(
        self, object: int, part: int | None = None, *, donor: Edit, donor_object: int, donor_part: int | None = None
    ) -> Edit:
        edit = super().transplant(object, part, donor=donor, donor_object=donor_object, donor_part=donor_part)
        site = f"{self._level(at := self._at(object, part)).name}_pose"
        return edit._set(site, (*at, ..., 3), donor._value(site)[donor._at(donor_object, donor_part)][..., 3])

    def _z_color(self, at: Address, color: Tensor) -> Tensor:
        """A node's colour is a contrast with the background under it."""
        if self.model.config.figure:
            raise InputError("a run that was trained among clutter knows no true colours, so it cannot paint")
        background = self.scene().background
        assert background is not None
        x, y = (self._centre(at[1]) / self._zoom).tolist()
        behind = background[0, :, min(max(int(y), 0), self.shape[0] - 1), min(max(int(x), 0), self.shape[1] - 1)]
        unit = self.model.backgrounds.unit(self.found["background_contrast"][0, 0])
        return self.model.patches.z_color(to_contrast((color - behind)[:, None, None] / unit).flatten())

    def _object_plates(self) -> list[int]:
        return [len(self._tiles)]

    def _centre(self, cell: int) -> Tensor:
        return self._tiles.frame(self._value(self._top_pose))[0, cell].flatten()[:2]

    @property
    def _top_pose(self) -> str:
        return f"{self.model.levels[0].name}_pose"

    @property
    def _tiles(self) -> Tiles:
        return cast(Tiles, self.model.levels[0].cells_over(self.model.seen_as(self.shape)))

    @property
    def _zoom(self) -> Tensor:
        """The model's pixels for each of the image's, in x and y."""
        like = self.found["part_pose"]
        return like.new_tensor(self._tiles.shape[::-1]) / like.new_tensor(self.shape[::-1])


@dataclass(frozen=True)
class NestedEdit(TiledEdit):
    """A `TiledEdit` of two levels. `cells` holds its objects, whose parts follow them."""

    def delete(self, object: int, part: int | None = None) -> Edit:
        return Edit.delete(self, object, part)

    def recolor(self, object: int, part: int | None = None, *, color: Sequence[float]) -> Edit:
        return Edit.recolor(self, object, part, color=color)

    def move(self, object: int, part: int | None = None, *, by: Sequence[float]) -> Edit:
        if part is None:
            return self._move(object, None, by)
        at = self._at(object, part)
        half = self._tiles.frame(self._value("object_pose"))[0, at[1], 0, 2].exp()
        offset = self._value("part_pose")[at][:2] + self._zoom * half.new_tensor(_shift(by)) / half
        return self._set("part_pose", (*at, slice(2)), offset)

    def _at(self, object: int, part: int | None) -> Address:
        return Edit._at(self, object, part)


def _numbered(items: Sequence[Item], number: int, kind: str, owner: str) -> Item:
    if not 0 <= whole_number(number, kind, least=-math.inf) < len(items):
        raise InputError(f"there is no {kind} {number}: {owner} has {len(items)}, numbered from 0")
    return items[number]


def _shift(by: Sequence[float]) -> list[float]:
    return finite_numbers(by, 2, "a move is two numbers, the pixels to the right and down")
