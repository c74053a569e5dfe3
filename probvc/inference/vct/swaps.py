"""Swap and interpolate VCT's concepts (Fig. 3 and 5b)."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.errors import InputError, finite_number, need, whole_number
from probvc.guides.vct.guide import ConceptGuide
from probvc.inference.arguments import guide_or_run
from probvc.models.images import Images, as_images


@guide_or_run
@torch.no_grad()
def swap(
    guide: ConceptGuide, x: Images, donors: Images, concepts: int | Iterable[int], amount: float = 1.0
) -> Float[Tensor, "n 3 side side"]:
    """The images `x`, redrawn with some concepts taken from `donors`.

    Args:
        guide: A trained VCT guide.
        x: The images to change.
        donors: One image for each of them, or one for all.
        concepts: Which concepts to take, as places in `guide.groups()`.
        amount: How far to go, from 0 (the images' own concepts) to 1 (the donors').

    Returns:
        Images in [0, 1].

    Example:
        >>> import probvc
        >>> run, x = probvc.load("vct-room"), probvc.data.load("room", "test").images(range(2))
        >>> swap(run, x, donors=x.flip(0), concepts=0).shape
        torch.Size([2, 3, 64, 64])
    """
    need(guide, ConceptGuide, "swap needs the guide of a VCT run")
    x, donors = as_images(x, guide), as_images(donors, guide)
    tokens, amount = tokens_of(guide, concepts), finite_number(amount, "amount")
    if len(donors) not in (1, len(x)):
        raise InputError(f"there are {len(x)} images but {len(donors)} donors; give one donor each, or one for all")
    return guide.model.decode(mix(guide.encode(x), guide.encode(donors), tokens, amount))


def tokens_of(guide: ConceptGuide, concepts: int | Iterable[int]) -> list[int]:
    groups = guide.groups()
    several = isinstance(concepts, Iterable) and not isinstance(concepts, str) and getattr(concepts, "ndim", 1) > 0
    given: Any = concepts if several else [concepts]
    chosen = [whole_number(concept, "a concept", least=-math.inf) for concept in given]
    if unknown := [concept for concept in chosen if not 0 <= concept < len(groups)]:
        raise InputError(f"there is no concept {unknown[0]}: this run has {len(groups)}, counted from 0")
    return [token for concept in chosen for token in groups[concept]]


def mix(own: Tensor, donors: Tensor, tokens: list[int], amount: float = 1.0) -> Tensor:
    """The concept tokens `own`, with those at `tokens` moved toward the donors'."""
    mixed = own.clone()
    mixed[:, tokens] = own[:, tokens].lerp(donors[:, tokens], amount)
    return mixed
