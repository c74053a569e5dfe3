"""Edit a parsed image: `condition` holds its latents where the guide found them, and `do` overrides some."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from probvc.errors import InputError
from probvc.guides import RICHGuide
from probvc.inference.parsing import likeliest
from probvc.models import RICHModel
from probvc.models.rich import Scene
from probvc.nn.frames import relative
from probvc.nn.templates import COLOR_MEAN, COLOR_SCALE

_UNBOUNDED = 2.0  # a ratio whose box hides nothing


@dataclass(frozen=True)
class Edit:
    """One parsed image, and the interventions made on it so far. Each method returns a new `Edit`.

    Nodes are numbered from 0 as `parse` lists them, and keep their numbers through every edit. `part=None`
    means the whole object.

        Edit.of(model, guide, x[0]).move(0, by=(10, -5)).recolor(1, part=0, color=(1, 0, 0)).image()
    """

    model: RICHModel
    found: dict[str, Tensor]
    cells: list[tuple[int, list[int]]]
    """For each object, its cell and its parts' cells."""
    interventions: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, model: RICHModel, guide: RICHGuide, image: Tensor) -> "Edit":
        """Start from the likeliest parse of one image [3, H, W]."""
        if len(model.levels) != 2:
            raise InputError(
                f"editing needs a tree of objects and parts, but this one has {', '.join(model.config.levels)}"
            )
        found = likeliest(guide, image[None])
        objects = found["object_pres"][0, :, 0].nonzero()[:, 0].tolist()
        return cls(model, found, [(cell, found["part_pres"][0, cell].nonzero()[:, 0].tolist()) for cell in objects])

    @torch.no_grad()
    def scene(self) -> Scene:
        scene: Scene = poutine.do(poutine.condition(self.model, self.found), self.interventions)(batch_size=1)
        return scene

    def image(self) -> Tensor:
        """The edited image [3, H, W]."""
        return self.scene().image[0]

    def delete(self, object: int, part: int | None = None) -> "Edit":
        return self._set(f"{_level(part)}_pres", self._at(object, part), 0.0)

    def recolor(self, object: int, part: int | None = None, *, color: Sequence[float]) -> "Edit":
        """Paint a part, or every part of an object, in `color`: red, green and blue, each from 0 to 1."""
        if len(color) != 3 or not all(0 <= channel <= 1 for channel in color):
            raise InputError(f"a colour is three numbers from 0 to 1, not {tuple(color)}")
        z_color = (self.found["part_what"].new_tensor(color) - COLOR_MEAN) / COLOR_SCALE
        return self._set("part_what", (*self._at(object, part), slice(3)), z_color)

    def move(self, object: int, part: int | None = None, *, by: Sequence[float]) -> "Edit":
        """Shift a node right and down by `by`, in the model's pixels."""
        at, nodes, level = self._at(object, part), self.scene().nodes, _level(part)
        frames = nodes[level].frame.clone()
        frames[(*at, slice(2))] += frames.new_tensor(by) * 2 / self.model.config.image_size
        if part is not None:
            frames = relative(nodes["object"].frame, frames)
        siblings = frames[0, :, 0] if part is None else frames[at[:2]]
        cells = self.model.levels[0 if part is None else 1].cells

        # The node may now be out of its cell's reach, so the siblings share out the cells again.
        present = nodes[level].pres[0, :, 0] if part is None else nodes[level].pres[at[:2]]
        order = cells.assign(siblings[None, :, :2], present[None])[0]
        moved = siblings[order].view(*cells.centres.shape[:-1], 4)
        pose, _ = cells.unconstrain(moved)
        missed = (cells.frame(pose) - moved)[..., :2].abs().amax(-1).flatten()
        if not (missed[present[order] > 0] < 0.01).all():
            raise InputError(f"that move takes the {level} beyond the reach of every free cell")
        edit = self._reorder(None if part is None else object, order.tolist())
        if part is None:
            return edit._set("object_pose", (0, ..., slice(2)), pose[..., :2])
        return edit._set("part_pose", (*at[:2], ..., slice(2)), pose[..., :2])._set("object_ratio", at[:2], _UNBOUNDED)

    def transplant(
        self, object: int, part: int | None = None, *, donor: "Edit", donor_object: int, donor_part: int | None = None
    ) -> "Edit":
        """Give a node the appearance, scale and subtree of a node of `donor`. It keeps its place and its angle."""
        if (part is None) != (donor_part is None):
            raise InputError("a transplant is from an object to an object, or from a part to a part")
        at, source, level = self._at(object, part), donor._at(donor_object, donor_part), _level(part)
        edit = self._set(f"{level}_pose", (*at, 2), donor._value(f"{level}_pose")[(*source, 2)])
        subtree = ("object_what", "object_ratio", "part_pres", "part_pose") if part is None else ()
        for site in (*subtree, "part_addr", "part_what"):
            edit = edit._set(site, at, donor._value(site)[source])
        if part is not None:
            return edit._set("object_ratio", at[:2], _UNBOUNDED)
        cells = list(self.cells)
        cells[object] = (cells[object][0], donor.cells[donor_object][1])
        return replace(edit, cells=cells)

    def _at(self, object: int, part: int | None) -> tuple[int, int, int | slice]:
        """A node's index in its plates."""
        if not 0 <= object < len(self.cells):
            raise InputError(f"there is no object {object}: the parse has {len(self.cells)}, numbered from 0")
        cell, slots = self.cells[object]
        if part is not None and not 0 <= part < len(slots):
            raise InputError(f"there is no part {part}: object {object} has {len(slots)}, numbered from 0")
        return 0, cell, slice(None) if part is None else slots[part]

    def _value(self, site: str) -> Tensor:
        return self.interventions.get(site, self.found[site])

    def _set(self, site: str, index: tuple[Any, ...], value: Tensor | float) -> "Edit":
        values = self._value(site).clone()
        values[index] = value
        return replace(self, interventions={**self.interventions, site: values})

    def _reorder(self, parent: int | None, order: list[int]) -> "Edit":
        """Put the objects, or the parts of object `parent`, into other cells: cell i takes the node in `order[i]`."""
        edit, cells = self, list(self.cells)
        at: tuple[int, ...]
        prefixes: tuple[str, ...]
        if parent is None:
            at, prefixes = (0,), ("object_", "part_")
            cells = [(order.index(cell), slots) for cell, slots in cells]
        else:
            cell, slots = cells[parent]
            at, prefixes = (0, cell), ("part_",)
            cells[parent] = (cell, [order.index(slot) for slot in slots])
        for site in self.found:
            if site.startswith(prefixes):
                edit = edit._set(site, at, self._value(site)[at][order])
        return replace(edit, cells=cells)


def _level(part: int | None) -> str:
    return "object" if part is None else "part"
