"""The RICH paper's baseline: one vector for the whole scene, and a sub-pixel convolutional decoder."""

import pyro
import pyro.distributions as dist
from torch import Tensor, nn
from torch.nn.functional import interpolate

from probvc.config import VAEConfig
from probvc.models.images import Images
from probvc.models.program import Model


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

    def __init__(self, config: VAEConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or VAEConfig()
        width = config.width
        self.decoder = nn.Sequential(
            *(nn.Linear(config.latent_dim, width * 8 * 8), nn.Unflatten(-1, (width, 8, 8))),
            *(*_upsample(width, width, 2), *_upsample(width, width // 2, 2), *_upsample(width // 2, 3, 4)),
        )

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
        size = self.config.image_size
        x, count, visible = self.scored_images(x, batch_size, pixel_mask)
        with self.images_plate(count):
            what = pyro.sample("scene_what", self.scene_prior())
            image = self.decoder(what.flatten(0, -2))
            if image.shape[-1] != size:
                image = interpolate(image, size, mode="bilinear", antialias=True)
            image = image.contiguous().unflatten(0, what.shape[:-1])
            return self.sample_image(image, x, visible)

    def scene_prior(self) -> dist.Independent:
        return dist.Normal(next(self.parameters()).new_zeros(self.config.latent_dim), 1.0).to_event(1)


def _upsample(inputs: int, outputs: int, factor: int) -> tuple[nn.Module, ...]:
    """An activation, then a sub-pixel convolution (Shi et al., 2016)."""
    return nn.SiLU(), nn.Conv2d(inputs, outputs * factor**2, 3, padding=1), nn.PixelShuffle(factor)
