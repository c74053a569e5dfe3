"""The networks of the preset `unmixed`, which see a whole image as its principal components."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, layer_norm, pad, silu

from probvc.nn.networks import edges, quickly, shrink
from probvc.nn.vct.concepts import Concepts
from probvc.nn.vct.image_tokenizers import Images, ImageTokenizer, Tokens
from probvc.runs.retired.vct.curves import Curves

_OF_PIXELS, _OF_OUTLINES = 512, 128
_READ_OF_PIXELS, _READ_OF_OUTLINES = 192, 64  # the leading ones, which are enough to tell images apart
_OUTLINE_SIDE = 32
_LARGEST_SIDE = 128  # the axes take 100 MB at this size, and so few components hold no finer detail


class Projection(nn.Module):
    """Vectors, as their leading principal components."""

    mean: Tensor
    axes: Tensor
    scale: Tensor

    def __init__(self, features: int, count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("axes", torch.randn(features, count) * features**-0.5)
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("deviations", torch.ones(count))

    def forward(self, rows: Float[Tensor, "n features"]) -> Float[Tensor, "n count"]:
        return (rows - self.mean) @ self.axes / self.scale

    def restore(self, components: Float[Tensor, "n count"]) -> Float[Tensor, "n features"]:
        return torch.addmm(self.mean, components * self.scale, self.axes.T)


class Sharpener(nn.Module):
    """Takes the blur and the ringing out of a sum of few components."""

    def __init__(self, width: int = 48, stride: int = 4) -> None:
        super().__init__()
        self.stride, last = stride, nn.Conv2d(width, 3 * stride**2, 3, padding=1)
        hidden = (layer for _ in range(2) for layer in (nn.Conv2d(width, width, 3, padding=1), nn.ReLU(True)))
        first = nn.Conv2d(3, width, 2 * stride, stride, stride // 2)
        self.network = nn.Sequential(first, nn.ReLU(True), *hidden, last, nn.PixelShuffle(stride))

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
        self.image_size, self.side = side, min(side, _LARGEST_SIDE)
        self.pixels = Projection(3 * self.side**2, _OF_PIXELS)
        self.outlines = Projection(_OUTLINE_SIDE**2, _OF_OUTLINES)
        self.sharpener = Sharpener()

    def encode(self, x: Images) -> Tokens:
        x = shrink(x, self.side)
        return torch.cat([self.pixels(x.flatten(1)), self.outlines(_outlines(x))], 1)[:, None]

    def restore(self, tokens: Tokens) -> Images:
        return self.pixels.restore(tokens[:, 0, :_OF_PIXELS]).view(-1, 3, self.side, self.side)

    def decode(self, tokens: Tokens) -> Images:
        image = self.sharpener(self.restore(tokens))
        return image if self.side == self.image_size else interpolate(image, self.image_size, mode="bilinear")


class Mixing(nn.Module):
    """A learned linear map, and then the affine one that ICA found."""

    matrix: Tensor
    offset: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.eye(count))
        self.register_buffer("offset", torch.zeros(count))
        self.learned = nn.Parameter(torch.eye(count))

    def forward(self, rows: Float[Tensor, "n count"]) -> Float[Tensor, "n count"]:
        return torch.addmm(self.offset, rows @ self.learned.T, self.matrix.T)


class Unmixing(Mixing):
    """The same two maps in the other order."""

    def forward(self, rows: Float[Tensor, "n count"]) -> Float[Tensor, "n count"]:
        return torch.addmm(self.offset, rows, self.matrix.T) @ self.learned.T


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
        self.unmixing, self.curves = Unmixing(concepts), Curves(concepts)

    def forward(self, tokens: Tokens) -> Concepts:
        image = quickly(self.spread, tokens[:, 0, self.read] * self.weighting)
        image = layer_norm(image, image.shape[1:])
        answers = ((image @ self.prototypes.T).softmax(1) * (image @ self.readouts.T)).sum(1)
        return self.curves.straighten(self.unmixing(answers))[..., None]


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
        self.direct = nn.Linear(concepts, outputs, bias=False)

    def forward(self, concepts: Concepts) -> Float[Tensor, "n 1 outputs"]:
        codes = self.mixing(self.curves.bend(concepts.flatten(1)))
        return (quickly(self.network, codes) + self.direct(codes))[:, None]


def _outlines(x: Images) -> Float[Tensor, "n places"]:
    """Blurred, so that they change steadily as an edge moves."""
    return avg_pool2d(shrink(edges(x, 0.01), _OUTLINE_SIDE), 3, 1, 1).flatten(1)
