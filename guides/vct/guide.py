"""VCT's guide: a deterministic encoder from an image to its concept tokens."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor

from probvc.config.base import ramp
from probvc.errors import need
from probvc.guides.base import Guide
from probvc.guides.vct.disentangling import Dependence, disentangling_loss, spread
from probvc.models.images import Images
from probvc.models.program import plain_in_eval, trained_by_svi
from probvc.models.vct import MaskModel, VCTModel
from probvc.nn.networks import frozen
from probvc.nn.vct.concepts import Concepts, ConceptTokenizer
from probvc.nn.vct.image_tokenizers import Tokens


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

    In `train` mode the tokens get Gaussian noise, and factors add the terms of the loss that pull them apart:
    `disentangling`, which is the paper's, `spread` and `dependence`.

    Args:
        model: The model whose image tokenizer it shares.
        features: The length of an image token; by default, the image tokenizer's.

    Example:
        >>> VCTGuide(VCTModel()).encode(torch.rand(2, 3, 64, 64)).shape
        torch.Size([2, 20, 1])
    """

    model: VCTModel

    def __init__(self, model: VCTModel, features: int | None = None) -> None:
        need(model, VCTModel, "a VCTGuide needs a VCTModel")
        super().__init__(model)
        self.tokenizer = ConceptTokenizer(model.config, features or model.image_tokenizer.features)
        self.dependence = Dependence(model.config.concepts)

    def forward(self, x: Images | None = None, *, batch_size: int | None = None, progress: float = 1.0) -> Concepts:
        """Draw the tokens of each image.

        Args:
            x: Images [n, 3, H, W] in [0, 1].
            batch_size: Only so that model and guide take the same arguments. If given, it must be n.
            progress: The share of training that is done, as for the model.

        Returns:
            The tokens [n, concepts, width], without any training noise.
        """
        if not self.training or self.model.config.retired:
            return super().forward(x, batch_size=batch_size)
        return self.of_tokens(self.image_tokens(self.observed_images(x, batch_size)), progress=progress)

    @trained_by_svi
    def of_tokens(self, tokens: Tokens, *, progress: float = 1.0) -> Concepts:
        """The guide of training, from image tokens. It goes with the model's `of_tokens`.

        Args:
            tokens: From `model.image_tokenizer.encode`.
            progress: As for `forward`.

        Returns:
            The tokens [n, concepts, width], without their noise.
        """
        model, noise, concepts = self.model, self.model.config.noise, self.tokenizer(tokens)
        concepts = self.tracking(concepts, partial(self.follow, concepts))
        with model.images_plate(len(tokens)), model.concepts_plate(), model.weighted(model.rate_weight(progress)):
            q = dist.Normal(concepts, noise) if noise else dist.Delta(concepts)
            noisy = pyro.sample("concepts", q.to_event(1))
        for name, weight, term in self._terms(concepts, noisy, progress):
            with model.weighted(weight * len(tokens)):  # a guide's factor adds to the loss
                pyro.factor(name, term, has_rsample=True)
        return concepts

    @plain_in_eval
    def encode(self, x: Images) -> Concepts:
        """The concept tokens of some images.

        Args:
            x: Images [n, 3, H, W] in [0, 1].

        Returns:
            The tokens, of which any that training left inactive is held at its average.
        """
        x = self.observed_images(x)
        return self._active_only(self.tokenizer(self.image_tokens(x)))

    def image_tokens(self, x: Tensor) -> Tokens:
        with torch.set_grad_enabled(torch.is_grad_enabled() and (self.model.config.joint or not self.training)):
            return self.model.image_tokenizer.encode(x)

    def groups(self) -> list[list[int]]:
        """The concepts that can be swapped: each is an active token, or several that move together.

        Returns:
            For each concept, the numbers of its tokens.
        """
        labels, groups = self.dependence.labels(active := self.model.prior.active()), defaultdict(list)
        for token in active.nonzero().flatten().tolist():
            groups[labels[token]].append(token)
        return list(groups.values())

    @torch.no_grad()
    def follow(self, concepts: Concepts) -> None:
        """Update the running averages with the tokens of a training step."""
        self.model.prior.follow(concepts)
        if self.model.config.noise:
            self.dependence.follow(self._standard(concepts))

    def _terms(self, concepts: Concepts, noisy: Concepts, progress: float) -> Iterator[tuple[str, float, Tensor]]:
        """The name, weight and value of each term that acts at this point. All compare images, so one gives none."""
        settings, noise = self.model.settings, self.model.config.noise
        if len(concepts) < 2 or noisy.shape != concepts.shape:
            return
        if settings.disentangling_weight and progress >= settings.disentangling_start:
            yield "disentangling", settings.disentangling_weight, self._disentangling(concepts)
        if noise:
            yield "spread", settings.spread_weight * settings.pressure(progress), spread(concepts, noise)
            dependence = self.dependence(self._standard(concepts))
            yield "dependence", settings.dependence_weight * ramp(progress, 0.2, 0.5), dependence

    def _disentangling(self, concepts: Concepts) -> Tensor:
        settings, noise = self.model.settings, self.model.config.noise
        concepts = concepts.detach() if settings.stop_gradient else concepts
        count = min(settings.swaps, len(concepts))
        rows = torch.arange(count, device=concepts.device)
        partners = (rows + torch.randint_like(rows, 1, len(concepts))) % len(concepts)
        return disentangling_loss(
            concepts[:count],
            concepts[partners],
            torch.multinomial(self.model.prior.active() + 1e-6, count, replacement=True),
            redraw=self._redraw,
            tokenizer=self.tokenizer,
            sharpness=settings.sharpness,
            least_move=max(3 * noise, 1e-3),
        )

    def _redraw(self, concepts: Concepts) -> Tokens:
        model, images = self.model, self.model.image_tokenizer
        with torch.set_grad_enabled(torch.is_grad_enabled() and not model.settings.stop_gradient):
            tokens = images.tokens(model.detokenizer(concepts), draw=True)
            if not (model.settings.through_pixels or model.config.joint):
                return tokens
            with frozen(images):
                return images.encode(images.decode(tokens).clamp(0, 1))

    def _standard(self, concepts: Concepts) -> Float[Tensor, "n concepts"]:
        """The first number of each token, in standard deviations from the batch's mean. A faint token stays faint."""
        centred = (concepts - concepts.mean(0))[..., 0]
        return centred / (centred.square().mean(0) + (2 * self.model.config.noise) ** 2).sqrt()

    def _active_only(self, concepts: Concepts) -> Concepts:
        return concepts.where(self.model.prior.active()[:, None], self.model.prior.centre)
