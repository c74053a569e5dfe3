"""VCT's generative half (Yang et al., 2022): concept tokens, and the image that they decode to."""

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from probvc import generators
from probvc.config import MaskConfig, VCTConfig
from probvc.models.images import Images, as_concepts
from probvc.models.noise import noiseless
from probvc.models.program import Model, given_or_default, plain_in_eval
from probvc.nn.vct.concepts import ConceptDetokenizer
from probvc.nn.vct.image_tokenizers import (
    Autoencoder,
    Frozen,
    ImageTokenizer,
    Patches,
    PublishedVQAutoencoder,
    VQAutoencoder,
)
from probvc.nn.vct.principal import GatedDetokenizer, PrincipalComponents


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

        concepts ~ N(0, diag(power + noise²))
        image    ~ N(I_D(V_D(concepts)), σ² I)      or, with a VQ-VAE,      codes ~ Categorical(V_D(concepts))

    V_D is `detokenizer`, and I_D is `image_tokenizer.decode`. Training keeps `power` at each token's mean
    square. It is the same in all of a token's coordinates, so a hue is cheaper in one token than spread over two.

    Args:
        config: The image tokenizer, and the number and width of the concept tokens.
    """

    power: Tensor
    token_variance: Tensor
    config: VCTConfig

    def __init__(self, config: VCTConfig | None = None) -> None:
        super().__init__()
        self.config = config = given_or_default(config, VCTConfig)
        self.image_tokenizer = _image_tokenizer(config)
        streams, outputs = len(self.image_tokenizer.streams), self.image_tokenizer.outputs
        self.detokenizer = (
            GatedDetokenizer(config, outputs) if config.unmixed else ConceptDetokenizer(config, streams, outputs)
        )
        self.register_buffer("power", torch.ones(config.concepts, config.token_width))
        self.register_buffer("token_variance", torch.ones((outputs,) if config.unmixed else ()))

    def forward(self, x: Images | None = None, *, batch_size: int | None = None) -> Tensor:
        """Score images, or generate some.

        Args:
            x: Images [n, 3, H, W] in [0, 1].
            batch_size: Without `x`, how many images to generate.

        Returns:
            The decoded images [..., n, 3, H, W].
        """
        x, count, _ = self.scored_images(x, batch_size)
        with self.images_plate(count):
            prediction = self._predict(observed=x is not None)
            image = self._paint(prediction)
            if isinstance(self.image_tokenizer, VQAutoencoder):
                self._observe(prediction, None if x is None else self.image_tokenizer.encode(x))
            else:
                image = self.sample_image(image.unsqueeze(-4), None if x is None else x[:, None]).squeeze(-4)
        return image

    def of_tokens(self, tokens: Float[Tensor, "n tokens features"]) -> Float[Tensor, "n tokens outputs"]:
        """The same model, stopped at the image tokens. Training behind a frozen image tokenizer draws no pixels.

        Args:
            tokens: From `image_tokenizer.encode`.

        Returns:
            What the concepts predict of each token: its features, or the logits of its codes.
        """
        with self.images_plate(len(tokens)):
            prediction = self._predict(observed=True)
            self._observe(prediction, tokens)
        return prediction

    @plain_in_eval
    def decode(self, concepts: Float[Tensor, "*n concepts width"]) -> Float[Tensor, "*n 3 side side"]:
        """The likeliest images for any concept tokens, swapped or not.

        Args:
            concepts: As `guide.encode` gives them, with any leading dimensions.

        Returns:
            Images in [0, 1].
        """
        image = self._paint(
            self._detokenize(as_concepts(concepts, self, self.config.concepts, self.config.token_width))
        )
        return noiseless(self.likelihood(image), image).clamp(0, 1)

    def concept_prior(self) -> dist.Independent:
        """p(concepts) = N(0, diag(power + noise²)), for each token."""
        return dist.Normal(0.0, (self.power + self.config.noise**2 + 1e-12).sqrt()).to_event(1)

    def active(self) -> Bool[Tensor, " concepts"]:
        """Which tokens [concepts] stand out from the training noise. The guide sets the others to zero."""
        return self.power.sum(-1) >= (self.config.noise / 2) ** 2

    def _predict(self, observed: bool) -> Tensor:
        with self.concepts_plate():
            concepts = pyro.sample("concepts", self.concept_prior())
        prediction = self._detokenize(concepts)
        return self.tracking(prediction, lambda: self._follow(concepts)) if observed else prediction

    @torch.no_grad()
    def _follow(self, concepts: Tensor) -> None:
        """Move `power` toward the batch's. The guide zeroes a token that is inactive for good, so none may drop out."""
        squares = concepts.flatten(0, -3).square().mean(0)
        live = squares > 0
        power = squares.sum(-1, keepdim=True) / live.sum(-1, keepdim=True).clamp(min=1)
        self.power.lerp_((live * power.clamp(min=self.config.noise**2)).where(power.isfinite(), self.power), 0.05)

    def _observe(self, prediction: Tensor, tokens: Tensor | None) -> None:
        prediction, tokens = prediction.unsqueeze(-3), None if tokens is None else tokens[:, None]
        if isinstance(vq := self.image_tokenizer, VQAutoencoder):
            codes = None if tokens is None else vq.codes(tokens)
            pyro.sample("codes", dist.Categorical(logits=vq.logits(prediction)).to_event(2), obs=codes)
        else:
            pyro.sample("tokens", dist.Normal(prediction, self.token_variance.sqrt()).to_event(2), obs=tokens)

    def _detokenize(self, concepts: Tensor) -> Tensor:
        prediction: Tensor = self.detokenizer(concepts.reshape(-1, *concepts.shape[-2:]))
        return prediction.view(*concepts.shape[:-2], *prediction.shape[1:])

    def _paint(self, prediction: Tensor) -> Tensor:
        image = self.image_tokenizer.decode(self.image_tokenizer.tokens(prediction.reshape(-1, *prediction.shape[-2:])))
        return image.reshape(*prediction.shape[:-2], *image.shape[1:]).contiguous()


def _image_tokenizer(config: VCTConfig) -> ImageTokenizer:
    if config.generator is not None:
        return Frozen(generators.find(config.generator), config.image_size, config.grid)
    if config.tokenizer == "pca":
        return PrincipalComponents(config.image_size)
    if config.tokenizer == "patch":
        return Patches(config.image_size, config.grid)
    if config.tokenizer == "vq":
        kind = PublishedVQAutoencoder if config.as_published else VQAutoencoder
        return kind(config.image_size, config.grid, config.width, config.codes, config.commitment)
    return Autoencoder(config.image_size, config.grid, config.width)
