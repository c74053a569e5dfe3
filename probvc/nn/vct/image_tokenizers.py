"""Image tokenizers: from pixels to a square grid of tokens, and back (VCT's I_T and I_D)."""

from abc import ABC, abstractmethod

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, layer_norm, mse_loss

from probvc.errors import InputError
from probvc.generators import Generator
from probvc.nn.codebook import Quantiser
from probvc.nn.networks import ConvEncoder, edges, quickly, shrink
from probvc.nn.subpixel import map_decoder

Images = Float[Tensor, "n 3 side side"]
Tokens = Float[Tensor, "n tokens features"]


class ImageTokenizer(nn.Module, ABC):
    """Each image becomes `grid` x `grid` tokens, in reading order. A token holds `cells` x `cells` places of a map."""

    def __init__(self, grid: int, features: int, cells: int = 1) -> None:
        super().__init__()
        self.grid, self.features, self.cells = grid, features, cells
        self.outputs = features
        """How many numbers make up a prediction of one token."""
        self.kinds = {"tokens": features}
        """The runs of a token's features that are observed with Gaussian noise, by the names of their sites."""

    @abstractmethod
    def encode(self, x: Images) -> Tokens: ...

    @abstractmethod
    def decode(self, tokens: Tokens) -> Images: ...

    def tokens(self, prediction: Float[Tensor, "n tokens outputs"], draw: bool = False) -> Tokens:
        """The tokens that a prediction stands for: the likeliest, or with `draw` a sample of any discrete choice."""
        return prediction

    def calibrate(self, x: Images) -> None:
        """Centre and scale the tokens by a few training images, where they are not learned."""

    def _to_tokens(self, maps: Float[Tensor, "n channels _ _"]) -> Tokens:
        return rearrange(maps, "n c (y i) (x j) -> n (y x) (c i j)", y=self.grid, x=self.grid)

    def _to_maps(self, tokens: Tokens) -> Float[Tensor, "n channels _ _"]:
        maps = rearrange(tokens, "n (y x) (c i j) -> n c (y i) (x j)", y=self.grid, i=self.cells, j=self.cells)
        return maps.contiguous(memory_format=torch.channels_last)  # convolutions are faster so


class Patches(ImageTokenizer):
    """Each token is a square of the image at half its size: its colours, and then its outlines.

    In colours alone, the hue of a wall would count for a hundred times as much as the shape of a thing before it.
    I_D enlarges the colours, and a small network sharpens them along the outlines.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, side: int, grid: int, width: int) -> None:
        cells = max(1, side // 2 // grid)
        super().__init__(grid, 4 * cells**2, cells)
        self.kinds, self.side = {"colours": 3 * cells**2, "outlines": cells**2}, cells * grid
        self.register_buffer("mean", torch.tensor([0.5, 0.5, 0.5, 0.1])[:, None, None].repeat(1, self.side, self.side))
        self.register_buffer("scale", torch.tensor([0.3, 0.3, 0.3, 0.1])[:, None, None])
        last = nn.Conv2d(width, 3 * 4**2, 3, padding=1)
        for weight in last.parameters():
            nn.init.zeros_(weight)
        hidden = nn.Conv2d(4, width, 6, 2, 2), nn.ReLU(True), nn.Conv2d(width, width, 3, padding=1), nn.ReLU(True)
        self.sharpener = nn.Sequential(*hidden, last, nn.PixelShuffle(4))

    def encode(self, x: Images) -> Tokens:
        return self._to_tokens((self._planes(x) - self.mean) / self.scale)

    def decode(self, tokens: Tokens) -> Images:
        planes = self._to_maps(tokens) * self.scale + self.mean
        soft = interpolate(planes[:, :3], scale_factor=2, mode="bilinear")
        return soft + quickly(self.sharpener, 4 * planes - 2) / 4

    @torch.no_grad()
    def calibrate(self, x: Images) -> None:
        planes = self._planes(x)
        self.mean.copy_(planes.mean(0))
        for kind in slice(3), slice(3, None):
            self.scale[kind] = (planes - self.mean)[:, kind].square().mean().sqrt().clamp(min=0.01)

    def _planes(self, x: Images) -> Float[Tensor, "n 4 _ _"]:
        # Blurred outlines change steadily as an edge moves, so that a concept learns its values in order.
        outlines = avg_pool2d(shrink(edges(x, 0.01), self.side), 3, 1, 1)
        return torch.cat([shrink(x, self.side), outlines], 1)


class Frozen(ImageTokenizer):
    """A user's generator, with its tokens centred and scaled. A run neither trains nor stores its weights."""

    mean: Tensor
    scale: Tensor

    def __init__(self, generator: Generator, side: int, grid: int) -> None:
        with torch.no_grad():
            tokens = generator.encode(blank := torch.zeros(2, 3, side, side))
            if tokens.dim() != 3 or tokens.shape[:2] != (2, grid**2):
                raise InputError(
                    f"with grid {grid}, the generator must encode 2 images as [2, {grid**2}, features], not "
                    f"{list(tokens.shape)}; set the grid to the side of its square of tokens"
                )
            if (drawn := generator.decode(tokens).shape) != blank.shape:
                raise InputError(f"the generator must decode to {list(blank.shape)}, as it encodes, not {list(drawn)}")
        super().__init__(grid, tokens.shape[-1])
        self._encode, self._decode = generator.encode, generator.decode  # a method is not adopted as a submodule
        self.register_buffer("mean", torch.zeros(tokens.shape[-1]))
        self.register_buffer("scale", torch.ones(()))

    @torch.no_grad()
    def calibrate(self, x: Images) -> None:
        tokens = self._encode(x)
        self.mean.copy_(tokens.mean((0, 1)))
        self.scale.copy_((tokens - self.mean).square().mean().sqrt() + 1e-6)

    def encode(self, x: Images) -> Tokens:
        return (self._encode(x).to(x.device) - self.mean) / self.scale

    def decode(self, tokens: Tokens) -> Images:
        return self._decode(tokens * self.scale + self.mean).to(tokens.device)


class Autoencoder(ImageTokenizer):
    """Each block of `stride` x `stride` pixels is a vector of features, from the backbone that RICH has."""

    def __init__(self, side: int, grid: int, width: int, stride: int) -> None:
        cells = side // stride // grid
        super().__init__(grid, width * cells**2, cells)
        self.encoder = nn.Sequential(ConvEncoder(width, side // stride, stride), nn.Conv2d(width, width, 1))
        self.decoder = map_decoder(width, stride)

    def encode(self, x: Images) -> Tokens:
        return self._from_vectors(self.vectors(x))

    def decode(self, tokens: Tokens) -> Images:
        return quickly(self.decoder, self._to_maps(tokens)) + 0.5

    def vectors(self, x: Images) -> Float[Tensor, "n _ _ width"]:
        features = quickly(self.encoder, x).permute(0, 2, 3, 1)
        return layer_norm(features, features.shape[-1:])

    def pretraining_loss(self, vectors: Tensor, x: Images) -> Tensor:
        """The noise keeps the features smooth, and readies the decoder for predictions that are a little off."""
        return _log_error(self.decode(self._from_vectors(vectors + 0.3 * torch.randn_like(vectors))), x)

    def track(self, vectors: Tensor) -> None:
        """Update any running statistics, after a step of pretraining."""

    def _from_vectors(self, vectors: Tensor) -> Tokens:
        return self._to_tokens(vectors.permute(0, 3, 1, 2))


class VQAutoencoder(Autoencoder):
    """A VQ-VAE (van den Oord et al., 2017): each vector is rounded to an entry of a codebook."""

    def __init__(self, side: int, grid: int, width: int, stride: int, codes: int, commitment: float) -> None:
        super().__init__(side, grid, width, stride)
        self.outputs, self.kinds = codes * self.cells**2, {}
        self.quantiser = Quantiser(codes, width, commitment)

    def encode(self, x: Images) -> Tokens:
        return self._from_vectors(self.quantiser(self.vectors(x)))

    def codes(self, tokens: Tokens) -> Int[Tensor, "n tokens blocks"]:
        """The entries that make up each token."""
        return self.quantiser.nearest(tokens.unflatten(-1, (-1, self.cells**2)).mT)

    def logits(self, prediction: Float[Tensor, "*n tokens outputs"]) -> Float[Tensor, "*n tokens blocks codes"]:
        return prediction.unflatten(-1, (self.cells**2, -1))

    def tokens(self, prediction: Float[Tensor, "n tokens outputs"], draw: bool = False) -> Tokens:
        logits, entries = self.logits(prediction), self.quantiser.entries.detach()
        gumbels = -torch.empty_like(logits).exponential_().log() if draw else 0
        chosen = entries[(logits + gumbels).argmax(-1)]
        if logits.requires_grad:  # straight through, for the ablation that does not stop this gradient
            expected = logits.softmax(-1) @ entries
            chosen = chosen + (expected - expected.detach())
        return chosen.mT.flatten(-2)

    def pretraining_loss(self, vectors: Tensor, x: Images) -> Tensor:
        error = _log_error(self.decode(self._from_vectors(self.quantiser(vectors))), x)
        return error + self.quantiser.loss(vectors)

    def track(self, vectors: Tensor) -> None:
        self.quantiser.restart_idle(vectors)


def _log_error(decoded: Images, x: Images) -> Tensor:
    """A Gaussian's negative log-likelihood per pixel, at its best variance and less a constant."""
    return 0.5 * (mse_loss(decoded, x) + 1e-6).log()
