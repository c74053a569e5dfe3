"""VCT's generative half (Yang et al., 2022): concept tokens, and the image that they decode to."""

from contextlib import AbstractContextManager, nullcontext

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from pyro import poutine
from torch import Tensor

from probvc import generators
from probvc.config import MaskConfig, TrainingConfig, VCTConfig, VCTTraining
from probvc.distributions import ImageNormal
from probvc.models.images import Images, as_concepts
from probvc.models.noise import noiseless
from probvc.models.program import Model, given_or_default, plain_in_eval, trained_by_svi
from probvc.models.vct.prior import ConceptPrior
from probvc.nn.vct.concepts import ConceptDetokenizer
from probvc.nn.vct.image_tokenizers import Autoencoder, Frozen, ImageTokenizer, Patches, Tokens, VQAutoencoder

Prediction = Float[Tensor, "*n tokens outputs"]

_TOKEN_NOISE = 0.5  # τ, for tokens whose standard deviation is about 1


class ConceptModel(Model):
    """The plates of both of VCT's models."""

    config: VCTConfig | MaskConfig

    @property
    def images_dim(self) -> int:
        return -2

    def concepts_plate(self) -> pyro.plate:
        return pyro.plate("slots", self.config.concepts, dim=-1)


class VCTModel(ConceptModel):
    """p(x, C), with plates over images (dim -2) and concepts (dim -1):

        concepts ~ a mixture of Gaussians, for each token
        I_T(x)   ~ N(V_D(concepts), τ² I)      or, with a VQ-VAE,      codes ~ Categorical(V_D(concepts))
        image    ~ N(I_D(V_D(concepts)), σ² I)

    V_D is `detokenizer`, and I_T and I_D are `image_tokenizer.encode` and `.decode`. In `train` mode each site is
    scaled by its weight in the loss, so that Pyro's ELBO with `VCTGuide` is the whole of it.

    Args:
        config: The image tokenizer, and the number and width of the concept tokens.
    """

    config: VCTConfig
    settings = VCTTraining()
    """Where the weights of the loss come from."""

    def __init__(self, config: VCTConfig | None = None) -> None:
        super().__init__()
        self.config = config = given_or_default(config, VCTConfig)
        self.prior = ConceptPrior(config)
        self.image_tokenizer = _image_tokenizer(config)
        self.detokenizer = ConceptDetokenizer(config, self.image_tokenizer.outputs)

    def forward(self, x: Images | None = None, *, batch_size: int | None = None, progress: float = 1.0) -> Tensor:
        """Score images, or generate some.

        Args:
            x: Images [n, 3, H, W] in [0, 1].
            batch_size: Without `x`, how many images to generate.
            progress: The share of training that is done. Penalties that acted from the first step would leave the
                tokens empty, so they come in by degrees.

        Returns:
            The decoded images [..., n, 3, H, W].
        """
        x, count, _ = self.scored_images(x, batch_size)
        with torch.no_grad():
            tokens = None if x is None or self.config.joint else self.image_tokenizer.encode(x)
        with self.images_plate(count):
            return self.sample_pixels(self._sample_tokens(tokens, progress), x)

    @trained_by_svi
    def of_tokens(self, tokens: Tokens, *, progress: float = 1.0) -> Prediction:
        """The same model, stopped at the image tokens. They alone teach the concepts, and are far quicker to draw.

        Args:
            tokens: From `image_tokenizer.encode`.
            progress: As for `forward`.

        Returns:
            What the concepts predict of each token: its features, or the logits of its codes.
        """
        with self.images_plate(len(tokens)):
            return self._sample_tokens(tokens, progress)

    def _sample_tokens(self, tokens: Tensor | None, progress: float) -> Prediction:
        with self.concepts_plate():
            with self.weighted(self.rate_weight(progress)):
                concepts = pyro.sample("concepts", prior := self.concept_prior())
            if self.training and not (self.config.noise or self.config.retired):
                with self.weighted(self.settings.rate_weight):  # with no rate, the prior must still learn the tokens
                    pyro.factor("prior", prior.log_prob(concepts.detach()))
        prediction = self._detokenize(concepts)
        for name, likelihood, observed in self._token_sites(prediction.unsqueeze(-3), tokens):
            with self.weighted(1 / likelihood.event_shape.numel() / max(1, len(self.image_tokenizer.kinds))):
                pyro.sample(name, likelihood, obs=observed)
        return prediction

    def sample_pixels(self, prediction: Prediction, x: Tensor | None) -> Tensor:
        """The site `image`, inside `images_plate`. In training it teaches I_D alone, unless that is trained jointly."""
        image = self._paint(prediction.detach() if self.training and self.image_tokenizer.kinds else prediction)
        if isinstance(self.image_tokenizer, VQAutoencoder):
            return image
        with self.weighted(1 / image.shape[-3:].numel()):
            return self.sample_image(image.unsqueeze(-4), None if x is None else x[:, None]).squeeze(-4)

    @plain_in_eval
    def decode(self, concepts: Float[Tensor, "*n concepts width"]) -> Float[Tensor, "*n 3 side side"]:
        """The likeliest images for any concept tokens, swapped or not.

        Args:
            concepts: As `guide.encode` gives them, with any leading dimensions.

        Returns:
            Images in [0, 1].
        """
        concepts = as_concepts(concepts, self, self.config.concepts, self.config.token_width)
        image = self._paint(self._detokenize(concepts))
        return noiseless(self.likelihood(image), image).clamp(0, 1)

    def concept_prior(self) -> dist.TorchDistribution:
        """p(concepts): a learned mixture of Gaussians for each token."""
        return self.prior()

    def configure(self, training: TrainingConfig) -> None:
        if isinstance(training, VCTTraining):
            self.settings = training

    def rate_weight(self, progress: float) -> float:
        """The weight of the site `concepts`, in model and guide alike. Tokens without noise have no rate."""
        return self.settings.rate_weight * self.settings.pressure(progress) if self.config.noise else 0.0

    def weighted(self, weight: float) -> AbstractContextManager[object]:
        """In `train` mode, scale the sites inside by `weight`."""
        if not self.training or self.config.retired:
            return nullcontext()
        return poutine.scale(scale=weight) if weight else poutine.mask(mask=False)

    def _token_sites(
        self, prediction: Tensor, tokens: Tensor | None
    ) -> list[tuple[str, dist.TorchDistribution, Tensor | None]]:
        """Each site's name, likelihood and observed value."""
        tokenizer = self.image_tokenizer
        if isinstance(tokenizer, VQAutoencoder):
            codes = None if tokens is None else tokenizer.codes(tokens)[:, None]
            return [("codes", dist.Categorical(logits=tokenizer.logits(prediction)).to_event(2), codes)]
        if tokens is None or not tokenizer.kinds:  # an image is drawn from the prediction itself
            return []
        sizes = list(tokenizer.kinds.values())
        likelihoods = (ImageNormal(kind, _TOKEN_NOISE) for kind in prediction.unsqueeze(-3).split(sizes, -1))
        return list(zip(tokenizer.kinds, likelihoods, tokens[:, None, None].split(sizes, -1), strict=True))

    def _detokenize(self, concepts: Tensor) -> Prediction:
        prediction: Tensor = self.detokenizer(concepts.reshape(-1, *concepts.shape[-2:]))
        return prediction.view(*concepts.shape[:-2], *prediction.shape[1:])

    def _paint(self, prediction: Prediction) -> Tensor:
        image = self.image_tokenizer.decode(self.image_tokenizer.tokens(prediction.reshape(-1, *prediction.shape[-2:])))
        return image.reshape(*prediction.shape[:-2], *image.shape[1:]).contiguous()


def _image_tokenizer(config: VCTConfig) -> ImageTokenizer:
    side, grid, width = config.image_size, config.grid, config.width
    if config.generator is not None:
        return Frozen(generators.find(config.generator), side, grid)
    if config.tokenizer == "patch":
        return Patches(side, grid, width)
    if config.tokenizer == "vq":
        return VQAutoencoder(side, grid, width, config.stride, config.codes, config.commitment)
    autoencoder = Autoencoder(side, grid, width, config.stride)
    if config.joint:  # its two halves share no tokens, so only the pixels are observed
        autoencoder.kinds = {}
    return autoencoder
