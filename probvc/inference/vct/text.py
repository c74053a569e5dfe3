"""Draw and edit by text (VCT, Fig. 6)."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from probvc import memory
from probvc.errors import InputError, need, whole_number
from probvc.guides.base import Guide
from probvc.guides.vct import TextGuide
from probvc.inference.arguments import guide_or_run
from probvc.inference.vct.swaps import mix, tokens_of
from probvc.models.images import Images

_EMPHASIS = 8.0  # a prompt is read as an image that fits it by so many standard deviations
_LEAST_FIT = 0.2  # a cosine; with SigLIP, unrelated phrases reach about 0.1, and colours and shapes over 0.24
_PLACE_SCALE = 0.014  # a region that fits a prompt better by so much is e times as likely to be meant


class Wish(NamedTuple):
    """What a prompt asks for."""

    concept: int
    """The concept that it is about."""
    tokens: Float[Tensor, "1 concepts width"]
    """For every concept, the value that fits it best."""


@guide_or_run
@torch.no_grad()
def draw_text(guide: Guide, prompt: str, count: int = 1) -> Float[Tensor, "count 3 side side"]:
    """Images of a prompt, whose embedding is tokenized in an image's place. All but the first vary at random.

    Args:
        guide: The guide of a run trained with `--preset text`.
        prompt: What they should show. One that fits no concept is refused.
        count: How many to draw.

    Returns:
        Images in [0, 1].
    """
    guide = _text_guide(guide)
    return guide.model.decode(text_tokens(guide, prompt, count))


@guide_or_run
@torch.no_grad()
def edit_by_text(
    guide: Guide, x: Images, prompt: str, concepts: int | Iterable[int] | None = None
) -> Float[Tensor, "n 3 side side"]:
    """The images `x`, redrawn so that one concept fits the prompt.

    Args:
        guide: The guide of a run trained with `--preset text`.
        x: The images to change.
        prompt: One thing that they should show, such as "a red floor". One that fits no concept is refused.
        concepts: Which concepts to change, as places in `guide.groups()`; by default, the one that it is about.

    Returns:
        Images in [0, 1].
    """
    wish = read_prompt(guide := _text_guide(guide), prompt)
    tokens = tokens_of(guide, wish.concept if concepts is None else concepts)
    return guide.model.decode(mix(guide.encode_pixels(x), wish.tokens, tokens))


def text_tokens(guide: TextGuide, prompt: str, count: int = 1) -> Float[Tensor, "count concepts width"]:
    count = whole_number(count, "count")
    direction = _grounded(guide, prompt)[0]
    memory.require(count * 12 * guide.model.config.image_size**2, f"{count} images")
    toward = guide.components.toward(direction)
    rest = torch.randn(count, 1, len(toward), device=toward.device)
    rest[0] = 0
    return guide.encode_components(_EMPHASIS * toward + 0.5 * rest)


def read_prompt(guide: TextGuide, prompt: str) -> Wish:
    """To SigLIP "a red floor" and "a red wall" fit the same images, so *where* is asked apart from *what*."""
    direction, fit, best = _grounded(guide, prompt)
    firsts = [group[0] for group in guide.groups()]
    where = (guide.regions[firsts] @ direction / _PLACE_SCALE).softmax(0)
    concept = (fit[firsts].square() * where).argmax()
    return Wish(int(concept), guide.choices[best, torch.arange(len(best))][None])


def _grounded(guide: TextGuide, prompt: str) -> tuple[Tensor, Float[Tensor, " concepts"], Int[Tensor, " concepts"]]:
    """A prompt's direction; for each token, the cosine of the choice whose effect is nearest to it, and that choice."""
    direction = _centred(guide, prompt)
    fit, best = (normalize(guide.effects.to(direction), dim=-1) @ normalize(direction, dim=0)).max(-1)
    if fit.max() < _LEAST_FIT:
        raise InputError(
            f"no concept of this run fits the prompt {prompt!r}: to its encoder, nothing that varies in the training "
            "images looks like that. Name one thing that does, such as a colour or a shape"
        )
    return direction, fit, best


def _text_guide(guide: object) -> TextGuide:
    if not isinstance(guide, TextGuide):
        raise InputError("text needs a run trained with `probvc train vct --preset text`, such as vct-room-text")
    return guide


def _centred(guide: TextGuide, prompt: str) -> Float[Tensor, " features"]:
    """Texts and images lie in separate cones of the embedding space, so each is taken from its own mean."""
    need(prompt, str, "a prompt must be a string")
    if not prompt.strip():
        raise InputError("the text is empty")
    return guide.encoder.texts([prompt])[0].to(guide.text_mean) - guide.text_mean
