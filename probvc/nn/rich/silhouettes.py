"""What a node draws in the planes of a `Figure`: its outline, and in that each pixel's place and the box's size."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import grid_sample

from probvc.nn.rich.figures import USUAL_LOG_HALF
from probvc.nn.rich.patches import SIDE, PatchMemory
from probvc.nn.rich.tiles import DISC
from probvc.nn.rich.windows import Boxes

RADIANS = 2.0  # for each unit of the number in z_what that turns an outline


class Outlined(PatchMemory):
    """outline = M[z_addr] + decoder(z_what), which the fifth number of z_what turns within the box, if it `turns`."""

    def __init__(self, count: int, what_dim: int, turns: bool) -> None:
        super().__init__(count, what_dim, channels=1)
        self.turns = turns

    def forward(self, addr: Float[Tensor, "n templates"], what: Float[Tensor, "n what"]) -> Float[Tensor, "n 1 s s"]:
        """Each node's mask."""
        outline = (addr @ self.templates + self.decoder(what)).view(-1, 1, SIDE, SIDE)
        return self.mask(self.turned(outline, RADIANS * what[:, 4]) if self.turns else outline, what)

    def turned(self, patches: Float[Tensor, "n c s s"], angle: Float[Tensor, " n"]) -> Float[Tensor, "n c s s"]:
        (x, y), cos, sin = self.points, angle.cos()[:, None, None], angle.sin()[:, None, None]
        grid = torch.stack([cos * x + sin * y, cos * y - sin * x], -1)
        return grid_sample(patches, grid, padding_mode="border", align_corners=False)

    def colors(self, what: Float[Tensor, "n what"]) -> Float[Tensor, "n 3 s s"]:
        return self.color(what)[..., None, None].expand(-1, -1, SIDE, SIDE)


class Silhouettes(Outlined):
    """A thing's planes follow from its outline and its box. A `colored` one adds three of its own colour."""

    leeway = 10.0  # the places hold a mask to its box, so it may be bent or hollow

    def __init__(self, count: int, what_dim: int, turns: bool, colored: bool = False) -> None:
        super().__init__(count, what_dim, turns)
        self.colored = colored

    def patches(self, addr: Tensor, what: Tensor, boxes: Boxes) -> Float[Tensor, "n planes+1 s s"]:
        one = torch.ones_like((votes := self.votes(boxes))[:, :1])
        return self(addr, what) * torch.cat([one, votes, *[self.colors(what)] * self.colored, one], 1)

    def votes(self, boxes: Boxes) -> Float[Tensor, "n 4 s s"]:
        """The place and the size that each point of a node would show."""
        sizes = ((DISC * boxes.half).log() - USUAL_LOG_HALF)[..., None, None].expand(-1, -1, SIDE, SIDE)
        return torch.cat([(self.points / DISC).expand_as(sizes), sizes], 1)


class Blobs(Outlined):
    """A part inside a thing draws its colour, and then how much it hides."""

    leeway = 3.0  # so that it cannot be hollow: a ring is its object's own colour, around a part

    def patches(self, addr: Tensor, what: Tensor, boxes: Boxes) -> Float[Tensor, "n 5 s s"]:
        return torch.cat([(mask := self(addr, what)) * self.colors(what), mask, mask], 1)
