"""VCT with its mask decoder (Yang et al., 2022, section 4.3): each token is one object, or one stretch of scenery."""

from typing import NamedTuple

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import pad

from probvc.config import MaskConfig, MaskTraining, TrainingConfig
from probvc.models.images import Images, as_concepts
from probvc.models.noise import OnePixel, noise, over_images
from probvc.models.program import given_or_default, overridden, plain_in_eval, trained_by_svi
from probvc.models.vct.model import ConceptModel
from probvc.nn.vct.masks import MaskDecoder, pixel_places


class Layers(NamedTuple):
    """A scene before it is blended. Layer 0 is the backdrop, and layer k + 1 is token k."""

    colours: Float[Tensor, "*n layers 3 side side"]
    alphas: Float[Tensor, "*n layers side side"]
    """They sum to 1 in each pixel."""


class MaskModel(ConceptModel):
    """p(x, C), with plates over images (dim -2), and over concepts and then pixels (dim -1):

        concepts   ~ N(0, I)
        rgb_k, a_k = V_D(concepts_k)      for each token alone; rgb_0 is the backdrop, and a_0 = 0
        image      ~ Σ_k softmax(a)_k N(rgb_k, σ² I)      in each pixel

    Given the concepts, pixels are independent and each is drawn on its own, so training may subsample them.

    Args:
        config: The images' side, σ, and the number and width of the tokens.
    """

    places: Tensor
    config: MaskConfig
    settings = MaskTraining()
    """Where the guide's training noise comes from."""

    def __init__(self, config: MaskConfig | None = None) -> None:
        super().__init__()
        self.config = config = given_or_default(config, MaskConfig)
        self.detokenizer = MaskDecoder(config)
        self.backdrop = nn.Parameter(torch.zeros(3))
        self.register_buffer("places", pixel_places(config.image_size), persistent=False)

    def forward(self, x: Images | None = None, *, batch_size: int | None = None) -> Tensor:
        """Score images, or generate some.

        Args:
            x: Images [n, 3, H, W] in [0, 1].
            batch_size: Without `x`, how many images to generate.

        Returns:
            The blended images [..., n, 3, H, W].
        """
        pixels = self.of_pixels(x, batch_size=batch_size, subsample_size=None, sigma=self.config.sigma)
        return self._square(pixels.mean.mT)

    @trained_by_svi
    def of_pixels(
        self, x: Images | None, *, batch_size: int | None = None, subsample_size: int | None, sigma: float
    ) -> dist.MixtureSameFamily:
        """The same model, on so many pixels chosen at random. Pyro scales their log-density up to the whole image's.

        Args:
            x: Images [n, 3, H, W] in [0, 1].
            batch_size: Without `x`, how many images to generate.
            subsample_size: The pixels of each image; None for all.
            sigma: In place of `config.sigma`.

        Returns:
            The distribution of those pixels, with batch shape [n, pixels] and event shape [3].
        """
        x, count, _ = self.scored_images(x, batch_size)
        with self.images_plate(count):
            with self.concepts_plate():
                concepts = pyro.sample("concepts", self.concept_prior())
            with pyro.plate("pixels", len(self.places), subsample_size, dim=-1) as at:
                assert at is not None
                pixels = self.mixture(concepts, at, sigma)
                pyro.sample("image", pixels, obs=None if x is None else x.flatten(2).mT[:, at])
        return pixels

    def concept_prior(self) -> dist.Independent:
        """p(concepts) = N(0, I), for each token."""
        return dist.Normal(self.backdrop.new_zeros(self.config.token_width), 1.0).to_event(1)

    def configure(self, training: TrainingConfig) -> None:
        if isinstance(training, MaskTraining):
            self.settings = training

    def mixture(self, concepts: Tensor, at: Tensor | slice, sigma: float) -> dist.MixtureSameFamily:
        """p(x | C) for the pixels `at`, which are counted in reading order.

        A subclass's `likelihood` is given each layer's colour as an image of one pixel, and sets its own scale.
        """
        colours, logits = self.detokenizer(concepts, self.places[at])
        colours = torch.cat([self.backdrop.expand(*colours.shape[:-2], 1, 3), colours], -2)
        owner = dist.Categorical(logits=pad(logits, (1, 0)))
        if overridden(self, "likelihood"):
            images = colours[..., None, None]
            return dist.MixtureSameFamily(owner, OnePixel(over_images(self.likelihood(images), images)))
        return dist.MixtureSameFamily(owner, noise(self.config.likelihood, colours, sigma).to_event(1))

    @plain_in_eval
    def decode(self, concepts: Float[Tensor, "*n concepts width"]) -> Float[Tensor, "*n 3 side side"]:
        """The images of any number of tokens, from whatever scenes, in any order.

        Args:
            concepts: As `guide.encode` gives them.

        Returns:
            Images in [0, 1].
        """
        concepts = as_concepts(concepts, self, None, self.config.token_width)
        return self._square(self.mixture(concepts, slice(None), self.config.sigma).mean.mT).clamp(0, 1)

    @plain_in_eval
    def layers(self, concepts: Float[Tensor, "*n concepts width"]) -> Layers:
        """What `decode` blends.

        Args:
            concepts: As `guide.encode` gives them.

        Returns:
            The colours and the alpha of the backdrop, and of each token.
        """
        concepts = as_concepts(concepts, self, None, self.config.token_width)
        pixels = self.mixture(concepts, slice(None), self.config.sigma)
        colours, alphas = pixels.component_distribution.mean.movedim(-3, -1), pixels.mixture_distribution.probs.mT
        return Layers(self._square(colours).clamp(0, 1), self._square(alphas))

    def owners(self, concepts: Float[Tensor, "n concepts width"], x: Tensor) -> Float[Tensor, "n layers side side"]:
        """p(layer | C, x) in each pixel: its alpha times the likelihood of its colour there, normalised."""
        pixels = self.mixture(concepts, slice(None), self.config.sigma)
        fits = pixels.component_distribution.log_prob(x.flatten(2).mT[:, :, None])
        return self._square((pixels.mixture_distribution.logits + fits).softmax(-1).mT)

    def _square(self, pixels: Tensor) -> Tensor:
        return pixels.unflatten(-1, (self.config.image_size, self.config.image_size))
