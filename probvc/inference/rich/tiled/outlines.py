"""Where a tiled model's objects show: their outlines, and the centres, boxes and masks that follow from them."""

from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import pad

from probvc.guides.rich.kinds import Kinds, Table
from probvc.guides.rich.lesson import Lesson
from probvc.inference.rich.counts import count
from probvc.models.rich import RICHModel
from probvc.models.rich.canvas import Tiled
from probvc.models.rich.scene import in_a_row
from probvc.nn.networks import ticks
from probvc.nn.rich.contrast import from_contrast
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.patches import SIDE
from probvc.nn.rich.tiles import Shape, resample
from probvc.nn.rich.windows import Boxes, Present, windows

_EDGE = 0.45  # an outline lies where a node's difference from the background falls to this share of its usual one
_FINE = 48


class Outlines:
    """The present things of a `tree`, or another `level`'s nodes, in the order of their cells and in the pixels of
    images of `shape`. `chances` has the probability of each level's presences.

    A node's own mask is no outline, since a mask at half strength and a colour at double draw the same pixels.
    """

    @torch.no_grad()
    def __init__(
        self,
        model: RICHModel,
        tree: dict[str, Nodes],
        chances: dict[str, Tensor],
        shape: Shape,
        lesson: Lesson | None = None,
        kinds: Kinds | None = None,
        level: str | None = None,
    ) -> None:
        self.model, self.tree, self.chances, self.shape = model, tree, chances, shape
        self.lesson, self.kinds, self.level = lesson, kinds, level or cast(Tiled, model.canvas).things
        self.nodes = in_a_row(tree, self.level)
        self.present = Present.of(self.nodes)
        image, centre, half = self.present.boxes(self.nodes)
        self.zoom = centre.new_tensor(shape[::-1]) / centre.new_tensor(model.seen_as(shape)[::-1])
        self.boxes, self.strength = Boxes(image, centre * self.zoom, half * self.zoom), self._strength(self.nodes)
        self._windows = [part for each in windows(self.boxes, shape, SIDE) for part in each.split()]

    def _strength(self, nodes: Nodes) -> Float[Tensor, "n 1 side side"]:
        """How far each point of a node differs from the background, as a share of its usual difference."""
        patches = self.model.patches(self.present.take(nodes.addr), self.present.take(nodes.what))
        strength = from_contrast(patches[:, :3]).square().sum(1, keepdim=True).sqrt()
        strength = strength * strength.sum((2, 3), True) / (strength.square().sum((2, 3), True) + 1e-12)
        # A cell with a pale centre is still a disc.
        inside, within_each = (strength > _EDGE).cpu().numpy(), ndimage.generate_binary_structure(2, 1)[None, None]
        holes = ndimage.binary_fill_holes(inside, within_each) & ~inside if len(inside) else inside
        return strength.masked_fill(torch.from_numpy(holes).to(strength.device), 1)

    def _color(self, pixels: Tensor) -> Float[Tensor, "n 3"]:
        """What tells the colours of nodes apart, given the `pixels` in their boxes."""
        return self.present.take(self.nodes.what)[:, :3]

    def labels(self) -> NDArray[np.int32]:
        """For each pixel [images, height, width], the number from 1 of the object that shows most in it, or 0."""
        numbers = self.present.take((self.nodes.pres > 0).cumsum(1), 0)
        labels = np.zeros((self.present.plates[0], *self.shape), np.int32)
        most = np.full_like(labels, _EDGE, np.float32)
        for each in self._windows:
            painted = each.paint(self.strength)[:, 0].float().cpu().numpy()
            places = zip(numbers[each.nodes].tolist(), each.corner.tolist(), painted, strict=True)
            for number, (image, top, left), drawn in places:
                window = image, slice(top, top + drawn.shape[0]), slice(left, left + drawn.shape[1])
                np.copyto(labels[window], number, where=drawn >= most[window])
                np.maximum(most[window], drawn, out=most[window])
        return labels

    def extents(self) -> tuple[Float[Tensor, "n 2"], Float[Tensor, "n 4"]]:
        """The centroid and the box (x, y, width, height) of as much of each outline as lies in the image."""
        _, centre, half = self.boxes
        limit = centre.new_tensor(self.shape[::-1])
        points = centre[..., None] + half[..., None] * ticks(_FINE, centre)  # [n, x or y, _FINE]
        across, down = ((points >= 0) & (points <= limit[:, None])).unbind(1)
        inside = (resample(self.strength, (_FINE, _FINE))[:, 0] > _EDGE) & across[:, None] & down[..., None]
        profile = torch.stack([inside.sum(1), inside.sum(2)], 1)
        centroid = ((profile * points).sum(2) / profile.sum(2)).where(profile.any(2), centre).clamp(0 * limit, limit)
        low, high = (points.where(profile > 0, centroid[..., None])).aminmax(dim=2)
        low, high = (low - half / _FINE).clamp(min=0).minimum(limit), (high + half / _FINE).clamp(0 * limit, limit)
        return centroid, torch.cat([low, high - low], 1)

    def records(self, x: Tensor) -> list[dict[str, Any]]:
        """Each of the images `x` as a line of `scenes.jsonl`."""
        scenes: list[dict[str, Any]] = [{"width": x.shape[3], "height": x.shape[2], "objects": []} for _ in x]
        (centres, boxes), take = self.extents(), self.present.take
        inside, (pixels, seen) = self.strength > _EDGE, self._glimpses(x)
        colors = (pixels * inside).sum((2, 3)) / inside.sum((2, 3)).clamp(min=1)
        columns = (
            self.boxes.image,
            centres,
            boxes,
            take(self.nodes.depth, 0),
            take(self.chances[self.level].flatten(1), 0),
        )
        looks = take(self.nodes.addr).argmax(-1), colors.cpu().double().numpy().round(3)
        for image, centre, box, depth, chance, kind, color in zip(
            *(c.tolist() for c in (*columns, *looks)), strict=True
        ):
            node = {"x": round(centre[0], 2), "y": round(centre[1], 2), "size": round(max(box[2:]), 2), "angle": 0.0}
            node |= {"depth": round(depth, 3), "probability": round(chance, 4)}
            part = node | {"template": kind, "color": color}
            box = [round(each, 2) for each in box]
            scenes[image]["objects"].append(node | {"box": box, "kind": kind, "parts": [part]})
        if self.kinds is not None:
            features, images = self._features(pixels, seen), self.boxes.image.cpu().numpy()
            for image, scene in enumerate(scenes):
                own = features[images == image]  # doubtful objects, if they are listed, must change no other's kind
                likely = own[np.array([each["probability"] >= 0.5 for each in scene["objects"]], bool)]
                for each, kind in zip(scene["objects"], self.kinds.of(own, likely), strict=True):
                    each["kind"] = kind
        return [scene | {"count": count(scene["objects"], self.lesson)} for scene in scenes]

    def features(self, x: Tensor) -> Table:
        """What tells kinds apart, whichever way an object is turned.

        They are its log size, its elongation, its contrast (3), how its middle differs in colour (3), its texture,
        and how much of its ellipse it fills.
        """
        return self._features(*self._glimpses(x))

    @torch.no_grad()
    def _glimpses(self, x: Tensor) -> tuple[Float[Tensor, "n 3 side side"], Float[Tensor, "n 1 side side"]]:
        """What lies in each box, and a plane that is 1 there but 0 beyond the image's edge."""
        planes = x.new_zeros(len(self.strength), 4, *self.strength.shape[2:])
        for each in self._windows:
            planes[each.nodes] = each.shrink(pad(each.cut(x), (0, 0, 0, 0, 0, 1), value=1))
        return planes[:, :3], planes[:, 3:]

    def _features(self, pixels: Tensor, seen: Tensor) -> Table:
        inside, half = (self.strength > _EDGE) + 1e-4, self.boxes.half

        def mean(planes: Tensor, weight: Tensor = inside) -> Tensor:
            return (planes * weight).sum((2, 3), True) / weight.sum((2, 3), True)

        points = self.model.patches.points * half[..., None, None]
        points = points - mean(points)
        xx, yy, xy = mean(torch.cat([points.square(), points.prod(1, keepdim=True)], 1)).flatten(1).T
        gap = torch.hypot(xx - yy, 2 * xy)
        long, short = ((xx + yy + sign * gap).clamp(min=1e-6).log() / 2 for sign in (1, -1))
        log_area = (inside.mean((1, 2, 3)) * half.prod(1)).log()
        colors, shown = pixels / (seen + 1e-6), inside * seen + 1e-9
        colors = torch.einsum("ac,nchw->nahw", self.model.patches.opponents, colors - mean(colors, shown))
        middle = (-4 * points.square().sum(1, keepdim=True) / (xx + yy)[:, None, None, None]).exp() * seen + 1e-9
        columns = log_area / 2, long - short, self._color(pixels), mean(colors, middle).flatten(1)
        texture = mean(colors.square().sum(1, keepdim=True), shown).sqrt().flatten()
        return torch.column_stack([*columns, texture, log_area - long - short]).double().cpu().numpy()
