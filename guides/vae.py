"""The baseline VAE's guide, on the same scene encoder as RICH's."""

import pyro
from torch import Tensor, nn

from probvc.distributions import Estimate, ladder
from probvc.guides.base import Guide
from probvc.models.images import Images
from probvc.models.vae import VAEModel
from probvc.nn.networks import ConvEncoder


class VAEGuide(Guide):
    """q(z | x), a diagonal Gaussian:

        scene_what ~ q(what | x) ∝ N(what; 0, I) · N(what; loc(x), 1 / precision(x))

    Args:
        model: The model whose prior it uses.
    """

    model: VAEModel

    def __init__(self, model: VAEModel) -> None:
        super().__init__(model)
        config = model.config
        self.encoder = ConvEncoder(config.width)
        self.head = nn.Linear(config.width * self.encoder.grid**2, 2 * config.latent_dim)
        nn.init.normal_(self.head.weight, std=0.02)

    def forward(
        self, x: Images | None = None, *, batch_size: int | None = None, pixel_mask: Tensor | None = None
    ) -> Tensor:
        """Draw a latent for each image.

        Args:
            x: Images [n, 3, H, W] in [0, 1].
            batch_size: Only so that model and guide take the same arguments. If given, it must be n.
            pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.

        Returns:
            scene_what [n, latent_dim].
        """
        x = self.observed_images(x, batch_size, pixel_mask)
        # The head has thousands of inputs, so Adam's steps would swing an unscaled output wildly.
        loc, log_precision = (0.2 * self.head(self.encoder(x).flatten(1))).chunk(2, -1)
        with self.model.images_plate(len(x)):
            estimate = Estimate(loc, (log_precision + 2).clamp(max=12))
            what = pyro.sample("scene_what", ladder(self.model.scene_prior(), estimate))
            self.sample_own(self.model.image_latents(), x)
        return what
