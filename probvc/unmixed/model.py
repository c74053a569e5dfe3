"""The model and guide of the baseline `unmixed`."""

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from probvc.config.unmixed import UnmixedConfig
from probvc.errors import need
from probvc.guides.vct import ConceptGuide
from probvc.guides.vct.guide import grouped
from probvc.models.images import Images, as_concepts
from probvc.models.program import given_or_default, plain_in_eval
from probvc.models.vct.model import ConceptModel
from probvc.nn.vct.concepts import Concepts
from probvc.unmixed.networks import GatedDetokenizer, PrincipalComponents, UnmixedTokenizer


class UnmixedModel(ConceptModel):
    """concepts ~ N(0, power + noise²), and the image is drawn from the principal components that they predict."""

    power: Tensor
    token_variance: Tensor
    config: UnmixedConfig  # type: ignore[assignment]

    def __init__(self, config: UnmixedConfig | None = None) -> None:
        super().__init__()
        self.config = config = given_or_default(config, UnmixedConfig)
        self.image_tokenizer = PrincipalComponents(config.image_size)
        self.detokenizer = GatedDetokenizer(config.concepts, config.width, self.image_tokenizer.outputs)
        self.register_buffer("power", torch.ones(config.concepts, 1))
        self.register_buffer("token_variance", torch.ones(self.image_tokenizer.outputs))

    def forward(self, x: Images | None = None, *, batch_size: int | None = None) -> Tensor:
        x, count, _ = self.scored_images(x, batch_size)
        with self.images_plate(count):
            image = self._paint(self._sample_concepts()).unsqueeze(-4)
            return self.sample_image(image, None if x is None else x[:, None]).squeeze(-4)

    def of_tokens(self, tokens: Float[Tensor, "n 1 components"]) -> Float[Tensor, "n 1 components"]:
        """The same model, stopped at the principal components."""
        with self.images_plate(len(tokens)):
            prediction = self.detokenizer(self._sample_concepts())
            pyro.sample("tokens", dist.Normal(prediction, self.token_variance.sqrt()).to_event(1), obs=tokens)
        return prediction

    @plain_in_eval
    def decode(self, concepts: Float[Tensor, "*n concepts 1"]) -> Float[Tensor, "*n 3 side side"]:
        return self._paint(as_concepts(concepts, self, self.config.concepts, 1)).clamp(0, 1)

    def active(self) -> Bool[Tensor, " concepts"]:
        """Which codes stand out from the training noise. The guide sets the others to zero."""
        return self.power[:, 0] >= (self.config.noise / 2) ** 2

    def _sample_concepts(self) -> Tensor:
        with self.concepts_plate():
            return pyro.sample("concepts", dist.Normal(0.0, (self.power + self.config.noise**2).sqrt()).to_event(1))

    def _paint(self, concepts: Tensor) -> Tensor:
        image = self.image_tokenizer.decode(self.detokenizer(concepts.reshape(-1, *concepts.shape[-2:])))
        return image.reshape(*concepts.shape[:-2], *image.shape[1:]).contiguous()


class UnmixedGuide(ConceptGuide):
    """q(concepts | x) = δ(tokenizer(the principal components of x))."""

    model: UnmixedModel  # type: ignore[assignment]
    group_of: Tensor

    def __init__(self, model: UnmixedModel) -> None:
        need(model, UnmixedModel, "an UnmixedGuide needs an UnmixedModel")
        super().__init__(model)
        config = model.config
        self.tokenizer = UnmixedTokenizer(config.concepts, config.width, config.grid, config.hidden)
        self.register_buffer("group_of", torch.arange(config.concepts))

    @plain_in_eval
    def encode(self, x: Images) -> Concepts:
        return self.tokenizer(self.model.image_tokenizer.encode(self.observed_images(x))) * self.model.active()[:, None]

    def groups(self) -> list[list[int]]:
        return grouped(self.group_of.tolist(), self.model.active())
