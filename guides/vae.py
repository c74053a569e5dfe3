"""The baseline VAE's guide, on the same scene encoder as RICH's."""

import pyro
from torch import Tensor, nn

from probvc.distributions import Estimate, ladder
from probvc.models.images import Images
from probvc.models.program import Program, observed_images
from probvc.models.vae import VAEModel
from probvc.nn.networks import ConvEncoder


class VAEGuide(Program):
    """q(scene_what | x), a diagonal Gaussian."""

    amortised = True

    def __init__(self, model: VAEModel) -> None:
        super().__init__()
        self.model = model
        config = model.config
        self.encoder = ConvEncoder(config.width)
        self.head = nn.Linear(config.width * self.encoder.grid**2, 2 * config.latent_dim)
        nn.init.normal_(self.head.weight, std=0.02)

    def forward(
        self, x: Images | None = None, *, batch_size: int | None = None, pixel_mask: Tensor | None = None
    ) -> Tensor:
        x = observed_images(self, x, batch_size, pixel_mask)
        # The head has thousands of inputs, so Adam's steps would swing an unscaled output wildly.
        loc, log_precision = (0.2 * self.head(self.encoder(x).flatten(1))).chunk(2, -1)
        with self.model.images_plate(len(x)):
            estimate = Estimate(loc, (log_precision + 2).clamp(max=12))
            what: Tensor = pyro.sample("scene_what", ladder(self.model.scene_prior(), estimate))
        return what
