"""Where the things of a tree among clutter show, with the parts inside them or the objects that they belong to."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probvc.inference.rich.tiled.assembly import labels_per_thing
from probvc.inference.rich.tiled.figure_outlines import FigureOutlines
from probvc.inference.rich.tiled.outlines import Outlines
from probvc.nn.rich.nodes import Nodes


class WithParts(FigureOutlines):
    """A part shows where its outline lies within its own thing."""

    def records(self, x: Tensor) -> list[dict[str, Any]]:
        scenes, inner = super().records(x), self._parts
        things = [each for scene in scenes for each in scene["objects"]]
        for each in things:
            each["parts"] = []
        parts = (each["parts"][0] for scene in inner.records(x) for each in scene["objects"])
        for part, owner in zip(parts, self._owners().tolist(), strict=True):
            things[owner]["parts"].append(part)
        return scenes

    def labels(self) -> NDArray[np.int32]:
        """Numbered as `labels_per_thing` says."""
        things, inner, stride = super().labels(), self._parts, labels_per_thing(self.model.config)
        owners, images = self._owners().cpu().numpy(), inner.boxes.image.cpu().numpy()
        places = 1 + np.arange(len(owners)) - owners.searchsorted(owners)
        numbers = self.present.take((self.nodes.pres > 0).cumsum(1), 0).cpu().numpy()[owners]
        for image, (own, parts) in enumerate(zip(things, inner.labels(), strict=True)):
            number, place = (np.append(0, each[images == image])[parts] for each in (numbers, places))
            own[:] = (own > 0) * (1 + stride * (own - 1) + place * (number == own))
        return things

    @cached_property
    def _parts(self) -> Outlines:
        return _Blobs(self.model, self.tree, self.chances, self.shape, level="part")

    def _owners(self) -> Tensor:
        """Each part's thing, counted through all of the images."""
        image, place = self._parts.present.places
        rows = (self.nodes.pres > 0).flatten().cumsum(0).view_as(self.nodes.pres) - 1
        return rows[image, place // len(self.model.levels[1].cells)]


class _Blobs(Outlines):
    def _strength(self, nodes: Nodes) -> Tensor:
        return self.model.part_patches(self.present.take(nodes.addr), self.present.take(nodes.what))


class AsParts(FigureOutlines):
    """Each thing's record names its `parent`'s centre, by which `assembled` gathers them."""

    @torch.no_grad()
    def records(self, x: Tensor) -> list[dict[str, Any]]:
        scenes, (image, place) = super().records(x), self.present.places
        centres = self.tree["object"].frame[image, place // len(self.model.levels[1].cells), 0, :2] * self.zoom
        for each, centre in zip((each for scene in scenes for each in scene["objects"]), centres.tolist(), strict=True):
            each["parent"] = centre
        return scenes
