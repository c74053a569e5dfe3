"""VCT's objective: first that of any image tokenizer with weights, and then the ELBO of its model and guide."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self, cast

import torch
from pyro import poutine
from torch import Tensor

from probvc.config import VCTTraining
from probvc.data import Source
from probvc.errors import InputError
from probvc.guides.vct import VCTGuide
from probvc.inference.batching import spread
from probvc.models.program import overridden
from probvc.models.vct import VCTModel
from probvc.nn.vct.image_tokenizers import Autoencoder, VQAutoencoder
from probvc.training import ranks
from probvc.training.objective import Group, Objective, muon_groups, negative_elbo, trapezoid

_ROUND, _ROUNDS = 64, 8  # behind a fixed image tokenizer, each run of 64 batches is encoded once and used eight times
DRAWN = 4  # images of each batch whose pixels are scored
_CALIBRATING = 256


class Encoded(NamedTuple):
    """A batch behind a fixed image tokenizer."""

    read: Tensor
    """What the guide is given."""
    tokens: Tensor
    """What the model must explain."""
    x: Tensor
    """The pixels of the first few."""


class VCTObjective(Objective):
    """loss = -ELBO. It is that of `SVI(model, guide)`, but to save time only a few images of a batch are drawn."""

    config: VCTTraining
    model: VCTModel
    guide: VCTGuide

    def __init__(self, config: VCTTraining, guide: VCTGuide | None = None) -> None:
        super().__init__(config, guide)
        self.whole = config.model.joint or any(overridden(each, "forward") for each in (self.model, self.guide))
        pretrained = isinstance(self.model.image_tokenizer, Autoencoder) and not config.model.joint
        self.pretraining_steps = round(config.pretraining * config.steps) if pretrained else 0
        self._encoded: dict[int, Encoded] = {}
        self._seen: Tensor | None = None

    @classmethod
    def inherit(cls, config: Any) -> Any:
        return trainable(config)

    @classmethod
    def bypassed(cls, config: VCTTraining) -> tuple[tuple[str, ...], tuple[str, ...], str]:
        of_pixels = ("likelihood",) if config.model.tokenizer == "vq" else ()
        advice = "VCT trains its tokenizer directly, has no latent but its concepts, and with a VQ-VAE scores no pixels"
        return ("image_latents", *of_pixels), ("encode",), advice

    @classmethod
    def for_images(cls, config: VCTTraining, images: Source, guide: VCTGuide | None = None) -> Self:
        objective = cls(config, guide)
        count = _CALIBRATING * 64**2 // max(64, config.model.image_size) ** 2
        objective.model.image_tokenizer.calibrate(images.images(spread(len(images), max(8, count))))
        return objective

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Tensor | Encoded:
        """Images while the image tokenizer learns, and after that their tokens."""
        if step < self.pretraining_steps:
            return fetch(step, self.config.pretraining_batch_size)
        return fetch(step, size) if self.whole else self.encoded(fetch, step, size)

    @torch.no_grad()
    def encoded(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Encoded:
        number = step // (_ROUND * _ROUNDS) * _ROUND + step % _ROUND
        if number not in self._encoded:
            self._encoded.pop(number - _ROUND, None)
            tokens = self.model.image_tokenizer.encode(x := fetch(number, size))
            self._encoded[number] = Encoded(tokens, tokens, x[:DRAWN].clone())
        return self._encoded[number]

    def forward(self, batch: Tensor | Encoded, progress: float) -> dict[str, Tensor]:
        step = round(progress * self.config.steps) - self.pretraining_steps
        if step < 0:
            autoencoder, x = cast(Autoencoder, self.model.image_tokenizer), cast(Tensor, batch)
            self._seen = autoencoder.vectors(x)
            return {"loss": autoencoder.pretraining_loss(self._seen, x)}

        progress = step / max(1, self.config.steps - self.pretraining_steps)
        if isinstance(batch, Encoded):
            guide: Any = poutine.trace(lambda _: self.guide.of_tokens(self.read(batch), progress=progress))
            model: Any = poutine.trace(partial(self.model.of_tokens, progress=progress))
            loss = negative_elbo(model, guide, batch.tokens)
            loss = loss + self._pixel_loss(model.trace.nodes["_RETURN"]["value"], batch.x)
        else:
            guide = poutine.trace(_at(self.guide, progress))
            loss = negative_elbo(_at(self.model, progress), guide, batch)
        sites = guide.trace.nodes
        self._seen = sites["concepts"]["fn"].mean
        terms = {name: sites[name]["fn"].log_factor for name in guide.trace.observation_nodes}
        return {"loss": loss, **terms, "tokens_in_use": self.model.prior.active().sum()}

    def read(self, batch: Encoded) -> Tensor:
        """The image tokens that the prototypes query."""
        return batch.read

    def _pixel_loss(self, prediction: Tensor, x: Tensor) -> Tensor | float:
        if isinstance(self.model.image_tokenizer, VQAutoencoder):
            return 0.0
        with poutine.trace() as traced, self.model.images_plate(len(x)):
            self.model.sample_pixels(prediction[: len(x)], x)
        return -traced.trace.log_prob_sum() / len(x)

    @torch.no_grad()
    def after_step(self, step: int, progress: float) -> None:
        seen, self._seen = ranks.gather(cast(Tensor, self._seen).detach()), None
        if step < self.pretraining_steps:
            cast(Autoencoder, self.model.image_tokenizer).track(seen)
        else:
            self.guide.follow(seen)

    def parameter_groups(self) -> list[Group]:
        """The pixels' gradient is clipped apart, and the prior's parameters must move far."""
        model, decay = self.model, self.config.weight_decay
        own = list(model.prior.parameters())
        apart = {*own, *model.image_tokenizer.parameters()}
        groups = [Group(own, 3.0)]
        for module, left_out in (model.image_tokenizer, set()), (self, apart):
            found = muon_groups(module, decay) if self.config.muon else [Group(list(module.parameters()), 1.0, decay)]
            for group in found:
                groups.append(group._replace(params=[w for w in group.params if w not in left_out], bfloat16=True))
        return [group for group in groups if group.params]

    def schedule(self, step: int, steps: int) -> float:
        """Each of the two stages has a warm-up and a decay of its own."""
        if step < self.pretraining_steps:
            return self.config.pretraining_rate * trapezoid(step, self.pretraining_steps)
        return trapezoid(step - self.pretraining_steps, steps - self.pretraining_steps)


def trainable(config: Any) -> Any:
    if config.model.retired:
        raise InputError(
            "this run has the networks of an earlier release, which can be applied but no longer trained; "
            "train a new run"
        )
    return config


def _at(program: VCTModel | VCTGuide, progress: float) -> Callable[..., Any]:
    """A subclass's own `forward` need not take `progress`."""
    known = {"progress", "kwargs"} & inspect.signature(program.forward).parameters.keys()
    return partial(program.forward, progress=progress) if known else program.forward
