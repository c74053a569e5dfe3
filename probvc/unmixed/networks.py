"""The networks of the baseline `unmixed`, which see a whole image as its principal components."""

import math
from collections.abc import Iterator

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, layer_norm, pad, silu

from probvc.machine import concatenate
from probvc.mapped import joined_on_disk
from probvc.nn.networks import edges, quickly, shrink
from probvc.nn.vct.concepts import Concepts
from probvc.nn.vct.image_tokenizers import Images, ImageTokenizer, Tokens
from probvc.unmixed.curves import Curves
from probvc.unmixed.ica import Mixing, Unmixing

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
        image = image + quickly(self.network, padded)[..., :side, :side] / 4
        # Overshooting white costs nothing, yet a pixel that is wrongly white still has a gradient.
        return image + (image.clamp(0, 1) - image).detach()


class PrincipalComponents(ImageTokenizer):
    """An image is one token: the principal components of its pixels, and then those of its outlines.

    Only the pixels' are decoded. Having to predict the outlines' too makes a small change of shape count for as much
    as a change in the colour of a wall.
    """

    def __init__(self, side: int) -> None:
        super().__init__(1, _OF_PIXELS + _OF_OUTLINES)
        self.image_size, self.side, self.runs = side, min(side, _LARGEST_SIDE), (_OF_PIXELS, _OF_OUTLINES)
        self.pixels = Projection(3 * self.side**2, _OF_PIXELS)
        self.outlines = Projection(_OUTLINE_SIDE**2, _OF_OUTLINES)
        self.sharpener = Sharpener()

    @torch.no_grad()
    def calibrate(self, x: Images) -> None:
        x, like = shrink(x, self.side), self.pixels.mean
        self.pixels.fit(x.flatten(1))
        self.outlines.fit(joined_on_disk(_outlines(some.to(like)) for some in x.split(64)))

    def encode(self, x: Images) -> Tokens:
        x = shrink(x, self.side)
        return torch.cat([self.pixels(x.flatten(1)), self.outlines(_outlines(x))], 1)[:, None]

    def restore(self, tokens: Tokens) -> Images:
        return self.pixels.restore(tokens[:, 0, :_OF_PIXELS]).view(-1, 3, self.side, self.side)

    def decode(self, tokens: Tokens) -> Images:
        image = self.sharpener(self.restore(tokens))
        return image if self.side == self.image_size else interpolate(image, self.image_size, mode="bilinear")

    def deviations(self) -> Float[Tensor, " features"]:
        return torch.cat([self.pixels.deviations, self.outlines.deviations])


class UnmixedTokenizer(nn.Module):
    """A network spreads the components over image tokens, and each prototype attends to those once.

    Each has its own readout too: through a shared one, prototypes that look alike would answer alike.
    """

    read: Tensor
    weighting: Tensor

    def __init__(self, concepts: int, width: int, grid: int, hidden: int) -> None:
        super().__init__()
        read = torch.cat([torch.arange(_READ_OF_PIXELS), _OF_PIXELS + torch.arange(_READ_OF_OUTLINES)])
        self.register_buffer("read", read, persistent=False)
        self.register_buffer("weighting", torch.ones(len(read)))
        width = math.ceil(width / 2)
        self.spread = nn.Sequential(
            *(nn.Linear(len(read), width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()),
            *(nn.Linear(width, grid**2 * hidden), nn.SiLU(), nn.Unflatten(-1, (grid**2, hidden))),
        )
        self.prototypes = nn.Parameter(torch.randn(concepts, hidden) / hidden)
        self.readouts = nn.Parameter(nn.init.orthogonal_(torch.empty(concepts, hidden)))
        self.unmixing, self.curves = Unmixing(concepts, gain=2.0), Curves(concepts)

    def forward(self, tokens: Tokens) -> Concepts:
        image = quickly(self.spread, tokens[:, 0, self.read] * self.weighting)
        image = layer_norm(image, image.shape[1:])
        answers = ((image @ self.prototypes.T).softmax(1) * (image @ self.readouts.T)).sum(1)
        return self.curves.straighten(self.unmixing(answers))[..., None]

    def weigh(self, deviations: Float[Tensor, " features"]) -> None:
        """Bring components of these deviations half-way to being white: faint ones matter, but are noisier."""
        read = deviations[self.read].clamp(min=1e-3)
        self.weighting.copy_((read * read.mean()).rsqrt())


class GatedMLP(nn.Module):
    """A decoder whose inputs also scale its hidden layers, since a picture is largely colours times shapes."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, 3 * hidden)
        self.layers = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(2))
        self.output = nn.Linear(hidden, outputs)

    def forward(self, code: Tensor) -> Tensor:
        hidden, *gates = self.first(code).chunk(3, -1)
        hidden = silu(hidden)
        for layer, gate in zip(self.layers, gates, strict=True):
            hidden = silu(layer(hidden)) * (1 + gate / 2)
        return self.output(hidden)


class GatedDetokenizer(nn.Module):
    """One network of all the codes."""

    def __init__(self, concepts: int, width: int, outputs: int) -> None:
        super().__init__()
        self.curves, self.mixing = Curves(concepts), Mixing(concepts)
        self.network = GatedMLP(concepts, width, outputs)
        self.direct = nn.Linear(concepts, outputs, bias=False)  # faint tokens die before a network reads them
        self.direct.weight.data /= 10

    def forward(self, concepts: Concepts) -> Float[Tensor, "n 1 outputs"]:
        codes = self.mixing(self.curves.bend(concepts.flatten(1)))
        return (quickly(self.network, codes) + self.direct(codes))[:, None]


def _outlines(x: Images) -> Float[Tensor, "n places"]:
    """Blurred, so that they change steadily as an edge moves."""
    return avg_pool2d(shrink(edges(x, 0.01), _OUTLINE_SIDE), 3, 1, 1).flatten(1)
