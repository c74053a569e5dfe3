"""The appearance of a real object: a template from the memory, and the outline and texture that z_what adds to it."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from probvc.nn.networks import lattice
from probvc.nn.rich.contrast import OPPONENTS
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.tiles import DISC, Shape
from probvc.nn.rich.windows import Boxes, Present, composite

SIDE = 14
COLOR_SCALE = 0.6
_SHARPNESS = 8.0


class PatchMemory(nn.Module):
    """patch = M[z_addr] + decoder(z_what), about an ellipse whose contrast and slant begin z_what."""

    leeway = 6.0  # how far a mask's logits may leave the ellipse's; unbounded, a mask drifts off its box's centre
    disc: Tensor
    points: Tensor
    opponents: Tensor

    def __init__(self, count: int, what_dim: int, channels: int = 4) -> None:
        super().__init__()
        self.what_dim = 3 + what_dim
        self.templates = nn.Parameter(torch.zeros(count, size := channels * SIDE**2))
        self.decoder = nn.Sequential(
            nn.Linear(self.what_dim, 128), nn.SiLU(), nn.Linear(128, 192), nn.SiLU(), nn.Linear(192, size, False)
        )
        # Every mask starts as a disc, so that presence and position have a useful gradient from the first step.
        self.register_buffer("points", lattice(SIDE, torch.empty(0)).T.reshape(2, SIDE, SIDE), persistent=False)
        radius = self.points.norm(dim=0)
        self.register_buffer("disc", _SHARPNESS * (DISC - radius), persistent=False)
        self.register_buffer("opponents", OPPONENTS.clone(), persistent=False)

    def forward(self, addr: Float[Tensor, "n templates"], what: Float[Tensor, "n what"]) -> Float[Tensor, "n 4 s s"]:
        """Each node's masked contrast, and then its mask."""
        texture, outline = (addr @ self.templates + self.decoder(what)).view(-1, 4, SIDE, SIDE).split([3, 1], 1)
        mask = self.mask(outline, what)
        color = self.color(what)[..., None, None] + texture - _mean(texture, mask)
        return torch.cat([color * mask, mask], 1)

    def mask(self, outline: Float[Tensor, "n 1 s s"], what: Float[Tensor, "n what"]) -> Float[Tensor, "n 1 s s"]:
        """A slanted ellipse, which `outline` bends."""
        slant, (x, y) = 0.9 * (0.6 * what[:, 3, None, None, None]).tanh(), self.points
        radius = ((x**2 + y**2 - 2 * slant * x * y) / (1 - slant**2)).sqrt()
        return (_SHARPNESS * (DISC - radius) + self.leeway * (outline / self.leeway).tanh()).sigmoid()

    def patches(self, addr: Tensor, what: Tensor, boxes: Boxes) -> Float[Tensor, "n channels s s"]:
        """What nodes in these `boxes` draw, and then their masks."""
        return self(addr, what)

    def color(self, what: Float[Tensor, "*n what"]) -> Float[Tensor, "*n 3"]:
        """A node's mean contrast in red, green and blue."""
        return COLOR_SCALE * what[..., :3] @ self.opponents

    def z_color(self, color: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n 3"]:
        """The inverse of `color`."""
        return color @ self.opponents.T / COLOR_SCALE

    def moments(self, glimpses: Float[Tensor, "n 3 side side"]) -> Float[Tensor, "n 4"]:
        """The colour and the slant, as the first numbers of z_what, that glimpses show at a glance."""
        weight = glimpses.square().sum(1, keepdim=True).sqrt() * self.disc.sigmoid() + 1e-3
        slant = 8 * _mean(self.points.prod(0), weight)
        return torch.cat([self.z_color(_mean(glimpses, self.disc.sigmoid()).flatten(1)), slant.flatten(1)], 1)

    def render(self, nodes: Nodes, shape: Shape) -> Float[Tensor, "*images 3 height width"]:
        """The contrast of nodes [*images, cells] with their background."""
        present = Present.of(nodes)
        patches = self.patches(present.take(nodes.addr), present.take(nodes.what), boxes := present.boxes(nodes))
        patches, images = patches * present.take(nodes.pres, 0)[:, None, None, None], present.plates[:-1]
        drawn = composite(patches, present.take(nodes.depth, 0), boxes, images.numel(), shape)
        return drawn.unflatten(0, images)


def _mean(patches: Tensor, mask: Tensor) -> Tensor:
    return (patches * mask).sum((-2, -1), keepdim=True) / mask.sum((-2, -1), keepdim=True)
