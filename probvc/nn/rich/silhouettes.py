"""What a node draws in the planes of a `Figure`: its outline, and in that each pixel's place and the box's size."""

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.nn.rich.figures import USUAL_LOG_HALF
from probvc.nn.rich.patches import SIDE, PatchMemory
from probvc.nn.rich.tiles import DISC
from probvc.nn.rich.windows import Boxes


class Silhouettes(PatchMemory):
    """outline = M[z_addr] + decoder(z_what). The rest follows from the node's box."""

    leeway = 10.0  # the places hold a mask to its box, so it may be bent or hollow

    def __init__(self, count: int, what_dim: int) -> None:
        super().__init__(count, what_dim, channels=1)

    def forward(self, addr: Float[Tensor, "n templates"], what: Float[Tensor, "n what"]) -> Float[Tensor, "n 1 s s"]:
        """Each node's mask."""
        return self.mask((addr @ self.templates + self.decoder(what)).view(-1, 1, SIDE, SIDE), what)

    def patches(self, addr: Tensor, what: Tensor, boxes: Boxes) -> Float[Tensor, "n 6 s s"]:
        votes = self.votes(boxes)
        return self(addr, what) * torch.cat([(one := torch.ones_like(votes[:, :1])), votes, one], 1)

    def votes(self, boxes: Boxes) -> Float[Tensor, "n 4 s s"]:
        """The place and the size that each point of a node would show."""
        sizes = ((DISC * boxes.half).log() - USUAL_LOG_HALF)[..., None, None].expand(-1, -1, SIDE, SIDE)
        return torch.cat([(self.points / DISC).expand_as(sizes), sizes], 1)
