"""VCT's guide: a deterministic encoder from an image to its concept tokens."""

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor

from probvc.errors import need
from probvc.guides.base import Guide
from probvc.models.images import Images
from probvc.models.program import plain_in_eval
from probvc.models.vct import MaskModel, VCTModel
from probvc.nn.vct.principal import concept_tokenizer


class ConceptGuide(Guide):
    """q(concepts | x) = δ(encode(x))."""

    point_mass = True
    model: VCTModel | MaskModel

    def forward(self, x: Images | None = None, *, batch_size: int | None = None) -> Float[Tensor, "n concepts width"]:
        """Put a point mass on the tokens of each image.

        Args:
            x: Images [n, 3, H, W] in [0, 1].
            batch_size: Only so that model and guide take the same arguments. If given, it must be n.

        Returns:
            The value of the site `concepts`.
        """
        x = self.observed_images(x, batch_size)
        with self.model.images_plate(len(x)), self.model.concepts_plate():
            return pyro.sample("concepts", dist.Delta(self.encode(x), event_dim=1))

    def encode(self, x: Images) -> Float[Tensor, "n concepts width"]:
        """The concept tokens of the images `x`."""
        raise NotImplementedError

    def groups(self) -> list[list[int]]:
        """The tokens of each concept that can be swapped."""
        raise NotImplementedError


class VCTGuide(ConceptGuide):
    """q(concepts | x) = δ(V_T(P, I_T(x))), where V_T is `tokenizer` and I_T is the model's image tokenizer.

    Args:
        model: The model whose image tokenizer it shares.
        streams: The lengths of the runs of an image token's features; by default, the image tokenizer's.

    Example:
        >>> VCTGuide(VCTModel()).encode(torch.rand(2, 3, 64, 64)).shape
        torch.Size([2, 10, 2])
    """

    model: VCTModel
    group_of: Tensor

    def __init__(self, model: VCTModel, streams: tuple[int, ...] | None = None) -> None:
        need(model, VCTModel, "a VCTGuide needs a VCTModel")
        super().__init__(model)
        self.tokenizer = concept_tokenizer(model.config, streams or model.image_tokenizer.streams)
        self.register_buffer("group_of", torch.arange(model.config.concepts))

    @plain_in_eval
    def encode(self, x: Images) -> Float[Tensor, "n concepts width"]:
        """The concept tokens of some images.

        Args:
            x: Images [n, 3, H, W] in [0, 1].

        Returns:
            The tokens, of which any that training left inactive is zero.
        """
        x = self.observed_images(x)
        return self._active_only(self.tokenizer(self.image_tokens(x)))

    def image_tokens(self, x: Tensor) -> Float[Tensor, "n tokens features"]:
        return self.model.image_tokenizer.encode(x)

    def groups(self) -> list[list[int]]:
        """The concepts that can be swapped: each is an active token, or several that move together.

        Returns:
            For each concept, the numbers of its tokens.
        """
        groups: dict[int, list[int]] = {}
        for token in self.model.active().nonzero().flatten().tolist():
            groups.setdefault(int(self.group_of[token]), []).append(token)
        return list(groups.values())

    def _active_only(self, concepts: Tensor) -> Tensor:
        return concepts * self.model.active()[:, None]
