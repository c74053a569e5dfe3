"""Trees among clutter. Objects tile the image, each has slots for parts, and the tokenizer's things are either."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from probvc.config import RICHConfig
from probvc.models.rich.figures import Figures
from probvc.models.rich.level import Level, Patch
from probvc.models.rich.overlap import overlap
from probvc.models.rich.scene import in_a_row
from probvc.nn.rich.backgrounds import Backdrop
from probvc.nn.rich.figures import PLANES, ZOOM, FigureNet, local_contrast
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.silhouettes import Blobs, Silhouettes
from probvc.nn.rich.slots import Slots
from probvc.nn.rich.tiles import Shape, Tiles

if TYPE_CHECKING:
    from probvc.models.rich.model import RICHModel

_COLOR_WEIGHT = 0.6  # more of it finds fainter parts, and splits more
_PART_WEIGHT = 0.5  # of the charges on parts
_UNLIKE = 0.5  # the difference in z_color from which a part is a patch of another colour


class ThingsWithParts(Figures):
    """The things are objects, as a nerve fibre is, and their parts are patches of another colour, as its axon is.

    (figure, colours within the things) ~ N(render(tree), sigma²)
    """

    things = "object"

    def build(self, model: "RICHModel") -> list[Level]:
        config, model.tokenizer = model.config, FigureNet.shipped()
        model.patches = Silhouettes(config.templates, config.what_dim, config.turning, colored=True)
        model.part_patches = Blobs(config.templates, config.what_dim, config.turning)
        return [
            Level("object", -2, Tiles(below=1), config.what_dim, Patch(config.templates, config.what_dim)),
            Level("part", -1, self.slots(config), model.patches.what_dim, Patch(config.templates, config.what_dim)),
        ]

    def slots(self, config: RICHConfig) -> Slots:
        return Slots(config.parts_in_a_thing, config.part_size or 0.5, priors=config.parts_in_a_thing)

    def rebuild(self, model: "RICHModel") -> None:
        model.levels[1].cells = self.slots(model.config)

    def planes(self, model: "RICHModel", x: Tensor) -> Tensor:
        figure = super().planes(model, x)
        return torch.cat([figure, _COLOR_WEIGHT * figure[:, :1] * avg_pool2d(local_contrast(x), ZOOM)], 1)

    def charges(self, model: "RICHModel", tree: dict[str, Nodes], shape: Shape) -> dict[str, Tensor]:
        """Parts pay for having their object's own colour; and those of one colour for touching, as halves would."""
        objects, parts = tree["object"], tree["part"]
        likeness = (-(parts.what - objects.what)[..., :3].square().sum(-1) / _UNLIKE**2).exp()
        unseen = (objects.pres * parts.pres * likeness.detach()).sum((-2, -1))
        nats = _PART_WEIGHT * model.config.overlap * (unseen + overlap(in_a_row(tree, "part"), shape).sum(-1))
        return super().charges(model, tree, shape) | {"part_charge": nats[..., None, None]}

    def render(self, model: "RICHModel", tree: dict[str, Nodes], behind: Backdrop | None, shape: Shape) -> Tensor:
        """Parts lie on top of their objects' own colours, and show only within things."""
        figure, colors = model.patches.render(in_a_row(tree, "object"), shape).split(PLANES, -3)
        parts, hidden = model.part_patches.render(in_a_row(tree, "part"), shape).split(3, -3)
        return model.plated(torch.cat([figure, colors * (1 - hidden) + parts * figure[..., :1, :, :]], -3))

    def picture(self, likelihood: object, drawn: Tensor, behind: Backdrop | None) -> Tensor:
        """Things on black, in their colours' contrast with what lies around them."""
        return (0.5 * drawn[..., :1, :, :] + 0.4 / _COLOR_WEIGHT * drawn[..., PLANES:, :, :]).clamp(0, 1)


class ThingsAsParts(Figures):
    """The things are parts, as leaves are. An object, such as their plant, draws nothing: it says where they lie."""

    def build(self, model: "RICHModel") -> list[Level]:
        config, model.tokenizer = model.config, FigureNet.shipped()
        model.patches = Silhouettes(config.templates, config.what_dim, config.turning)
        tiles, slots = self.cells(config)
        return [
            Level("object", -2, tiles, config.what_dim, Patch(1, config.what_dim)),
            Level("part", -1, slots, model.patches.what_dim, Patch(config.templates, config.what_dim)),
        ]

    def cells(self, config: RICHConfig) -> tuple[Tiles, Slots]:
        size = config.thing_share
        return Tiles(zoom=1 / size, below=1), Slots(config.most_parts or 24, size, priors=1)

    def rebuild(self, model: "RICHModel") -> None:
        model.levels[0].cells, model.levels[1].cells = self.cells(model.config)
