"""The template memory M, and the decoders g and h that turn a part's appearance into a patch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import pad, relu

from probvc.nn.codebook import Codebook
from probvc.nn.networks import BroadcastDecoder, lattice, plane_waves, shrink
from probvc.nn.rich.frames import through

SIDE = 28  # pixels in the side of a template
SPREAD = 0.42  # the root mean square radius of every template's foreground, in half windows
EMPTY = -12.0  # a logit whose mask is exactly zero
MANY_HUES = 0.01  # the colour variance above which parts are not of one hue each
_FLOOR = 1e-3
COLOR_MEAN, COLOR_SCALE = 0.5, 0.3  # a part's mean colour is COLOR_MEAN + COLOR_SCALE * z_color

Templates = Float[Tensor, "templates 1+shape_dim side side"]
"""For each template, the logits of its mask, then what each dimension of z_shape adds to them."""


def to_mask(logits: Tensor) -> Tensor:
    """Masks are kept as logits and squashed after they are resampled, so edges stay sharp at any scale."""
    return relu(logits.sigmoid() - _FLOOR)


def mean_color(what: Tensor) -> Tensor:
    """A part's mean red, green and blue."""
    return (COLOR_MEAN + COLOR_SCALE * what[..., :3]).clamp(0, 1)


def foreground_radius(logits: Float[Tensor, "n 1 side side"]) -> Float[Tensor, " n"]:
    """A distance from the centre beyond which each resampled mask is zero."""
    drawn = logits.flatten(1) > math.log(_FLOOR)
    return (drawn * lattice(SIDE, logits).norm(dim=-1)).amax(1) + 2 * math.sqrt(2) / SIDE


class TemplateMemory(Codebook):
    """mask = g(M[z_addr], z_shape) and colour = h(z_color), where z_what = (z_color, z_shape)."""

    points: Tensor
    waves: Tensor
    usage_bias: Tensor
    """How many nats of fit a template may lack, and still be chosen, for each e-fold of usage that it has more."""

    color_variance: Tensor | None
    """With textures: the mean squared distance of a part's pixels from its own hue."""

    deformation_weight: Tensor
    """How much z_shape deforms a template. `train` holds it at 0 until the templates have formed."""

    def __init__(self, count: int, shape_dim: int, textured: bool = False) -> None:
        super().__init__(count)
        self.shape_dim = shape_dim
        self._decoded: Templates | None = None
        self.register_buffer("waves", plane_waves(SIDE, frequencies=6), persistent=False)
        self.embeddings = nn.Parameter(0.06 * torch.randn(count, self.waves.shape[1]))
        self.mask_decoder = BroadcastDecoder(self.waves.shape[1], 32, 1 + shape_dim, SIDE, frequencies=3)
        self.color_decoder = BroadcastDecoder(3, 16, 3, side=4)
        self.textures: nn.Parameter | None = None
        self.register_buffer("color_variance", None)
        if textured:
            self.add_textures()
        self.register_buffer("usage_bias", torch.tensor(0.0))
        self.register_buffer("deformation_weight", torch.tensor(1.0))
        self.register_buffer("points", lattice(SIDE, torch.empty(0)), persistent=False)

    def add_textures(self) -> None:
        self.textures = nn.Parameter(self.embeddings.new_zeros(len(self.embeddings), 3, SIDE // 2, SIDE // 2))
        self.color_variance = self.embeddings.new_zeros(())

    @contextmanager
    def decoded_once(self) -> Iterator[None]:
        """Let everything inside a `with` block, in which the weights must not change, share one decoding."""
        self._decoded = self.templates()
        try:
            yield
        finally:
            self._decoded = None

    def templates(self) -> Templates:
        """Decode the whole memory. g is linear in z_shape before its sigmoid, so this serves every part."""
        if self._decoded is not None:
            return self._decoded
        radius = self.points.norm(dim=-1).view(SIDE, SIDE)
        decoded = self.mask_decoder(self.embeddings)
        disc = 10 * (0.55 - radius) - 100 * relu(radius - 0.9)  # a template starts as this, dented
        # A skip connection, in which the embedding weighs the position's features, lets each template learn
        # its own details at once instead of waiting on the shared layers.
        skip = (self.embeddings @ self.waves.T).view(-1, 1, SIDE, SIDE)
        logits = disc + 3 * (decoded[:, :1] + skip)
        templates = torch.cat([logits, 2 * self.deformation_weight * decoded[:, 1:].tanh()], 1)
        templates = through(templates, self._foreground_frame(logits[:, 0]), SIDE)
        # Nothing lies outside the unit circle, so a part's window is the same at every angle.
        fade = ((1 - radius) * SIDE / 2 - 0.5).clamp(0, 1)
        return templates * fade + pad((EMPTY * (1 - fade))[None], (0, 0, 0, 0, 0, templates.shape[1] - 1))

    def texture(self) -> Float[Tensor, "templates 3 side/2 side/2"]:
        """The share by which each point of a template is brighter, in each channel, than its mean colour."""
        assert self.textures is not None and self.color_variance is not None
        foreground = shrink(to_mask(self.templates()[:, :1].detach()), SIDE // 2)
        # Parts of one hue get shading alone, or two that often meet would become one template of two colours.
        pattern = self.textures.where(self.color_variance > MANY_HUES, self.textures.mean(1, keepdim=True))
        return 4 * (pattern - (foreground * pattern).sum((2, 3), True) / (foreground.sum((2, 3), True) + 1e-6))

    def forward(
        self, addr: Float[Tensor, "n templates"], what: Float[Tensor, "n what"]
    ) -> tuple[Float[Tensor, "n 1 side side"], Float[Tensor, "n 3 _ _"]]:
        """Each part's mask logits and colours, over its window."""
        z_color, z_shape = what[:, :3], what[:, 3:]
        mix = addr[:, :, None] * pad(z_shape, (1, 0), value=1)[:, None, :]
        logits = (mix.flatten(1) @ self.templates().reshape(-1, SIDE * SIDE)).view(-1, 1, SIDE, SIDE)
        color = COLOR_MEAN + COLOR_SCALE * z_color[..., None, None]
        if self.textures is not None:
            return logits, (color * (1 + torch.tensordot(addr, self.texture(), 1))).clamp(0, 1)
        shading = 0.1 * self.color_decoder(z_color)
        shading = shading - shading.mean((-1, -2), keepdim=True)
        return logits, (color + shading).clamp(0, 1)

    @torch.no_grad()
    def reseed(self) -> None:
        """Make the idlest template, if it is idle, a noisy copy of a busy one, so that they can share its parts."""
        if (idle := self.idle()) is not None:
            busy = int(torch.multinomial(self.usage**2 + 1e-12, 1))
            self.embeddings[idle] = self.embeddings[busy] + 0.02 * torch.randn_like(self.embeddings[busy])
            if self.textures is not None:
                self.textures[idle] = self.textures[busy]
            self.usage[[idle, busy]] = self.usage[busy] / 2

    def _foreground_frame(self, logits: Float[Tensor, "templates side side"]) -> Float[Tensor, "templates 4"]:
        """The frame in which each mask is centred and has the standard spread.

        Without it a template could drift or grow at no cost, the poses making up for it. With it, a part's
        position is the centre of its foreground, and its size means the same for every template.
        """
        foreground = nn.functional.logsigmoid(logits).flatten(1).softmax(-1)
        centre = foreground @ self.points
        variance = (foreground * (self.points - centre[:, None]).square().sum(-1)).sum(-1, keepdim=True)
        return pad(torch.cat([centre, 0.5 * (variance / SPREAD**2 + 1e-3).log()], -1), (0, 1))
