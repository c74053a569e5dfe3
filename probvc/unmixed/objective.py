"""The objective of the baseline `unmixed`."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

from probvc.config.base import ramp
from probvc.config.unmixed import UnmixedTraining
from probvc.data import Source
from probvc.inference.batching import image_batches
from probvc.machine import seeded
from probvc.mapped import joined_on_disk
from probvc.nn.networks import frozen, shrink
from probvc.training import ranks
from probvc.training.objective import Group, Objective, negative_elbo, trapezoid, weight_sites
from probvc.unmixed import palettes
from probvc.unmixed.coordinates import Coordinates
from probvc.unmixed.ica import binned_information
from probvc.unmixed.model import UnmixedGuide, UnmixedModel

_REMEMBERED = 1024  # images whose codes estimate their density
_POOL, _CALIBRATING = 20_480, 6144  # images
_UNMIX_AT = 0.15, 0.3, 0.5  # shares of the first stage
_SHARPENING, _SHARPENING_RATE = 0.2, 0.4  # the last stage's share of the steps, and its multiple of the rate
_IMAGE_COST = 16  # drawing an image takes about as long as predicting the tokens of so many
_LEAST_ERROR, _MOST_ERROR = 1.0, 2.5  # squared, in components whose squares sum to 256
_SMALL_CHANGE = 0.5
_MUON_RATE = 2.0


class UnmixedObjective(Objective):
    """loss = -log p(x | C + ε) / (numbers observed) + β KL(q(C + ε | x) ‖ p) + γ Σ_k I(x; C_k + ε)
           + κ Σ_k log(1 + |C_k - C'_k| / s),  where C' are the tokens of an image with the same colours.

    The third term is the total correlation of the tokens plus what they hold together. Its gradient sharpens tokens
    that are nearly right, but seldom turns a blend of factors into one factor. ICA does that, and leaves the
    reconstruction as it was. So does the change of coordinates that ends this stage, to a place along a curve.

    In a second stage the concepts stay as they are, and the plain ELBO of the pixels trains the sharpener.
    """

    config: UnmixedTraining
    model: UnmixedModel
    guide: UnmixedGuide
    images: Source
    recent: Tensor

    def __init__(self, config: UnmixedTraining, guide: UnmixedGuide | None = None) -> None:
        super().__init__(config, guide)
        self.register_buffer("recent", torch.zeros(_REMEMBERED, *self.model.power.shape))
        self._pending: tuple[Tensor, Tensor] | None = None

    @classmethod
    def for_images(cls, config: UnmixedTraining, images: Source, guide: UnmixedGuide | None = None) -> Self:
        objective = cls(config, guide)
        objective.images, components = images, objective.model.image_tokenizer
        rows = objective._rows()[:_CALIBRATING]
        parts = (images.images(rows[at : at + 64]) for at in range(0, len(rows), 64))
        components.calibrate(joined_on_disk(shrink(x, components.side).half() for x in parts))
        objective.guide.tokenizer.weigh(components.deviations())
        return objective

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Tensor:
        """Image tokens, found once since that costs more than a step; in the last stage, a few images."""
        if step >= self._concept_steps:
            return fetch(step, math.ceil(size / _IMAGE_COST))
        if len(self.guide.tokenizer.curves):
            with seeded(self.recent.device), torch.no_grad():  # a finished run goes on, in its networks' own tokens
                self._coordinates.unsettle()
        tokens, mates = self._pool
        rows = torch.randint(len(tokens), (size,))
        if self.config.palette_weight:  # the batch ends with a mate for each of its first images
            rows[size - size // 2 :] = mates[rows[: size // 2], torch.randint(mates.shape[1], (size // 2,))]
        return tokens[rows]

    def forward(self, batch: Tensor, progress: float) -> dict[str, Tensor]:
        if (progress := round(progress * self.config.steps) / self._concept_steps) >= 1:
            with frozen(self.guide.tokenizer), frozen(self.model.detokenizer), weight_sites(["concepts"], 0):
                return {"loss": negative_elbo(self.model.forward, self.guide.forward, batch) / batch[0].numel()}
        config, concepts, settling = self.config, self.guide.tokenizer(batch), ramp(progress, 0, 0.2)
        loss, noisy, error = self._reconstruction(concepts, batch, config.rate_weight * settling)
        terms = {"token_error": error.mean()}
        if config.information_weight and progress > _UNMIX_AT[0]:
            terms["information"] = binned_information(concepts, noisy, self.recent, config.model.noise)
            loss = loss + config.information_weight * terms["information"]
        if config.palette_weight and (pairs := len(batch) // 2):
            terms["changes"] = palettes.changes(concepts[:pairs], concepts[-pairs:], _SMALL_CHANGE)
            loss = loss + config.palette_weight * settling * terms["changes"]
        self._pending = concepts.detach(), error
        return {"loss": loss, **terms, "tokens_in_use": self.model.active().sum()}

    def _reconstruction(self, concepts: Tensor, batch: Tensor, rate_weight: float) -> tuple[Tensor, Tensor, Tensor]:
        """Pyro's loss per observed number, the noisy codes, and each component's squared error."""

        def noisy_guide(batch: Tensor) -> None:
            with self.model.images_plate(len(batch)), self.model.concepts_plate():
                pyro.sample("concepts", dist.Normal(concepts, self.config.model.noise).to_event(1))

        program: Any = poutine.trace(self.model.of_tokens)
        with weight_sites(["concepts"], rate_weight * batch[0].numel()):
            loss = negative_elbo(program, noisy_guide, batch) / batch[0].numel()
        sites = program.trace.nodes
        return loss, sites["concepts"]["value"], (sites["_RETURN"]["value"].detach() - batch).square().mean((0, 1))

    @torch.no_grad()
    def after_step(self, step: int, progress: float) -> None:
        if self._pending is None:
            return
        (concepts, error), self._pending = self._pending, None
        concepts = ranks.gather(concepts)
        self.model.token_variance.lerp_(self._variances(ranks.mean(error)), max(0.1, 1 / (step + 1)))
        self.model.power.lerp_(concepts.square().mean(0), 0.2)
        self.recent.copy_(torch.cat([concepts, self.recent])[: len(self.recent)])
        if step in [int(share * self._concept_steps) for share in _UNMIX_AT]:
            self._coordinates.unmix()
        if step + 1 == self._concept_steps:
            self._coordinates.settle()

    def parameter_groups(self) -> list[Group]:
        """Muon has the hidden layers alone. Over the last, wide matrix it would take as long as the rest of a step."""
        layers = (
            *self.guide.tokenizer.spread,
            *self.model.detokenizer.network.layers,
            *list(self.model.image_tokenizer.sharpener.network)[:-2],
        )
        hidden = (layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d))
        matrices: list[Any] = [layer.weight for layer in hidden]
        rest = [weight for weight in self.parameters() if not any(weight is each for each in matrices)]
        decay = self.config.weight_decay
        groups = Group(rest, 1.0, decay), Group(matrices, _MUON_RATE, decay, muon=True, bfloat16=True)
        return [group for group in groups if group.params]

    def schedule(self, step: int, steps: int) -> float:
        """Each stage's rate falls early, since faint components are lost in the jitter of large steps."""
        first = self._concept_steps
        rate, step, steps = (1.0, step, first) if step < first else (_SHARPENING_RATE, step - first, steps - first)
        return rate * min(trapezoid(step, steps), 1.25 * (1 - step / steps))

    @property
    def _concept_steps(self) -> int:
        return self.config.steps - int(_SHARPENING * self.config.steps)

    def _variances(self, errors: Tensor) -> Tensor:
        """The likelihood's variance follows the error of each kind of components, so that both kinds count alike.

        It is capped, since images that are hard to draw would otherwise lose all their detail to the penalties.
        """
        kinds = errors.split(self.model.image_tokenizer.runs)
        totals = [(kind.sum() + _LEAST_ERROR).clamp(max=_MOST_ERROR).expand_as(kind) for kind in kinds]
        return torch.cat(totals) * len(kinds) / len(errors)

    @property
    def _coordinates(self) -> Coordinates:
        return Coordinates(self.guide, self._pool, self.recent)

    def _rows(self) -> list[int]:
        """The images that are trained on, in a random order."""
        count = min(_POOL, self.config.steps * self.config.batch_size)
        return np.random.default_rng(self.config.seed).permutation(len(self.images))[:count].tolist()

    @cached_property
    def _pool(self) -> palettes.Pool:
        def read(x: Tensor) -> Tensor:
            return torch.cat([self.model.image_tokenizer.encode(x)[:, 0], palettes.palettes(x)], 1)

        device = self.recent.device
        with torch.no_grad():
            rows = joined_on_disk(map(read, image_batches(self.images, self._rows(), device, "encoding")))
        return palettes.Pool(rows[:, None, : -palettes.LENGTH].to(device), palettes.mates(rows[:, -palettes.LENGTH :]))
