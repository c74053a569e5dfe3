"""The papers' baselines: one vector for the whole image, and a sub-pixel convolutional decoder."""

from typing import Any

import pyro
import pyro.distributions as dist
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import interpolate

from probvc.config import BetaVAEConfig, VAEConfig
from probvc.config.vae import CELLS
from probvc.models.images import Images, as_concepts
from probvc.models.noise import noiseless
from probvc.models.program import Model, given_or_default, plain_in_eval
from probvc.nn.subpixel import convolutional_decoder, deep_decoder, dense_decoder


class VAEModel(Model):
    """p(x, z) = p(z) p(x | z), with a plate over images (dim -1):

        scene_what ~ N(0, I)
        image      ~ likelihood(decoder(scene_what)),  by default N(·, σ² I)

    Args:
        config: The images' side, σ, and the length of scene_what.

    Example:
        >>> VAEModel(VAEConfig(image_size=32))(batch_size=2).shape
        torch.Size([2, 3, 32, 32])
    """

    config: VAEConfig
    _config_class: type[Any] = VAEConfig

    def __init__(self, config: VAEConfig | None = None) -> None:
        super().__init__()
        self.config = given_or_default(config, self._config_class)
        self.decoder = self._decoder()

    def forward(
        self, x: Images | None = None, *, batch_size: int | None = None, pixel_mask: Tensor | None = None
    ) -> Tensor:
        """Score images, or generate some.

        Args:
            x: Images [n, 3, H, W] in [0, 1].
            batch_size: Without `x`, how many images to generate.
            pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.

        Returns:
            The decoded images [..., n, 3, H, W].
        """
        x, count, visible = self.scored_images(x, batch_size, pixel_mask)
        with self.images_plate(count):
            what = pyro.sample("scene_what", self.scene_prior())
            return self.sample_image(self._render(what), x, visible)

    def scene_prior(self) -> dist.Independent:
        """p(scene_what) = N(0, I)."""
        return dist.Normal(next(self.parameters()).new_zeros(self.config.latent_dim), 1.0).to_event(1)

    def _render(self, what: Tensor) -> Tensor:
        image, size = self.decoder(what.reshape(-1, what.shape[-1])), self.config.image_size
        if image.shape[-1] != size:
            image = interpolate(image, size, mode="bilinear", antialias=True)
        return image.contiguous().view(*what.shape[:-1], 3, size, size)

    def _decoder(self) -> nn.Module:
        if self.config.on_grid:
            return convolutional_decoder(self.config.latent_dim // CELLS, self.config.width)
        return dense_decoder(self.config.latent_dim, self.config.width)


class BetaVAEModel(VAEModel):
    """The same p(x, z), with a few latents, each of which serves as one concept. β belongs to the loss alone.

    Args:
        config: The images' side, σ, and the number of latents.

    Example:
        >>> BetaVAEModel()(batch_size=2).shape
        torch.Size([2, 3, 64, 64])
    """

    config: BetaVAEConfig  # type: ignore[assignment]
    _config_class = BetaVAEConfig

    def __init__(self, config: BetaVAEConfig | None = None) -> None:
        super().__init__(config)  # type: ignore[arg-type]

    @plain_in_eval
    def decode(self, concepts: Float[Tensor, "*n latents 1"]) -> Float[Tensor, "*n 3 side side"]:
        """The likeliest images for any latents, swapped or not.

        Args:
            concepts: As `guide.encode` gives them, with any leading dimensions.

        Returns:
            Images in [0, 1].
        """
        image = self._render(as_concepts(concepts, self, self.config.latent_dim, 1).squeeze(-1))
        return noiseless(self.likelihood(image), image).clamp(0, 1)

    def _decoder(self) -> nn.Module:
        return deep_decoder(self.config.latent_dim, self.config.width, self.config.image_size)
