"""VCT's guides with a pretrained encoder as the image tokenizer (section 4.4)."""

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.config import HubConfig, HubTraining
from probvc.errors import InputError
from probvc.guides.vct.guide import VCTGuide
from probvc.hub import HubEncoder
from probvc.models.images import Images
from probvc.models.program import plain_in_eval
from probvc.models.vct.model import VCTModel
from probvc.nn.vct.concepts import ConceptTokenizer
from probvc.nn.vct.embeddings import Components, Spread

_CHOICES = 48


class HubGuide(VCTGuide):
    """q(concepts | x) = δ(V_T(P, I_T(x))), where I_T is a frozen `encoder`, its `components` and their `spread`.

    The model still draws with its own small decoder.

    Args:
        model: A `VCTModel` whose config is a `HubConfig`, which names the encoder.
    """

    def __init__(self, model: VCTModel) -> None:
        config = getattr(model, "config", None)
        if not isinstance(model, VCTModel) or not isinstance(config, HubConfig):
            raise InputError(f"a {type(self).__name__} needs a VCTModel whose config is a HubConfig")
        super().__init__(model, config.hidden)
        if model.settings.disentangling_weight:  # it would run the encoder at every step
            model.configure(HubTraining(config))
        self.encoder = HubEncoder(config.encoder, config.grid)
        given, features = self.encoder.shape
        count = min(config.components, features)
        self.components, self.spread = Components(features, count), Spread(given, count, config.grid**2, config.hidden)

    def image_tokens(self, x: Tensor) -> Float[Tensor, "n tokens features"]:
        return self.spread(self.components(self.encoder.images(x)))


class TextGuide(HubGuide):
    """q(concepts | x) = δ(V_T(P, I_T(x))), as in `HubGuide`, where I_T also reads text, so a prompt can stand in for x.

    `teacher` is the tokenizer of the run whose concepts it learned.

    Args:
        model: A `VCTModel` whose `HubConfig` names a CLIP-style encoder.
    """

    text_mean: Tensor
    choices: Tensor
    """The concept tokens of a few training images: the values that an edit may give."""
    effects: Tensor
    """For each token and choice, how the embeddings of images with about that value differ from the others'."""
    regions: Tensor
    """For each token, the embedding of the part of the picture that its concept changes."""

    def __init__(self, model: VCTModel) -> None:
        super().__init__(model)
        if not self.encoder.reads_text:
            raise InputError(f"{self.encoder.name} reads no text; name a CLIP-style encoder, or use --preset hub")
        self.teacher = ConceptTokenizer(model.config, model.image_tokenizer.features)
        concepts, features = model.config.concepts, self.encoder.shape[-1]
        self.register_buffer("text_mean", torch.zeros(features))
        self.register_buffer("choices", torch.zeros(_CHOICES, concepts, model.config.token_width))
        self.register_buffer("effects", torch.zeros(concepts, _CHOICES, features, dtype=torch.float16))
        self.register_buffer("regions", torch.zeros(concepts, features))

    @plain_in_eval
    def encode_pixels(self, x: Images) -> Float[Tensor, "n concepts width"]:
        """The concept tokens as the teacher reads them, which is quicker and more exact than through the encoder."""
        return self._active_only(self.teacher(self.model.image_tokenizer.encode(self.observed_images(x))))

    def encode_components(self, components: Float[Tensor, "n 1 count"]) -> Float[Tensor, "n concepts width"]:
        """As `encode`, from the reduced embedding of an image or of a text."""
        return self._active_only(self.tokenizer(self.spread(components)))
