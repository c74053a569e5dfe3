"""VCT's guide: a deterministic encoder from an image to its concept tokens."""

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.guides.vct.concepts import ConceptGuide
from probvc.models.images import Images
from probvc.models.program import observed_images
from probvc.models.vct.model import VCTModel
from probvc.nn.vct.concepts import ConceptTokenizer


class VCTGuide(ConceptGuide):
    """q(concepts | x) = δ(V_T(P, I_T(x))), where V_T is `tokenizer` and I_T is the model's image tokenizer."""

    model: VCTModel
    group_of: Tensor

    def __init__(self, model: VCTModel, streams: tuple[int, ...] | None = None) -> None:
        super().__init__()
        self.model = model
        self.tokenizer = ConceptTokenizer(model.config, streams or model.image_tokenizer.streams)
        self.register_buffer("group_of", torch.arange(model.config.concepts))

    def encode(self, x: Images) -> Float[Tensor, "n concepts width"]:
        """The concept tokens of the images `x`. A token that training left unused is zero."""
        x = observed_images(self, x)
        return self._without_unused(self.tokenizer(self.image_tokens(x)))

    def image_tokens(self, x: Tensor) -> Float[Tensor, "n tokens features"]:
        return self.model.image_tokenizer.encode(x)

    def groups(self) -> list[list[int]]:
        """The concepts that can be swapped: each is a token in use, or several that training found to move together."""
        groups: dict[int, list[int]] = {}
        for token in self.model.in_use().nonzero().flatten().tolist():
            groups.setdefault(int(self.group_of[token]), []).append(token)
        return list(groups.values())

    def _without_unused(self, concepts: Tensor) -> Tensor:
        return concepts * self.model.in_use()[:, None]
