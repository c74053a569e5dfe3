"""The objective of the preset `unmixed`: VCT's own, with the concept tokens turned now and then by ICA."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from probvc.config import VCTTraining
from probvc.data import Source
from probvc.guides.vct import VCTGuide
from probvc.inference.batching import image_batches
from probvc.machine import seeded
from probvc.mapped import joined_on_disk
from probvc.nn.networks import shrink
from probvc.nn.vct.principal import GatedDetokenizer, PrincipalComponents, UnmixedTokenizer
from probvc.training import ranks
from probvc.training.objective import Group, frozen, negative_elbo, ramp, trapezoid, weight_sites
from probvc.training.vct import palettes
from probvc.training.vct.coordinates import REAL_MOVE, Coordinates
from probvc.training.vct.disentangling import binned_information, disentangling_loss
from probvc.training.vct.objective import VCTObjective

_POOL, _CALIBRATING = 20_480, 6144  # images
_UNMIX_AT = 0.15, 0.3, 0.5  # shares of the first stage
_SHARPENING, _SHARPENING_RATE = 0.2, 0.4  # the last stage's share of the steps, and its multiple of the rate
_IMAGE_COST = 16  # drawing an image takes about as long as predicting the tokens of so many
_LEAST_ERROR, _MOST_ERROR = 1.0, 2.5  # squared, in components whose squares sum to 256
_SMALL_CHANGE = 0.5
_MUON_RATE = 2.0


class UnmixedObjective(VCTObjective):
    """loss = -log p(x | C + ε) / (numbers observed) + λ L_dis + β KL(q(C + ε | x) ‖ p) + γ Σ_k I(x; C_k + ε)
           + κ Σ_k log(1 + |C_k - C'_k| / s),  where C' are the tokens of an image with the same colours.

    The fourth term is the total correlation of the tokens plus what they hold together. Its gradient sharpens tokens
    that are nearly right, but seldom turns a blend of factors into one factor. ICA does that, and leaves the
    reconstruction as it was. So do the changes of coordinates that end this stage: to a place along a curve, and to
    a pose.

    In a second stage the concepts stay as they are, and the plain ELBO of the pixels trains the sharpener.
    """

    images: Source

    @classmethod
    def for_images(cls, config: VCTTraining, images: Source, guide: VCTGuide | None = None) -> Self:
        objective = cls(config, guide)
        objective.images, components = images, objective._components
        rows = objective._rows()[:_CALIBRATING]
        parts = (images.images(rows[at : at + 64]) for at in range(0, len(rows), 64))
        components.calibrate(joined_on_disk(shrink(x, components.side).half() for x in parts))
        objective._tokenizer.weigh(components.deviations())
        return objective

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Tensor:
        """Image tokens, found once since that costs more than a step; in the last stage, a few images."""
        if step >= self._concept_steps:
            return fetch(step, math.ceil(size / _IMAGE_COST))
        if self._coordinates.is_settled():
            with seeded(self.recent.device), torch.no_grad():  # a finished run goes on, in its networks' own tokens
                self._coordinates.unsettle()
        tokens, mates = self._pool
        rows = torch.randint(len(tokens), (size,))
        if self.config.palette_weight:  # the batch ends with a mate for each of its first images
            rows[size - size // 2 :] = mates[rows[: size // 2], torch.randint(mates.shape[1], (size // 2,))]
        batch = tokens[rows]
        batch[..., -2:] *= ~self._components.centring.in_use  # the networks see centred images, and never the offset
        return batch

    def forward(self, batch: Tensor, progress: float) -> dict[str, Tensor]:
        if (progress := round(progress * self.config.steps) / self._concept_steps) >= 1:
            with frozen(self._tokenizer), frozen(self._detokenizer), weight_sites(["concepts"], 0):
                return {"loss": negative_elbo(self.model.forward, self.guide.forward, batch) / batch[0].numel()}
        config, concepts, settling = self.config, self.guide.tokenizer(batch), ramp(progress, 0, 0.2)
        loss, noisy, error = self._reconstruction(concepts, batch, config.rate_weight * settling)
        terms = {"token_error": cast(Tensor, error).mean()}
        if config.disentangling_weight and progress >= config.disentangling_start:
            terms["disentangling"] = self._disentangling(concepts)
            loss = loss + config.disentangling_weight * terms["disentangling"]
        if config.information_weight and config.model.noise and progress > _UNMIX_AT[0]:
            terms["information"] = binned_information(concepts, noisy, self.recent, config.model.noise)
            loss = loss + config.information_weight * terms["information"]
        if config.palette_weight and (pairs := len(batch) // 2):
            terms["changes"] = palettes.changes(concepts[:pairs], concepts[-pairs:], _SMALL_CHANGE)
            loss = loss + config.palette_weight * settling * terms["changes"]
        self._pending = concepts.detach(), error
        return {"loss": loss, **terms, "tokens_in_use": self.model.active().sum()}

    def _disentangling(self, concepts: Tensor) -> Tensor:
        """Whole concepts are swapped. Part of one would give a picture of nothing real."""
        config, tokens, groups = self.config, concepts.shape[1:], self.guide.groups()
        if len(groups) < 2:
            return concepts.new_zeros(())
        owned = torch.stack([self.guide.group_of == self.guide.group_of[group[0]] for group in groups])[..., None]

        def gathered(concepts: Tensor) -> Tensor:
            """A wide token for each concept, which is zero but in that concept's places."""
            return (concepts[:, None] * owned).flatten(2)

        wide = gathered(concepts.detach() if config.stop_gradient else concepts)
        count = min(config.swaps, len(wide))
        return disentangling_loss(
            wide[:count],
            wide.roll(1, 0)[:count],
            torch.randint(len(groups), (count,), device=wide.device),
            redraw=lambda wide: self._redraw(wide.sum(1).unflatten(1, tokens)),
            tokenizer=lambda image_tokens: gathered(self.guide.tokenizer(image_tokens)),
            sharpness=config.sharpness,
            least_move=max(REAL_MOVE * config.model.noise, 1e-3),
        )

    @torch.no_grad()
    def after_step(self, step: int, progress: float) -> None:
        if self._pending is None:
            return
        (concepts, error), self._pending = self._pending, None
        concepts = ranks.gather(concepts)
        self.model.token_variance.lerp_(self._variances(ranks.mean(cast(Tensor, error))), max(0.1, 1 / (step + 1)))
        self.model.power.lerp_(concepts.square().mean(0), 0.2)
        self.recent.copy_(torch.cat([concepts, self.recent])[: len(self.recent)])
        if step in [int(share * self._concept_steps) for share in _UNMIX_AT]:
            self._coordinates.unmix()
        if step + 1 == self._concept_steps:
            self._coordinates.settle()

    def parameter_groups(self) -> list[Group]:
        """Muon has the hidden layers alone. Over the last, wide matrix it would take as long as the rest of a step."""
        layers = (
            *self._tokenizer.spread,
            *self._detokenizer.network.layers,
            *list(self._components.sharpener.network)[:-2],
        )
        hidden = (layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d))
        matrices: list[Any] = [layer.weight for layer in hidden if self.config.muon]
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
        kinds = errors.split(self._components.kinds)
        totals = [(kind.sum() + _LEAST_ERROR).clamp(max=_MOST_ERROR).expand_as(kind) for kind in kinds]
        return torch.cat(totals) * len(kinds) / len(errors)

    @property
    def _components(self) -> PrincipalComponents:
        return cast(PrincipalComponents, self.model.image_tokenizer)

    @property
    def _tokenizer(self) -> UnmixedTokenizer:
        return cast(UnmixedTokenizer, self.guide.tokenizer)

    @property
    def _detokenizer(self) -> GatedDetokenizer:
        return cast(GatedDetokenizer, self.model.detokenizer)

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
            return torch.cat([self._components.encode(x)[:, 0], palettes.palettes(x)], 1)

        device = self.recent.device
        with torch.no_grad():
            rows = joined_on_disk(map(read, image_batches(self.images, self._rows(), device, "encoding")))
        return palettes.Pool(rows[:, None, : -palettes.LENGTH].to(device), palettes.mates(rows[:, -palettes.LENGTH :]))
