"""The baselines' guides, on the same scene encoder as RICH's."""

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from probvc.config.vae import CELLS
from probvc.distributions import Estimate, ladder
from probvc.errors import need
from probvc.guides.base import Guide
from probvc.guides.vct.guide import ConceptGuide
from probvc.models.images import Images
from probvc.models.program import plain_in_eval
from probvc.models.vae import BetaVAEModel, VAEModel
from probvc.nn.networks import ConvEncoder

_LEAST_VARIANCE = 0.01  # of an active latent's mean over the images (Burda et al., 2016)


class VAEGuide(Guide):
    """q(z | x), a diagonal Gaussian:

        scene_what ~ q(what | x) ∝ N(what; 0, I) · N(what; loc(x), 1 / precision(x))

    Args:
        model: The model whose prior it uses.
    """

    model: VAEModel

    def __init__(self, model: VAEModel) -> None:
        need(model, VAEModel, "a VAEGuide needs a VAEModel")
        super().__init__(model)
        self.encoder, self.head = self._networks()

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
        with self.model.images_plate(len(x)):
            what = pyro.sample("scene_what", self._scene_posterior(x))
            self.sample_own(self.model.image_latents(), x)
        return what

    def _scene_posterior(self, x: Tensor) -> dist.Independent:
        loc, log_precision = self._read(x).chunk(2, -1)
        return ladder(self.model.scene_prior(), Estimate(loc, (log_precision + 2).clamp(max=12)))

    def _read(self, x: Tensor) -> Tensor:
        if self.model.config.on_grid:
            return self.head(self.encoder(x)).flatten(1)
        # A dense head has thousands of inputs, so Adam's steps would swing an unscaled output wildly.
        return 0.2 * self.head(self.encoder(x).flatten(1))

    def _networks(self) -> tuple[ConvEncoder, nn.Module]:
        config = self.model.config
        encoder = ConvEncoder(config.width)
        if config.on_grid:
            return encoder, nn.Conv2d(config.width, 2 * config.latent_dim // CELLS, 3, padding=1)
        head = nn.Linear(config.width * CELLS, 2 * config.latent_dim)
        nn.init.normal_(head.weight, std=0.02)
        return encoder, head


class BetaVAEGuide(VAEGuide, ConceptGuide):
    """The same q(z | x). Each latent's mean is a concept token of width 1, so whatever takes VCT's takes these.

    Args:
        model: The model whose prior it uses.

    Example:
        >>> BetaVAEGuide(BetaVAEModel()).encode(torch.rand(2, 3, 64, 64)).shape
        torch.Size([2, 10, 1])
    """

    point_mass = False
    model: BetaVAEModel  # type: ignore[assignment]
    centre: Tensor
    variance: Tensor

    def __init__(self, model: BetaVAEModel) -> None:
        need(model, BetaVAEModel, "a BetaVAEGuide needs a BetaVAEModel")
        super().__init__(model)
        self.register_buffer("variance", torch.ones(model.config.latent_dim))
        self.register_buffer("centre", torch.zeros(model.config.latent_dim))

    @plain_in_eval
    def encode(self, x: Images) -> Float[Tensor, "n latents 1"]:
        """The posterior means of some images.

        Args:
            x: Images [n, 3, H, W] in [0, 1].

        Returns:
            The means. A latent that hardly varies is held at its average, which the decoder may use as a bias.
        """
        return super()._scene_posterior(self.observed_images(x)).mean.where(self._active(), self.centre)[..., None]

    def groups(self) -> list[list[int]]:
        """The concepts that can be swapped.

        Returns:
            For each active latent, a list of its number.
        """
        return self._active().nonzero().tolist()

    @torch.no_grad()
    def follow(self, means: Float[Tensor, "n latents"]) -> None:
        """Move `centre` and `variance` toward those of a training batch's posterior means."""
        if len(means) > 1 and means.isfinite().all():
            self.centre.lerp_(means.mean(0), 0.05)
            self.variance.lerp_(means.var(0), 0.05)

    def _active(self) -> Bool[Tensor, " latents"]:
        return self.variance > _LEAST_VARIANCE

    def _scene_posterior(self, x: Tensor) -> dist.Independent:
        q = super()._scene_posterior(x)
        return dist.Normal(self.tracking(q.mean, lambda: self.follow(q.mean.flatten(0, -2))), q.stddev).to_event(1)

    def _read(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x).flatten(1))

    def _networks(self) -> tuple[ConvEncoder, nn.Module]:
        width, latents = self.model.config.width, self.model.config.latent_dim
        head = nn.Sequential(nn.Linear(width * 4 * 4, 4 * width), nn.SiLU(), nn.Linear(4 * width, 2 * latents))
        return ConvEncoder(width, grid=4, stride=16), head
