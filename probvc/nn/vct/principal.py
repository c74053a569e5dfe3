"""The networks of the preset `unmixed`, which see a whole image as its principal components."""

import math
from collections.abc import Iterator

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, layer_norm, pad

from probvc.config import VCTConfig
from probvc.machine import concatenate, has_bfloat16
from probvc.mapped import joined_on_disk
from probvc.nn.networks import GatedMLP, edges, shrink
from probvc.nn.vct.centring import Centring, OffsetSlots, shifted
from probvc.nn.vct.concepts import Concepts, ConceptTokenizer
from probvc.nn.vct.curves import Curves
from probvc.nn.vct.image_tokenizers import Images, ImageTokenizer, Tokens
from probvc.nn.vct.pose import PoseReader, PoseSurface
from probvc.nn.vct.unmixing import Mixing, Unmixing

_OF_PIXELS, _OF_OUTLINES = 512, 128
_READ_OF_PIXELS, _READ_OF_OUTLINES = 192, 64  # the leading ones, which are enough to tell images apart
_OUTLINE_SIDE = 32
_AT_ONCE = 256  # rows
_LARGEST_SIDE = 128  # the axes take 100 MB at this size, and so few components hold no finer detail
_LENGTH = 16.0  # the root mean square length of each kind of components, whatever the images' contrast


class Projection(nn.Module):
    """Vectors, as their leading principal components. Until it is fitted, its axes are random."""

    mean: Tensor
    axes: Tensor
    scale: Tensor
    deviations: Tensor

    def __init__(self, features: int, count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("axes", torch.randn(features, count) * features**-0.5)
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("deviations", torch.ones(count))

    def fit(self, rows: Float[Tensor, "n features"]) -> None:
        """Find the axes, and the one scale that gives the components a standard length.

        It is a randomised SVD that takes a few rows at a time, so they can be kept in half precision and never copied.
        """
        mean, count = self.mean, self.axes.shape[1]
        mean.copy_(sum((some.to(mean).sum(0) for some in rows.split(_AT_ONCE)), 0 * mean) / len(rows))

        def centred() -> Iterator[Tensor]:
            return (some.to(mean) - mean for some in rows.split(_AT_ONCE))

        basis = torch.randn(len(rows), min(count + count // 4 + 16, *rows.shape)).to(mean)
        for last in False, True:
            spanned = mean.new_zeros(len(mean), basis.shape[1])
            for some, weights in zip(centred(), basis.split(_AT_ONCE), strict=True):
                spanned.addmm_(some.T, weights)
            if not last:
                basis = torch.linalg.qr(concatenate((some @ spanned for some in centred()), len(rows))).Q
        axes, spreads, _ = torch.linalg.svd(spanned, full_matrices=False)
        found = int((spreads[:count] > 1e-4 * (spreads[0] + 1)).sum())
        self.axes.zero_()[:, :found] = axes[:, :found]
        deviations = spreads[:found] * len(rows) ** -0.5
        self.scale.fill_(deviations.norm() / _LENGTH if found else 1.0)
        self.deviations.zero_()[:found] = deviations / self.scale

    def forward(self, rows: Float[Tensor, "n features"]) -> Float[Tensor, "n count"]:
        return (rows - self.mean) @ self.axes / self.scale

    def restore(self, components: Float[Tensor, "n count"]) -> Float[Tensor, "n features"]:
        return torch.addmm(self.mean, components * self.scale, self.axes.T)


class Sharpener(nn.Module):
    """Takes the blur and the ringing out of a sum of few components. It starts as the identity."""

    def __init__(self, width: int = 48, stride: int = 4) -> None:
        super().__init__()
        self.stride, last = stride, nn.Conv2d(width, 3 * stride**2, 3, padding=1)
        hidden = (layer for _ in range(2) for layer in (nn.Conv2d(width, width, 3, padding=1), nn.ReLU(True)))
        first = nn.Conv2d(3, width, 2 * stride, stride, stride // 2)
        self.network = nn.Sequential(first, nn.ReLU(True), *hidden, last, nn.PixelShuffle(stride))
        for weight in last.parameters():
            nn.init.zeros_(weight)

    def forward(self, image: Images) -> Images:
        side = image.shape[-1]
        padded = pad(2 * image - 1, (0, -side % self.stride) * 2).contiguous(memory_format=torch.channels_last)
        image = image + _quickly(self.network, padded)[..., :side, :side] / 4
        # Overshooting white costs nothing, yet a pixel that is wrongly white still has a gradient.
        return image + (image.clamp(0, 1) - image).detach()


class PrincipalComponents(ImageTokenizer):
    """An image is one token: the principal components of its pixels, and then those of its outlines.

    Only the pixels' are decoded. Having to predict the outlines' too makes a small change of shape count for as much
    as a change in the colour of a wall. Where the images are centred first, the offset takes the last two places.
    """

    def __init__(self, side: int) -> None:
        super().__init__(1, (_OF_PIXELS + _OF_OUTLINES,))
        self.image_size, self.side, self.kinds = side, min(side, _LARGEST_SIDE), (_OF_PIXELS, _OF_OUTLINES)
        self.pixels = Projection(3 * self.side**2, _OF_PIXELS)
        self.outlines = Projection(_OUTLINE_SIDE**2, _OF_OUTLINES)
        self.centring, self.sharpener = Centring(), Sharpener()

    @torch.no_grad()
    def calibrate(self, x: Images) -> None:
        x, like = shrink(x, self.side), self.pixels.mean
        self.centring.fit(x[:_AT_ONCE].to(like))
        if self.centring.in_use:
            x = joined_on_disk(self.centring(some.to(like))[0].to(x.dtype) for some in x.split(64))
        self.pixels.fit(x.flatten(1))
        self.outlines.fit(joined_on_disk(_outlines(some.to(like)) for some in x.split(64)))

    def encode(self, x: Images) -> Tokens:
        x, offsets = self.centring(shrink(x, self.side))
        tokens = torch.cat([self.pixels(x.flatten(1)), self.outlines(_outlines(x))], 1)
        return (torch.cat([tokens[:, :-2], offsets], 1) if self.centring.in_use else tokens)[:, None]

    def decode(self, tokens: Tokens) -> Images:
        image = self.pixels.restore(tokens[:, 0, :_OF_PIXELS]).view(-1, 3, self.side, self.side)
        image = self.sharpener(shifted(image, tokens[:, 0, -2:]) if self.centring.in_use else image)
        return image if self.side == self.image_size else interpolate(image, self.image_size, mode="bilinear")

    def deviations(self) -> Float[Tensor, " features"]:
        return torch.cat([self.pixels.deviations, self.outlines.deviations])


class UnmixedTokenizer(nn.Module):
    """V_T. A network spreads the components over image tokens, and each prototype attends to those once.

    Each has its own readout too: through a shared one, prototypes that look alike would answer alike.
    """

    read: Tensor
    weighting: Tensor

    def __init__(self, config: VCTConfig) -> None:
        super().__init__()
        read = torch.cat([torch.arange(_READ_OF_PIXELS), _OF_PIXELS + torch.arange(_READ_OF_OUTLINES)])
        self.register_buffer("read", read, persistent=False)
        self.register_buffer("weighting", torch.ones(len(read)))
        width, hidden = math.ceil(config.width / 2), config.hidden
        self.spread = nn.Sequential(
            *(nn.Linear(len(read), width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()),
            *(nn.Linear(width, config.grid**2 * hidden), nn.SiLU(), nn.Unflatten(-1, (config.grid**2, hidden))),
        )
        self.prototypes = nn.Parameter(torch.randn(config.concepts, hidden) / hidden)
        self.readouts = nn.Parameter(nn.init.orthogonal_(torch.empty(config.concepts, hidden)))
        self.unmixing, self.curves = Unmixing(config.concepts, gain=2.0), Curves(config.concepts)
        self.pose, self.surface, self.offset = PoseReader(config.concepts), PoseSurface(config.concepts), OffsetSlots()

    def forward(self, tokens: Tokens) -> Concepts:
        image = _quickly(self.spread, tokens[:, 0, self.read] * self.weighting)
        image = layer_norm(image, image.shape[1:])
        answers = ((image @ self.prototypes.T).softmax(1) * (image @ self.readouts.T)).sum(1)
        codes = self.curves.straighten(self.unmixing(answers))
        if self.surface.in_use:
            codes = self.surface.separate(codes, self.pose(codes))
        return self.offset.put(codes, tokens[:, 0, -2:])[..., None]

    def weigh(self, deviations: Float[Tensor, " features"]) -> None:
        """Bring components of these deviations half-way to being white: faint ones matter, but are noisier."""
        read = deviations[self.read].clamp(min=1e-3)
        self.weighting.copy_((read * read.mean()).rsqrt())


class GatedDetokenizer(nn.Module):
    """V_D as one network of all the concepts. Cross-attention would spend its time on each image token instead."""

    def __init__(self, config: VCTConfig, outputs: int) -> None:
        super().__init__()
        self.offset, self.surface = OffsetSlots(), PoseSurface(config.concepts)
        self.curves, self.mixing = Curves(config.concepts), Mixing(config.concepts)
        self.network = GatedMLP(config.concepts, config.width, outputs)
        self.direct = nn.Linear(config.concepts, outputs, bias=False)  # faint tokens die before a network reads them
        self.direct.weight.data /= 10

    def forward(self, concepts: Concepts) -> Float[Tensor, "n 1 outputs"]:
        codes, offsets = self.offset.take(concepts.flatten(1))
        codes = self.mixing(self.curves.bend(self.surface.combine(codes)))
        tokens = _quickly(self.network, codes) + self.direct(codes)
        return (tokens if offsets is None else torch.cat([tokens[:, :-2], offsets], 1))[:, None]


def _quickly(network: nn.Module, inputs: Tensor) -> Tensor:
    """In training, where the CPU has it, the network multiplies in bfloat16."""
    with torch.autocast("cpu", enabled=network.training and has_bfloat16(inputs.device)):
        return network(inputs).to(inputs.dtype)


def concept_tokenizer(config: VCTConfig, streams: tuple[int, ...]) -> ConceptTokenizer | UnmixedTokenizer:
    return UnmixedTokenizer(config) if config.unmixed else ConceptTokenizer(config, streams)


def _outlines(x: Images) -> Float[Tensor, "n places"]:
    """Blurred, so that they change steadily as an edge moves."""
    return avg_pool2d(shrink(edges(x, 0.01), _OUTLINE_SIDE), 3, 1, 1).flatten(1)
