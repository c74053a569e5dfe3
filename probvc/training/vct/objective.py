"""VCT's objective: first the image tokenizer's own, then reconstruction and the Concept Disentangling Loss."""

import math
from collections.abc import Callable
from typing import Any, Self, cast

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from probvc.config import VCTTraining
from probvc.data import Source
from probvc.guides.vct import VCTGuide
from probvc.models.vct import VCTModel
from probvc.nn.vct.concepts import ConceptTokenizer
from probvc.nn.vct.image_tokenizers import VQAutoencoder
from probvc.training import ranks
from probvc.training.objective import Group, Objective, muon_groups, negative_elbo, ramp, trapezoid, weight_sites
from probvc.training.vct.disentangling import disentangling_loss, token_information
from probvc.training.vct.redundancy import find_groups, redundant_token

_REMEMBERED, _KERNELS = 1024, 160  # images whose concepts are kept, and how many of those estimate the density
_ROUND, _ROUNDS = 64, 4  # behind a frozen image tokenizer, each run of 64 batches is encoded once and used four times
_REVIEW_EVERY = 250  # steps between looks for groups and redundant tokens, and over which such a token fades
_CALIBRATING = 64
_SETTLING_STEPS = 500  # the rate penalty takes at least this long to come in


class VCTObjective(Objective):
    """loss = -log p(x | C + ε) / (numbers observed) + λ L_dis + β KL(q(C + ε | x) ‖ p) + γ I(x; C + ε).

    The first two terms are the paper's. The noise ε and the last two terms limit what each token can carry.
    """

    config: VCTTraining
    model: VCTModel
    guide: VCTGuide
    recent: Tensor

    def __init__(self, config: VCTTraining, guide: VCTGuide | None = None) -> None:
        super().__init__(config, guide)
        own = config.model.generator is None
        self.joint = config.model.trains_on_pixels
        pretrained = own and config.model.tokenizer in ("ae", "vq")
        self.pretraining_steps = round(config.pretraining * config.steps) if pretrained else 0
        self.register_buffer("recent", torch.zeros(_REMEMBERED, *self.model.power.shape))
        self._encoded: dict[int, Tensor] = {}
        self._pending: tuple[Tensor, Tensor | None] | None = None

    @classmethod
    def bypassed(cls, config: VCTTraining) -> tuple[tuple[str, ...], tuple[str, ...], str]:
        of_pixels = () if config.model.trains_on_pixels else ("forward", "likelihood")
        advice = "VCT trains its tokenizers directly, has no latent but its concepts, and scores pixels only with "
        return ("image_latents", *of_pixels), ("forward", "encode"), advice + "VCTConfig(tokenizer='joint')"

    @classmethod
    def for_images(cls, config: VCTTraining, images: Source, guide: VCTGuide | None = None) -> Self:
        objective = cls(config, guide)
        objective.model.image_tokenizer.calibrate(images.images(range(min(_CALIBRATING, len(images)))))
        return objective

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Tensor:
        """Images while the image tokenizer learns, and after that their tokens."""
        if step < self.pretraining_steps:
            return fetch(step, self.config.pretraining_batch_size)
        if self.joint:
            return fetch(step, size)
        if self.config.model.as_published:
            with torch.no_grad():
                return self.model.image_tokenizer.encode(fetch(step, size))
        number = step // (_ROUND * _ROUNDS) * _ROUND + step % _ROUND
        if number not in self._encoded:
            self._encoded.pop(number - _ROUND, None)
            with torch.no_grad():
                self._encoded[number] = self.model.image_tokenizer.encode(fetch(number, size))
        return self._encoded[number]

    def forward(self, batch: Tensor, progress: float) -> dict[str, Tensor]:
        config, model = self.config, self.model
        done = self._share_done(round(progress * config.steps))
        if done < 0:
            loss, features = model.image_tokenizer.pretraining_loss(batch)
            self._pending = features.detach(), None
            return {"loss": loss}

        # Penalties that act from the first step would leave the tokens empty, so each is brought in later.
        settled = max(0.2, self._share_done(self.pretraining_steps + _SETTLING_STEPS))
        concepts, observed = self.read(batch)
        rate_weight = config.rate_weight * ramp(done, 0.2 * settled, settled)
        loss, noisy, error = self._reconstruction(concepts, observed, rate_weight)
        terms = {} if error is None else {"token_error": (error := error.mean())}
        if config.disentangling_weight and done >= config.disentangling_start:
            terms["disentangling"] = self._disentangling(concepts)
            loss = loss + config.disentangling_weight * terms["disentangling"]
        if config.information_weight and config.model.noise and (share := ramp(done, 0.6, 0.7)):
            terms["information"] = token_information(concepts, noisy, self.recent[:_KERNELS], config.model.noise)
            loss = loss + config.information_weight * share * terms["information"]
        self._pending = concepts.detach(), error
        return {"loss": loss, **terms, "tokens_in_use": model.active().sum()}

    def read(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """A batch's concepts, and the images or image tokens that the model must explain by them."""
        return self.guide.tokenizer(self.model.image_tokenizer.encode(batch) if self.joint else batch), batch

    def _reconstruction(
        self, concepts: Tensor, batch: Tensor, rate_weight: float
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Pyro's loss per observed number, the noisy concepts, and each Gaussian feature's squared error."""
        model, noise = self.model, self.config.model.noise

        def noisy_guide(batch: Tensor) -> None:
            with model.images_plate(len(batch)), model.concepts_plate():
                pyro.sample("concepts", (dist.Normal(concepts, noise) if noise else dist.Delta(concepts)).to_event(1))

        vq = isinstance(model.image_tokenizer, VQAutoencoder)
        observed = (self.config.model.image_size // VQAutoencoder.STRIDE) ** 2 if vq else batch[0].numel()
        program: Any = poutine.trace(model.forward if self.joint else model.of_tokens)
        with weight_sites(["concepts"], rate_weight * observed if noise else 0):
            loss = negative_elbo(program, noisy_guide, batch) / observed
        sites = program.trace.nodes
        error = None if vq or self.joint else (sites["_RETURN"]["value"].detach() - batch).square().mean((0, 1))
        return loss, sites["concepts"]["value"], error

    def _disentangling(self, concepts: Tensor) -> Tensor:
        config, noise = self.config, self.config.model.noise
        concepts = concepts.detach() if config.stop_gradient else concepts
        count = min(config.swaps, len(concepts))
        # Swapping a token that is inactive would teach nothing.
        activity = (self.model.power.sum(-1) / noise**2).clamp(1e-6, 2) if noise else torch.ones_like(concepts[0, :, 0])
        rows = torch.arange(count, device=concepts.device)
        partners = (rows + torch.randint_like(rows, 1, len(concepts))) % len(concepts)
        return disentangling_loss(
            concepts[:count],
            concepts[partners],
            torch.multinomial(activity, count, replacement=True),
            redraw=self._redraw,
            tokenizer=self.guide.tokenizer,
            sharpness=config.sharpness,
            least_move=max(noise, 1e-3),
            mean_of_kept=config.model.as_published,
        )

    def _redraw(self, concepts: Tensor) -> Tensor:
        images = self.model.image_tokenizer
        with torch.set_grad_enabled(not self.config.stop_gradient):
            tokens = images.tokens(self.model.detokenizer(concepts), draw=True)
            if self.config.through_pixels or self.joint:  # a joint autoencoder's two halves share no token space
                return images.encode(images.decode(tokens).clamp(0, 1))
            return tokens

    @torch.no_grad()
    def after_step(self, step: int, progress: float) -> None:
        if self._pending is None:
            return
        (seen, error), self._pending = self._pending, None
        if step < self.pretraining_steps:
            self.model.image_tokenizer.track(ranks.gather(seen))
            for statistic in self.model.image_tokenizer.running_statistics():
                statistic.copy_(ranks.mean(statistic))
            return
        if error is not None:  # it rides along with the concepts, since each exchange makes the ranks wait
            seen = torch.cat([seen, error.expand_as(seen[:1])])
        pooled, usable = ranks.gather(seen).unflatten(0, (ranks.count(), -1)), self._paper_tokenizer.usable
        concepts = pooled[:, : self.config.batch_size].flatten(0, 1)
        self.model.power.lerp_(usable * (concepts.square().mean(0).sum(-1) / usable.sum(-1))[:, None], 0.05)
        if error is not None:  # the likelihood keeps its best variance, so the weights suit any data
            self.model.token_variance.lerp_(pooled[:, -1, 0, 0].mean() + 1e-4, 0.02)
        self.recent.copy_(torch.cat([concepts, self.recent])[:_REMEMBERED])
        gain = self._paper_tokenizer.gain
        gain.sub_((gain < 1) / _REVIEW_EVERY).clamp_(min=0)
        due = (step + 1) % _REVIEW_EVERY == 0 or step + 1 == self.config.steps
        if due and not self.config.model.as_published:
            self._review(step)

    def _review(self, step: int) -> None:
        """Regroup the tokens, and, while there is time to make up for it, start to fade one that a group can spare."""
        gain = self._paper_tokenizer.gain
        seen = self.recent[: (step + 1 - self.pretraining_steps) * self.config.batch_size * ranks.count()]
        noisy = seen + self.config.model.noise * torch.randn_like(seen)
        self.guide.group_of.copy_(find_groups(noisy))
        if self.config.prune and 0.12 < self._share_done(step) < 0.6:
            for group in self.guide.groups():
                if (token := redundant_token(seen, noisy, [each for each in group if gain[each] == 1])) is not None:
                    gain[token] = 1 - 1 / _REVIEW_EVERY

    @property
    def _paper_tokenizer(self) -> ConceptTokenizer:
        return cast(ConceptTokenizer, self.guide.tokenizer)

    def _share_done(self, step: int) -> float:
        """How far the concepts' training has come at `step`; negative before it begins."""
        return (step - self.pretraining_steps) / max(1, self.config.steps - self.pretraining_steps)

    def parameter_groups(self) -> list[Group]:
        decay = self.config.weight_decay
        groups = muon_groups(self, decay) if self.config.muon else [Group(list(self.parameters()), 1.0, decay)]
        plain = [group._replace(betas=(0.9, 0.999), longest=math.inf) for group in groups]
        return plain if self.config.model.as_published else groups

    def schedule(self, step: int, steps: int) -> float:
        """Each of the two stages has a warm-up and a decay of its own, which the authors' has not."""
        if self.config.model.as_published:
            return self.config.pretraining_rate if step < self.pretraining_steps else 1.0
        if step < self.pretraining_steps:
            return self.config.pretraining_rate * trapezoid(step, self.pretraining_steps)
        return trapezoid(step - self.pretraining_steps, steps - self.pretraining_steps)
