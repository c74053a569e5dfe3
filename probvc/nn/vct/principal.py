"""The networks of the preset `unmixed`, which see a whole image as its principal components."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from probvc.config import VCTConfig
from probvc.nn.networks import GatedMLP, edges, shrink
from probvc.nn.vct.concepts import Concepts, ConceptTokenizer
from probvc.nn.vct.image_tokenizers import Images, ImageTokenizer, Tokens
from probvc.nn.vct.unmixing import Mixing, Unmixing

_OF_PIXELS, _OF_OUTLINES = 512, 128
_READ_OF_PIXELS, _READ_OF_OUTLINES = 192, 64  # the leading ones, which are enough to tell images apart
_OUTLINE_SIDE = 32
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
        """Find the axes, and the one scale that gives the components a standard length."""
        centred, count = rows - self.mean.copy_(rows.mean(0)), self.axes.shape[1]
        _, spreads, axes = torch.svd_lowrank(centred, min(count + 16, *rows.shape), niter=1)
        found = int((spreads[:count] > 1e-4 * (spreads[0] + 1)).sum())
        self.axes.zero_()[:, :found] = axes[:, :found]
        deviations = spreads[:found] * len(rows) ** -0.5
        self.scale.fill_(deviations.norm() / _LENGTH if found else 1.0)
        self.deviations.zero_()[:found] = deviations / self.scale

    def forward(self, rows: Float[Tensor, "n features"]) -> Float[Tensor, "n count"]:
        return (rows - self.mean) @ self.axes / self.scale

    def restore(self, components: Float[Tensor, "n count"]) -> Float[Tensor, "n features"]:
        return torch.addmm(self.mean, components * self.scale, self.axes.T)


class PrincipalComponents(ImageTokenizer):
    """An image is one token: the principal components of its pixels, and then those of its outlines.

    Only the pixels' are decoded. Having to predict the outlines' too makes a small change of shape count for as much
    as a change in the colour of a wall.
    """

    def __init__(self, side: int) -> None:
        super().__init__(1, (_OF_PIXELS + _OF_OUTLINES,))
        self.image_size, self.side, self.kinds = side, min(side, _LARGEST_SIDE), (_OF_PIXELS, _OF_OUTLINES)
        self.pixels = Projection(3 * self.side**2, _OF_PIXELS)
        self.outlines = Projection(_OUTLINE_SIDE**2, _OF_OUTLINES)

    @torch.no_grad()
    def calibrate(self, x: Images) -> None:
        x = shrink(x, self.side)
        self.pixels.fit(x.flatten(1))
        self.outlines.fit(torch.cat([_outlines(some) for some in x.split(64)]))

    def encode(self, x: Images) -> Tokens:
        x = shrink(x, self.side)
        return torch.cat([self.pixels(x.flatten(1)), self.outlines(_outlines(x))], 1)[:, None]

    def decode(self, tokens: Tokens) -> Images:
        image = self.pixels.restore(tokens[:, 0, :_OF_PIXELS]).view(-1, 3, self.side, self.side)
        return image if self.side == self.image_size else interpolate(image, self.image_size, mode="bilinear")

    def deviations(self) -> Float[Tensor, " features"]:
        return torch.cat([self.pixels.deviations, self.outlines.deviations])


class Readouts(nn.Module):
    """Narrows each token by a map of its own. Through a shared one, prototypes that look alike would answer alike."""

    def __init__(self, count: int, hidden: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(count, hidden, width) * (3 * hidden) ** -0.5)

    def forward(self, answers: Float[Tensor, "n count hidden"]) -> Concepts:
        return (answers[..., None] * self.weight).sum(-2)


class UnmixedTokenizer(ConceptTokenizer):
    """V_T, between a network that spreads the components over image tokens and a map that unmixes its answers."""

    read: Tensor
    weighting: Tensor

    def __init__(self, config: VCTConfig) -> None:
        super().__init__(config, (config.hidden,))
        read = torch.cat([torch.arange(_READ_OF_PIXELS), _OF_PIXELS + torch.arange(_READ_OF_OUTLINES)])
        self.register_buffer("read", read, persistent=False)
        self.register_buffer("weighting", torch.ones(len(read)))
        self.spread = nn.Sequential(
            *(nn.Linear(len(read), config.width), nn.SiLU(), nn.Linear(config.width, config.grid**2 * config.hidden)),
            nn.Unflatten(-1, (config.grid**2, config.hidden)),
        )
        self.local = nn.Identity()  # `spread` has done its work
        self.narrow = Readouts(config.concepts, config.hidden, config.token_width)
        self.unmixing = Unmixing(config.concepts * config.token_width, gain=2.0)

    def forward(self, tokens: Tokens) -> Concepts:
        answers = super().forward(tokens)
        return self.unmixing(answers.flatten(1)).view_as(answers)

    def weigh(self, deviations: Float[Tensor, " features"]) -> None:
        """Bring components of these deviations half-way to being white: faint ones matter, but are noisier."""
        read = deviations[self.read].clamp(min=1e-3)
        self.weighting.copy_((read * read.mean()).rsqrt())

    def _embedded(self, tokens: Tokens) -> Tensor:
        return super()._embedded(self.spread(tokens[:, 0, self.read] * self.weighting))


class GatedDetokenizer(GatedMLP):
    """V_D as one network of all the concepts. Cross-attention would spend its time on each image token instead."""

    def __init__(self, config: VCTConfig, outputs: int) -> None:
        super().__init__(count := config.concepts * config.token_width, config.width, outputs)
        self.mixing = Mixing(count)

    def forward(self, concepts: Concepts) -> Float[Tensor, "n 1 outputs"]:
        return super().forward(self.mixing(concepts.flatten(1)))[:, None]


def concept_tokenizer(config: VCTConfig, streams: tuple[int, ...]) -> ConceptTokenizer:
    return UnmixedTokenizer(config) if config.unmixed else ConceptTokenizer(config, streams)


def _outlines(x: Images) -> Float[Tensor, "n places"]:
    """Blurred, so that they change steadily as an edge moves."""
    return avg_pool2d(shrink(edges(x, 0.01), _OUTLINE_SIDE), 3, 1, 1).flatten(1)
