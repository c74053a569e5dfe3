"""Runs of a caller's own model and guide: what is recorded of them, and how they take on a run's settings."""

from typing import Any

import torch

from probvc.config.base import TrainingConfig
from probvc.config.custom import CustomTraining
from probvc.config.stored import differences, filled_from
from probvc.errors import InputError
from probvc.guides.base import Guide
from probvc.guides.pair import Pair
from probvc.models.program import is_ours


def own_code(guide: Any) -> dict[str, str]:
    """The name of each piece that is not probvc's. They are for messages alone: nothing is imported by them."""
    if isinstance(guide, Pair):
        return {"model": _name(guide.model), "guide": _name(guide.guide)}
    pieces = {"model": guide.model, "guide": guide, "encoder": getattr(guide, "encoder", None)}
    return {role: _name(piece) for role, piece in pieces.items() if piece is not None and not is_ours(type(piece))}


def in_words(own: dict[str, str]) -> str:
    return " and ".join(f"the {role} {name}" for role, name in own.items()) or "probvc's own model and guide"


def adopted(model: Any, guide: Any, config: TrainingConfig) -> Any:
    """The module that holds the weights of `model` and `guide`, made ready for those of a run of these settings."""
    if isinstance(config, CustomTraining):
        return Pair(model, guide, torch.full((2, 3, *config.model.shape), 0.5))
    if not isinstance(guide, Guide) or guide.model is not model:
        raise InputError("this run needs a guide that was made from its model, as RICHGuide(model) is")
    if type(model.config) is not type(config.model):
        raise InputError(f"this run has a {type(config.model).__name__}, not a {type(model.config).__name__}")
    given = filled_from(model.config, config.model)
    if given.input_size != model.config.input_size:
        raise InputError("this run is tiled; make the model with RICHConfig(tiles=True)")
    if changes := differences(config.model.absolute(), given.absolute(), "its "):
        raise InputError(f"this model's config is not the run's: {'; '.join(changes)}")
    model.configure(config)
    model.reconfigure(config.model)
    return guide


def _name(piece: Any) -> str:
    return getattr(piece, "__name__", type(piece).__name__)
