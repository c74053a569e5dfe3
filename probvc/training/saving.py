"""`save`: make a run of a model and guide that a caller's own loop has trained."""

import copy
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyro
import torch
from pyro.infer import Trace_ELBO

from probvc import data as sources
from probvc.config import RICHConfig
from probvc.config.base import TrainingConfig
from probvc.config.custom import CustomTraining
from probvc.config.registry import row_of
from probvc.data import Source
from probvc.errors import InputError, need
from probvc.guides.base import Guide
from probvc.guides.pair import Pair
from probvc.machine import forked_rng, seeded
from probvc.runs import replacing
from probvc.runs.folder import RunFolder
from probvc.runs.own import own_code
from probvc.training.fitting import like_earlier, settings_for
from probvc.training.rich.choice import refuse_matching

_NO_DATA = "(not recorded)"
_USUAL_SIDES = 64, 128, 32, 28, 256, 224, 96, 48, 16, 8, 4, 1


def save(
    model: Callable[..., Any],
    guide: Callable[..., Any],
    out: str | os.PathLike[str],
    *,
    data: Any = None,
    size: int | None = None,
    overwrite: bool = False,
) -> None:
    """Write a model and its guide as a run, which `load` opens. Both are left as they are, and may train on.

    Args:
        model: As for `fit`: one of probvc's, a subclass, or any Pyro program that takes images.
        guide: Its guide.
        out: The run folder.
        data: The training images, as `fit` takes them. The run records them, and fits on them what training fits at
            its end, such as the kinds of objects. Without them it keeps what the guide already has.
        size: For a model that is not probvc's, the side of the square that images are padded and resized to.
        overwrite: Replace another run in `out`.
    """
    need(out, str | os.PathLike, "save needs the path of a folder")
    folder, config = RunFolder(os.path.expanduser(out)), _settings(model, guide, size, data)
    images = identity = None
    if data is not None:
        config, images = sources.take_to_train(config, data, getattr(model, "trained_by", None))
        identity = {"count": len(images), "checksum": images.checksum()}
    with replacing.locked(folder), _undisturbed(model, guide):
        replacing.claim(folder, overwrite, "Choose another folder, or pass overwrite=True")
        module: Any = guide
        if isinstance(config, CustomTraining):
            x = _example(model, guide, config.model.size) if images is None else images.images([0, 0])
            config = replace(config, model=replace(config.model, shape=(x.shape[2], x.shape[3])))
            module = Pair(model, guide, x)
        _check_weights(module, config)
        with replacing.staging(folder) as new:
            new.write_weights(module)
            new.write_config(config, identity, own_code(module))
            new.write_summaries(_summaries(module, config, images))
            replacing.install(new, folder)


def _settings(model: Any, guide: Any, size: int | None, data: Any) -> TrainingConfig:
    """The settings that build this pair again. How it was trained is not known, so the rest are the usual ones."""
    config = replace(settings_for(model, guide, size, data), data=_NO_DATA)
    if not isinstance(config, CustomTraining) and model.trained_by is not None:
        config = like_earlier(config, model.trained_by)
    if isinstance(built := config.model, RICHConfig):  # or a run that starts from this one would choose afresh
        refuse_matching(built)
        built = replace(built, tiles=built.tiled)
        if not built.tiled:
            levels: dict[str, Any] = {f"{name}s": level for name, level in built.levels.items()}
            built = replace(built, background=bool(built.background), textured=bool(built.textured), **levels)
        config = replace(config, model=built)
    return config


@contextmanager
def _undisturbed(*programs: Any) -> Iterator[None]:
    """Leave Pyro's parameter store, the random numbers and each module's mode as the caller's loop had them."""
    modules = [(each, each.training) for owner in _owners(*programs) for each in owner.modules()]
    store = pyro.get_param_store()
    try:
        with store.scope(store.get_state()), forked_rng(_device(*programs)):
            for module, _ in modules:
                module.training = False
            yield
    finally:
        for module, training in modules:
            module.training = training


def _owners(*programs: Any) -> list[torch.nn.Module]:
    owners = (getattr(program, "__self__", program) for program in programs)
    return [owner for owner in owners if isinstance(owner, torch.nn.Module)]


def _device(*programs: Any) -> torch.device:
    weights: list[torch.Tensor] = [weight for owner in _owners(*programs) for weight in owner.parameters()]
    weights += [weight for _, weight in pyro.get_param_store().named_parameters()]
    return weights[0].device if weights else torch.device("cpu")


def _example(model: Any, guide: Any, size: int | None) -> torch.Tensor:
    """Grey images that the pair accepts. Only by running it can its calls of `pyro.param` be found."""
    for side in (size,) if size else _USUAL_SIDES:
        x = torch.full((2, 3, side, side), 0.5, device=_device(model, guide))
        with suppress(Exception):  # a caller's program may refuse a size in any way
            Trace_ELBO().loss(model, guide, x)
            return x
    raise InputError("save cannot tell which images this model and guide take; pass some as data=")


def _check_weights(module: Any, config: TrainingConfig) -> None:
    """Refuse what `load` would refuse, while an earlier run is still in its place."""
    weights = module.state_dict()
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise InputError("these weights hold NaN or infinity")
    if not own_code(module):
        try:
            built = (row := row_of(config)).build(config)
            if row.restore:
                row.restore(built)
            built.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                "this model's layers are not those that its config makes; change them in a subclass"
            ) from error


def _summaries(guide: Any, config: TrainingConfig, images: Source | None) -> dict[str, Any]:
    kept = {name: getattr(guide, name) for name in guide.summaries} if isinstance(guide, Guide) else {}
    if images is None or not kept or kept.get("lesson"):  # a taught run's kinds come from its labels
        return kept
    with seeded(_device(guide)), pyro.validation_enabled(False):
        return kept | row_of(config).objective(config, copy.deepcopy(guide)).summarise(images)  # it may alter its guide
