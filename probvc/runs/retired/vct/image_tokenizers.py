"""The image tokenizers of runs before format 5."""

from functools import partial
from typing import Self

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, batch_norm, pixel_unshuffle

from probvc.nn.networks import Residual, edges
from probvc.nn.vct import image_tokenizers as today
from probvc.nn.vct.image_tokenizers import Images, ImageTokenizer, Tokens


class Patches(ImageTokenizer):
    """Each token is a square of pixels, as in a vision transformer."""

    def __init__(self, side: int, grid: int) -> None:
        super().__init__(grid, 3 * (side // grid) ** 2, side // grid)

    def encode(self, x: Images) -> Tokens:
        return self._to_tokens(2 * x - 1)

    def decode(self, tokens: Tokens) -> Images:
        return (self._to_maps(tokens) + 1) / 2


class Autoencoder(ImageTokenizer):
    """Each 8 x 8 block is its mean colour, and learned and blurred features of its outlines, blind to colour.

    In an ordinary autoencoder every feature is a colour times a shape, and concepts tend to mix the two.
    """

    STRIDE = 8
    _LEARNED, _BLURRED = 12, 4
    mean: Tensor
    variance: Tensor

    def __init__(self, side: int, grid: int, width: int) -> None:
        cells, features = side // grid // self.STRIDE, self._LEARNED + self._BLURRED
        super().__init__(grid, (3 + features) * cells**2, cells)
        self.streams = 3 * cells**2, features * cells**2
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
        return self.decoder(self._to_maps(tokens)) + 0.5

    def _colours(self, x: Images) -> Tensor:
        return 9 * (avg_pool2d(x, self.STRIDE) - 0.5)  # the gain weighs colour against the outlines

    def _outlines(self, x: Images) -> Tensor:
        outlines = edges(x, 0.01)
        # Sharp features come and go as an edge moves. Blurred ones change steadily, so concepts learn an order.
        blurred = avg_pool2d(avg_pool2d(avg_pool2d(outlines, self.STRIDE // 2), 3, 1, 1), 3, 1, 1)
        return torch.cat([self.outline_encoder(2 * outlines), pixel_unshuffle(10 * blurred, 2)], 1)

    def _weighted(self, standard: Tensor) -> Tensor:
        return torch.cat([standard[:, : self._LEARNED], 2.5 * standard[:, self._LEARNED :]], 1)


class VQAutoencoder(today.VQAutoencoder):
    """A VQ-VAE (van den Oord et al., 2017): each 4 x 4 block is one entry of a codebook."""

    def __init__(self, side: int, grid: int, width: int, codes: int, commitment: float) -> None:
        super().__init__(side, grid, width, 4, codes, commitment)
        down = nn.Conv2d(3, width, 4, 2, 1), nn.ReLU(), nn.Conv2d(width, width, 4, 2, 1)
        self.encoder = nn.Sequential(*down, _residual(width), _residual(width))
        self.decoder = nn.Sequential(
            *(_residual(width), _residual(width), nn.ReLU()),
            *(nn.ConvTranspose2d(width, width, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(width, 3, 4, 2, 1)),
        )

    def vectors(self, x: Images) -> Float[Tensor, "n _ _ width"]:
        return self.encoder(2 * x - 1).permute(0, 2, 3, 1)


class PublishedVQAutoencoder(VQAutoencoder):
    """The VQ-VAE of VCT's authors. It has batch norms and a tanh."""

    def __init__(self, side: int, grid: int, width: int, codes: int, commitment: float) -> None:
        super().__init__(side, grid, width, codes, commitment)
        norm = partial(nn.BatchNorm2d, width)

        def normed_residual() -> Residual:
            first, second = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 1)
            return Residual(nn.ReLU(), first, norm(), nn.ReLU(), second)

        self.encoder = nn.Sequential(
            *(nn.Conv2d(3, width, 4, 2, 1), norm(), nn.ReLU(), nn.Conv2d(width, width, 4, 2, 1), norm(), nn.ReLU()),
            *(normed_residual(), norm(), normed_residual(), norm()),
        )
        self.decoder = nn.Sequential(
            *(_residual(width), norm(), _residual(width), nn.ConvTranspose2d(width, width, 4, 2, 1), norm()),
            *(nn.ReLU(), nn.ConvTranspose2d(width, 3, 4, 2, 1), nn.Tanh()),
        )
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Its batch norms are frozen."""
        return super().train(False)

    def decode(self, tokens: Tokens) -> Images:
        return (self.decoder(self._to_maps(tokens)) + 1) / 2


def _residual(width: int) -> Residual:
    return Residual(nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 1))
