"""What sleep samples are drawn with: the templates as they now stand, and cut-out parts, colours and backdrops."""

import math

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.functional import pad

from probvc.nn.networks import lattice, shrink
from probvc.nn.rich.templates import EMPTY, MANY_HUES, SIDE, TemplateMemory, to_mask
from probvc.training.rich.square.statistics import Statistics

DIRECTIONS = 48


class PartLibrary(nn.Module):
    """Its kinds of part are numbered: first the templates, then the cut-outs. Colours are contrasts."""

    logits: Tensor
    gain: Tensor
    offset: Tensor
    own_color: Tensor
    own_outline: Tensor
    palette: Tensor
    ground: Tensor
    backdrops: Tensor | None

    def __init__(self, statistics: Statistics, size: int) -> None:
        super().__init__()
        cutouts, config = statistics.cutouts, statistics.config
        self.templates, self.cutouts = config.templates, len(cutouts.mask)
        logits = cutouts.mask.logit(1e-3).masked_fill(cutouts.mask < 0.02, 2 * EMPTY)
        ground = statistics.backgrounds[:, :, :1, :1].mean(0) * bool(config.background)
        off_hue = cutouts.pixels - cutouts.shade * cutouts.color
        # At each point a part is its colour times a gain, plus an offset, so a cut-out can take any colour.
        buffers = {
            "logits": pad(logits, (0, 0, 0, 0, 0, config.shape_dim)),
            "gain": cutouts.shade.expand(-1, 3, -1, -1).clone(),
            "offset": off_hue if cutouts.variances()[1] > MANY_HUES else (cutouts.shade - 1) * ground,
            "own_color": cutouts.color.flatten(1),
            "own_outline": _outlines(logits[:, 0]),
            "palette": statistics.palette,
            "ground": ground,
            "backdrops": shrink(statistics.backdrops, size) if statistics.backdrops.abs().mean() > 1e-3 else None,
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)  # a resumed run takes the same statistics again

    def outlines(self, memory: TemplateMemory) -> Float[Tensor, "kinds directions"]:
        """How far each kind's foreground reaches in each direction."""
        return torch.cat([_outlines(memory.templates()[:, 0]), self.own_outline])

    def substitute(self, kind: Int[Tensor, "..."], where: Bool[Tensor, "..."]) -> Int[Tensor, "..."]:
        """`kind`, with random cut-outs `where` it is true."""
        return (self.templates + torch.randint_like(kind, self.cutouts)).where(where, kind) if self.cutouts else kind

    def colors(self, kind: Int[Tensor, "..."]) -> Float[Tensor, "... 3"]:
        """Colours like the images', but more varied. A cut-out often keeps its own."""
        color = self.palette[torch.randint_like(kind, len(self.palette))]
        shuffle, own, pale, dim = torch.rand(4, *kind.shape, 1, device=kind.device)
        color = torch.where(shuffle < 0.5, color.gather(-1, torch.rand_like(color).argsort(-1)), color)
        color = color.lerp(color.gather(-1, color.abs().argmax(-1, keepdim=True)), pale**4)
        if self.cutouts:
            keep = (kind[..., None] >= self.templates) & (own < 0.5)
            color = torch.where(keep, self.own_color[(kind - self.templates).clamp(min=0)], color)
        return color * (0.75 + 0.35 * dim)

    def draw(
        self, memory: TemplateMemory, kind: Int[Tensor, " n"], color: Float[Tensor, "n 3"], shape: Float[Tensor, "n _"]
    ) -> tuple[Tensor, Tensor]:
        """Each part's mask logits and colours, for the renderer."""
        layers = torch.cat([memory.templates(), self.logits])[kind]
        logits = (layers * pad(shape, (1, 0), value=1)[..., None, None]).sum(1, keepdim=True)
        # A template is a mean, and blurrier than any real part, so each gets edges of random sharpness and weight.
        sharpness, weight = torch.rand_like(logits[..., :1, :2]).split(1, -1)
        logits, color = (logits + weight) * (0.6 + 2.4 * sharpness), color[..., None, None]
        if memory.textures is None:
            return logits, color
        texture = shrink(memory.texture(), SIDE)
        gain, offset = torch.cat([1 + texture, self.gain]), torch.cat([self.ground * texture, self.offset])
        return logits, color * gain[kind] + offset[kind]

    def backdrop(self, count: int, size: int) -> Float[Tensor, "count 3 size size"]:
        if self.backdrops is None:
            return self.palette.new_zeros(count, 3, size, size)
        chosen = self.backdrops[torch.randint(len(self.backdrops), (count,), device=self.backdrops.device)]
        return shrink(chosen, size).contiguous() * (5 * torch.rand_like(chosen[:, :1, :1, :1]) - 2.5)


def _outlines(logits: Float[Tensor, "n side side"]) -> Float[Tensor, "n directions"]:
    masks = to_mask(logits).flatten(1)
    foreground = masks >= 0.4 * masks.amax(1, keepdim=True)
    angles = torch.arange(DIRECTIONS, dtype=masks.dtype, device=masks.device) * 2 * math.pi / DIRECTIONS
    along = lattice(SIDE, masks) @ torch.stack([angles.cos(), angles.sin()])
    return (foreground[..., None] * along).amax(1)
