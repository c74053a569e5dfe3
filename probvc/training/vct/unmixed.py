"""The objective of the preset `unmixed`: VCT's own, with the concept tokens turned now and then by ICA."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from probvc.config import VCTTraining
from probvc.data import Source
from probvc.guides.vct import VCTGuide
from probvc.inference.batching import over_images
from probvc.nn.networks import shrink
from probvc.nn.vct.principal import GatedDetokenizer, PrincipalComponents, UnmixedTokenizer
from probvc.nn.vct.unmixing import unmix
from probvc.training import ranks
from probvc.training.objective import Group, ramp, trapezoid
from probvc.training.vct.disentangling import binned_information, disentangling_loss
from probvc.training.vct.grouping import communities, dependence
from probvc.training.vct.objective import VCTObjective

_POOL, _CALIBRATING, _UNMIXED_FROM, _GROUPED_FROM = 20_480, 3000, 1500, 3000  # images
_UNMIX_AT = 0.15, 0.3, 0.5  # shares of the run
_FAINT = 0.4  # a direction that varies by less than this share of the noise is dropped
_LEAST_ERROR, _MOST_ERROR = 1.0, 5.0  # squared, in components whose squares sum to 256
_TRUSTED_ERROR = 12.0  # likewise, of both kinds together
_REAL_MOVE = 4  # times the noise; under this, the two images probably agree in the concept
_MUON_RATE = 2.0


class UnmixedObjective(VCTObjective):
    """loss = -log p(x | C + ε) / (numbers observed) + λ L_dis + β KL(q(C + ε | x) ‖ p) + γ Σ_k I(x; C_k + ε).

    The last term is the total correlation of the tokens plus what they hold together. Its gradient sharpens tokens
    that are nearly right, but seldom turns a blend of factors into one factor. ICA does that, and leaves the
    reconstruction as it was.
    """

    images: Source

    @classmethod
    def for_images(cls, config: VCTTraining, images: Source, guide: VCTGuide | None = None) -> Self:
        objective = cls(config, guide)
        objective.images, components = images, objective._components
        rows = objective._rows()[:_CALIBRATING]
        some = [shrink(images.images(rows[at : at + 64]), components.side) for at in range(0, len(rows), 64)]
        components.calibrate(torch.cat(some))
        objective._tokenizer.weigh(components.deviations())
        return objective

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Tensor:
        """Image tokens. Finding them costs several times as much as a step, so it is done once."""
        return self._pool[torch.randint(len(self._pool), (size,))]

    def forward(self, batch: Tensor, progress: float) -> dict[str, Tensor]:
        config, concepts = self.config, self.guide.tokenizer(batch)
        loss, noisy, error = self._reconstruction(concepts, batch, config.rate_weight * ramp(progress, 0, 0.2))
        terms = {"token_error": cast(Tensor, error).mean()}
        if config.disentangling_weight and progress >= config.disentangling_start:
            terms["disentangling"] = self._disentangling(concepts)
            # That loss judges redrawn pictures, and does harm where they are poor.
            trust = (_TRUSTED_ERROR / cast(Tensor, error).sum()).clamp(max=1)
            loss = loss + config.disentangling_weight * trust * terms["disentangling"]
        if config.information_weight and config.model.noise and progress > _UNMIX_AT[0]:
            terms["information"] = binned_information(concepts, noisy, self.recent, config.model.noise)
            loss = loss + config.information_weight * terms["information"]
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
            least_move=max(_REAL_MOVE * config.model.noise, 1e-3),
        )

    @torch.no_grad()
    def after_step(self, step: int, progress: float) -> None:
        if self._pending is None:
            return
        config, (concepts, error), self._pending = self.config, self._pending, None
        concepts = ranks.gather(concepts)
        self.model.token_variance.lerp_(self._variances(ranks.mean(cast(Tensor, error))), max(0.1, 1 / (step + 1)))
        self.model.power.lerp_(concepts.square().mean(0), 0.2)
        self.recent.copy_(torch.cat([concepts, self.recent])[: len(self.recent)])
        if turning := step in [int(share * config.steps) for share in _UNMIX_AT]:
            mixing = cast(GatedDetokenizer, self.model.detokenizer).mixing
            unmix(
                self._some_concepts().flatten(1), self._tokenizer.unmixing, mixing, _FAINT * config.model.noise + 1e-3
            )
            concepts = self._some_concepts()
            self.model.power.copy_(concepts.square().mean(0))
            self.recent.copy_(concepts[torch.arange(len(self.recent)) % len(concepts)])
        if turning or step + 1 == config.steps:
            self.regroup()

    def regroup(self) -> None:
        """Gather the active tokens into concepts. Each is judged by its first number."""
        active = self.model.active().nonzero().flatten()
        codes = self._some_concepts(_GROUPED_FROM)[:, active, 0]
        noisy = codes + self.config.model.noise / 2 * torch.randn_like(codes)
        self.guide.group_of.copy_(torch.arange(len(self.guide.group_of)))
        self.guide.group_of[active] = active[communities(dependence(noisy.cpu().numpy()))]

    def parameter_groups(self) -> list[Group]:
        """Muon has the hidden layers alone. Over the last, wide matrix it would take as long as the rest of a step."""
        layers = *self._tokenizer.spread, *cast(GatedDetokenizer, self.model.detokenizer).layers
        matrices: list[Any] = [layer.weight for layer in layers if isinstance(layer, nn.Linear) and self.config.muon]
        rest = [weight for weight in self.parameters() if not any(weight is each for each in matrices)]
        decay = self.config.weight_decay
        groups = Group(rest, 1.0, decay), Group(matrices, _MUON_RATE, decay, muon=True, bfloat16=True)
        return [group for group in groups if group.params]

    def schedule(self, step: int, steps: int) -> float:
        """The rate falls early, since faint components are lost in the jitter of large steps."""
        return min(trapezoid(step, steps), 1.25 * (1 - step / steps))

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

    def _some_concepts(self, count: int = _UNMIXED_FROM) -> Tensor:
        return self.guide.tokenizer(self._pool[:count])

    def _rows(self) -> list[int]:
        """The images that are trained on, in a random order."""
        count = min(_POOL, self.config.steps * self.config.batch_size)
        return np.random.default_rng(self.config.seed).permutation(len(self.images))[:count].tolist()

    @cached_property
    def _pool(self) -> Tensor:
        device = self.recent.device
        with torch.no_grad():
            return over_images(self._components.encode, self.images, self._rows(), device, "encoding").to(device)
