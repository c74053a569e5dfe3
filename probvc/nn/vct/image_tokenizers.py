"""Image tokenizers: from pixels to a square grid of tokens, and back (VCT's I_T and I_D)."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Self

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, batch_norm, mse_loss, pixel_unshuffle

from probvc.errors import InputError
from probvc.generators import Generator
from probvc.nn.codebook import Quantiser
from probvc.nn.networks import Residual, edges

Images = Float[Tensor, "n 3 side side"]
Tokens = Float[Tensor, "n tokens features"]


class ImageTokenizer(nn.Module, ABC):
    """Each image becomes `grid` x `grid` tokens, in reading order."""

    def __init__(self, grid: int, streams: tuple[int, ...]) -> None:
        super().__init__()
        self.grid = grid
        self.streams = streams
        """A token's features fall into runs of these lengths, and no concept reads more than one run."""
        self.outputs = sum(streams)
        """How many numbers make up a prediction of one token."""

    @abstractmethod
    def encode(self, x: Images) -> Tokens: ...

    @abstractmethod
    def decode(self, tokens: Tokens) -> Images: ...

    def tokens(self, prediction: Float[Tensor, "n tokens outputs"], draw: bool = False) -> Tokens:
        """The tokens that a prediction stands for: the likeliest, or with `draw` a sample of any discrete choice."""
        return prediction

    def pretraining_loss(self, x: Images) -> tuple[Tensor, Tensor]:
        """What a tokenizer with weights minimises before it is frozen, and the features to pass to `track`."""
        return _log_error(self.decode(tokens := self.encode(x)), x), tokens

    def calibrate(self, x: Images) -> None:
        """Take any statistics that are fixed before training."""

    def running_statistics(self) -> list[Tensor]:
        """The buffers that `pretraining_loss` moves by itself, which differ between ranks until they are averaged."""
        return []

    def track(self, features: Tensor) -> None:
        """Update any running statistics, after a step of pretraining."""

    def _to_tokens(self, maps: Float[Tensor, "n channels _ _"]) -> Tokens:
        return rearrange(maps, "n c (y i) (x j) -> n (y x) (c i j)", y=self.grid, x=self.grid)

    def _to_maps(self, tokens: Tokens, cells: int) -> Float[Tensor, "n channels _ _"]:
        """Undo `_to_tokens`, where each token holds `cells` x `cells` places of the maps."""
        return rearrange(tokens, "n (y x) (c i j) -> n c (y i) (x j)", y=self.grid, i=cells, j=cells)


class Patches(ImageTokenizer):
    """Each token is a square of pixels, as in a vision transformer."""

    def __init__(self, side: int, grid: int) -> None:
        self.cells = side // grid
        super().__init__(grid, (3 * self.cells**2,))

    def encode(self, x: Images) -> Tokens:
        return self._to_tokens(2 * x - 1)

    def decode(self, tokens: Tokens) -> Images:
        return (self._to_maps(tokens, self.cells) + 1) / 2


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
        super().__init__(grid, (tokens.shape[-1],))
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
    """Each 8 x 8 block is its mean colour, and learned and blurred features of its outlines, blind to colour.

    In an ordinary autoencoder every feature is a colour times a shape, and concepts tend to mix the two.
    """

    STRIDE = 8
    _LEARNED, _BLURRED = 12, 4
    mean: Tensor
    variance: Tensor

    def __init__(self, side: int, grid: int, width: int) -> None:
        self.cells, features = side // grid // self.STRIDE, self._LEARNED + self._BLURRED
        super().__init__(grid, (3 * self.cells**2, features * self.cells**2))
        halvings = nn.Conv2d(1, width // 2, 6, 4, 1), nn.ReLU(), nn.Conv2d(width // 2, width, 4, 2, 1), nn.ReLU()
        self.outline_encoder = nn.Sequential(*halvings, nn.Conv2d(width, self._LEARNED, 1))
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("variance", torch.ones(features))
        self.decoder = nn.Sequential(
            *(nn.Conv2d(3 + features, 2 * width, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(2 * width, 4 * (2 * width // 3), 1), nn.PixelShuffle(2), nn.ReLU()),
            *(nn.Conv2d(2 * width // 3, width, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(width, 3 * 4**2, 1), nn.PixelShuffle(4)),
        )

    def encode(self, x: Images) -> Tokens:
        outlines = self._weighted(batch_norm(self._outlines(x), self.mean, self.variance))
        return self._to_tokens(torch.cat([self._colours(x), outlines], 1))

    def decode(self, tokens: Tokens) -> Images:
        return self.decoder(_channels_last(self._to_maps(tokens, self.cells))) + 0.5

    def pretraining_loss(self, x: Images) -> tuple[Tensor, Tensor]:
        features = self._outlines(x)
        # The noise keeps the features smooth, and readies the decoder for predictions that are a little off.
        parts = (self._colours(x), 0.09), (self._weighted(batch_norm(features, None, None, training=True)), 0.3)
        noisy = torch.cat([part + noise * torch.randn_like(part) for part, noise in parts], 1)
        return _log_error(self.decoder(_channels_last(noisy)) + 0.5, x), features

    def track(self, features: Tensor) -> None:
        batch_norm(features, self.mean, self.variance, training=True)

    def _colours(self, x: Images) -> Tensor:
        return 9 * (avg_pool2d(x, self.STRIDE) - 0.5)  # the gain weighs colour against the outlines

    def _outlines(self, x: Images) -> Tensor:
        outlines = edges(x, 0.01)
        # Sharp features come and go as an edge moves. Blurred ones change steadily, so concepts learn an order.
        blurred = avg_pool2d(avg_pool2d(avg_pool2d(outlines, self.STRIDE // 2), 3, 1, 1), 3, 1, 1)
        return torch.cat([self.outline_encoder(_channels_last(2 * outlines)), pixel_unshuffle(10 * blurred, 2)], 1)

    def _weighted(self, standard: Tensor) -> Tensor:
        return torch.cat([standard[:, : self._LEARNED], 2.5 * standard[:, self._LEARNED :]], 1)


class VQAutoencoder(ImageTokenizer):
    """A VQ-VAE (van den Oord et al., 2017): each 4 x 4 block is one entry of a codebook."""

    STRIDE = 4

    def __init__(self, side: int, grid: int, width: int, codes: int, commitment: float) -> None:
        self.cells = side // grid // self.STRIDE
        super().__init__(grid, (width * self.cells**2,))
        self.outputs = codes * self.cells**2
        down = nn.Conv2d(3, width, 4, 2, 1), nn.ReLU(), nn.Conv2d(width, width, 4, 2, 1)
        self.encoder = nn.Sequential(*down, _residual(width), _residual(width))
        self.quantiser = Quantiser(codes, width, commitment)
        self.decoder = nn.Sequential(
            *(_residual(width), _residual(width), nn.ReLU()),
            *(nn.ConvTranspose2d(width, width, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(width, 3, 4, 2, 1)),
        )

    def encode(self, x: Images) -> Tokens:
        return self._to_tokens(self.quantiser(self._features(x)).permute(0, 3, 1, 2))

    def decode(self, tokens: Tokens) -> Images:
        return self.decoder(_channels_last(self._to_maps(tokens, self.cells))) + 0.5

    def codes(self, tokens: Tokens) -> Int[Tensor, "n tokens blocks"]:
        """The entries that make up each token."""
        return self.quantiser.nearest(tokens.unflatten(-1, (-1, self.cells**2)).mT)

    def logits(self, prediction: Float[Tensor, "*n tokens outputs"]) -> Float[Tensor, "*n tokens blocks codes"]:
        return prediction.unflatten(-1, (self.cells**2, -1))

    def tokens(self, prediction: Float[Tensor, "n tokens outputs"], draw: bool = False) -> Tokens:
        logits, entries = self.logits(prediction), self.quantiser.entries
        gumbels = -torch.empty_like(logits).exponential_().log() if draw else 0
        chosen = entries[(logits + gumbels).argmax(-1)]
        if logits.requires_grad:  # straight through, for the ablation that does not stop this gradient
            expected = logits.softmax(-1) @ entries
            chosen = chosen + (expected - expected.detach())
        return chosen.mT.flatten(-2)

    def pretraining_loss(self, x: Images) -> tuple[Tensor, Tensor]:
        features = self._features(x)
        decoded = self.decoder(self.quantiser(features).permute(0, 3, 1, 2)) + 0.5
        return mse_loss(decoded, x) + self.quantiser.loss(features), features

    def track(self, features: Tensor) -> None:
        self.quantiser.restart_idle(features)

    def _features(self, x: Images) -> Float[Tensor, "n _ _ width"]:
        return self.encoder(_channels_last(2 * x - 1)).permute(0, 2, 3, 1)


class PublishedVQAutoencoder(VQAutoencoder):
    """The VQ-VAE of VCT's authors. It has batch norms and a tanh, and leaves a dead code dead."""

    def __init__(self, side: int, grid: int, width: int, codes: int, commitment: float) -> None:
        super().__init__(side, grid, width, codes, commitment)
        norm = partial(nn.BatchNorm2d, width)

        def normed_residual() -> Residual:
            first, second = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 1)
            return Residual(nn.ReLU(), first, norm(), nn.ReLU(), second)

        self.encoder = nn.Sequential(
            *(nn.Conv2d(3, width, 4, 2, 1), norm(), nn.ReLU(), nn.Conv2d(width, width, 4, 2, 1), norm(), nn.ReLU()),
            *(normed_residual(), norm(), normed_residual(), last := norm()),
        )
        self.decoder = nn.Sequential(
            *(_residual(width), norm(), _residual(width), nn.ConvTranspose2d(width, width, 4, 2, 1), norm()),
            *(nn.ReLU(), nn.ConvTranspose2d(width, 3, 4, 2, 1), nn.Tanh()),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
        nn.init.constant_(last.weight, 1 / 40)  # so that the features start at the scale of the codes
        nn.init.normal_(self.quantiser.entries, std=0.02)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Its batch norms follow the data in `pretraining_loss` alone, since it is frozen afterwards."""
        return super().train(False)

    def decode(self, tokens: Tokens) -> Images:
        return (self.decoder(_channels_last(self._to_maps(tokens, self.cells))) + 1) / 2

    def pretraining_loss(self, x: Images) -> tuple[Tensor, Tensor]:
        super().train(True)
        features = self._features(x)
        error = mse_loss(self.decoder(self.quantiser(features).permute(0, 3, 1, 2)), 2 * x - 1)
        self.eval()
        return error + self.quantiser.loss(features, _norm_of_squares), features

    def running_statistics(self) -> list[Tensor]:
        return [buffer for name, buffer in self.named_buffers() if "running" in name]

    def track(self, features: Tensor) -> None:
        pass


def _norm_of_squares(vectors: Tensor, targets: Tensor) -> Tensor:
    return (vectors - targets).square().norm(dim=-1).mean()


def _channels_last(maps: Tensor) -> Tensor:
    """Convolutions are faster so. Their weights must stay contiguous, or Pyro's optimisers would step a copy."""
    return maps.to(memory_format=torch.channels_last)


def _log_error(decoded: Images, x: Images) -> Tensor:
    """A Gaussian's negative log-likelihood per pixel, at its best variance and less a constant."""
    return 0.5 * (mse_loss(decoded, x) + 1e-6).log()


def _residual(width: int) -> Residual:
    return Residual(nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 1))
