"""`fit`: bring a caller's model, guide and data to the training loop."""

import dataclasses
import logging
import os
from collections.abc import Callable, Iterable
from typing import Any

import torch
from pyro import poutine

from probvc import data as sources
from probvc.config.base import CONVENTIONS, FINE_TUNING_LR, IN_MEMORY, TrainingConfig
from probvc.config.custom import CustomConfig, CustomTraining
from probvc.config.registry import ROWS, row_of
from probvc.config.stored import filled_from
from probvc.data import Source
from probvc.errors import InputError
from probvc.guides.base import Guide
from probvc.guides.pair import Pair
from probvc.inference.latents import latents
from probvc.machine import forked_rng, usable_device
from probvc.models.program import Model, forget, overridden
from probvc.runs.folder import RunFolder
from probvc.runs.run import Run
from probvc.training.loop import run_training
from probvc.training.preparing import Given
from probvc.training.watching import Callback

log = logging.getLogger(__name__)


def fit(
    model: Callable[..., Any],
    guide: Callable[..., Any],
    data: Any,
    *,
    steps: int | None = None,
    out: str | os.PathLike[str] | None = None,
    callbacks: Iterable[Callback] = (),
    resume: bool = False,
    overwrite: bool = False,
    device: str | torch.device = "cpu",
    tensorboard: bool = False,
    size: int | None = None,
    **settings: Any,
) -> Run[Any, Any]:
    """Train a model and its guide in place, in the loop that the command line uses.

    A subclass of one of probvc's models, with that model's guide, trains as it does. What its config leaves open is
    first estimated from the images. Any other pair trains by `Trace_ELBO`.

    Args:
        model: A Pyro program that takes images [n, 3, H, W]: a module, a module's method, or a function.
        guide: Its guide.
        data: A path or a built-in name, whose training split is used. Or all of a `Source`, a tensor, an array, or a
            `Dataset` of images or of tuples that begin with one.
        steps: By default, as many as the command line takes.
        out: The run folder. Without one nothing is kept but the returned run.
        callbacks: After each step, each is called as `callback(step, terms, run)`, on the first rank.
        resume: Continue the run in `out`, with its own settings.
        overwrite: Replace another run in `out`, once the new one has finished and has found something.
        device: Such as "cpu" or "cuda".
        tensorboard: Also log the curves and the figures to `out/tensorboard`.
        size: For a model that is not probvc's, the side of the square that images are padded and resized to.
        settings: Any other fields of the model's training config, such as `batch_size`, `lr` and `seed`.

    Returns:
        The run, which holds this same model and guide, in `eval` mode.
    """
    if out is None and (resume or tensorboard):
        raise InputError(f"{'resume' if resume else 'tensorboard'} needs a run folder; pass out=")
    if not all(map(callable, callbacks := tuple(callbacks))):
        raise InputError("each callback must be a function of (step, terms, run)")
    config = settings_for(model, guide, size, data)
    start = None if resume or isinstance(config, CustomTraining) else getattr(model, "trained_by", None)
    if resume and out is not None and (folder := RunFolder(out).latest()).holds_a_run():
        config = like_earlier(config, folder.read_config())
    elif start is not None:
        config = dataclasses.replace(
            like_earlier(config, start), init=IN_MEMORY, lr=FINE_TUNING_LR, conventions=CONVENTIONS
        )
    config = _with_settings(config, settings | ({} if steps is None else {"steps": steps}))
    if config.init not in (None, IN_MEMORY) and not resume:
        start = RunFolder.find(config.init).read_config()
    config, images = sources.take_to_train(config, data, start)

    module: Any = guide
    if isinstance(config, CustomTraining):
        x = images.images([0, 0])
        config = dataclasses.replace(config, model=dataclasses.replace(config.model, shape=(x.shape[2], x.shape[3])))
        module = Pair(model, guide, x)
    else:
        config = _as_built(config, module, images)
        _check_overrides(config, module)
        _check_sites(module, images)
    given = Given(module, images, start)
    return run_training(config, out, resume, usable_device(device), overwrite, tensorboard, callbacks, given)


def settings_for(model: Any, guide: Any, size: int | None, data: Any) -> TrainingConfig:
    """The settings of the row whose guide is this one's nearest class."""
    if not (callable(model) and callable(guide)) or isinstance(model, type) or isinstance(guide, type):
        raise InputError("give a model and a guide that take images, such as VAEModel() and VAEGuide(model)")
    if isinstance(guide, Guide) and guide.model is not model:
        raise InputError(f"this {type(guide).__name__} was made for another model; make it from this one")
    if isinstance(model, Model):
        if size not in (None, model.config.input_size):
            raise InputError("size is for models that are not probvc's; this one takes the image_size of its config")
        for row in (row for kind in type(guide).__mro__ for row in ROWS if row.guide is kind):
            return row.config(model=model.config.absolute())
        size = model.config.input_size
    elif size is None and isinstance(data, Source):
        size = data.size
    return CustomTraining(CustomConfig(size=size))


def like_earlier(config: TrainingConfig, earlier: TrainingConfig) -> TrainingConfig:
    """An `earlier` run's settings, for the model of `config`."""
    if not isinstance(earlier, type(config)):
        return config
    custom = isinstance(config.model, CustomConfig) and config.model.size is None
    return earlier if custom else dataclasses.replace(earlier, model=filled_from(config.model, earlier.model))


def _with_settings(config: TrainingConfig, settings: dict[str, Any]) -> TrainingConfig:
    known = [item.name for item in dataclasses.fields(config) if item.name not in ("model", "data")]
    if unknown := [name for name in settings if name not in known]:
        hint = "the model's config sets it" if hasattr(config.model, unknown[0]) else f"it has {', '.join(known)}"
        raise InputError(f"{unknown[0]} is not a setting of this model's training; {hint}")
    if settings.get("init") is not None:
        settings = settings | {"init": os.fspath(settings["init"])}
    return dataclasses.replace(config, **settings)


def _as_built(config: Any, guide: Guide, images: Source) -> Any:
    """`config`, for a guide that is made already, so that the images can no longer choose one."""
    row = row_of(config)
    if row.objective.inherit(config) != config:
        raise InputError("this model's config must be that of the run that it learns from")
    return row.choose(config, images, built=True) if row.choose else config


def _check_overrides(config: TrainingConfig, guide: Guide) -> None:
    of_model, of_guide, advice = row_of(config).objective.bypassed(config)
    if names := [*overridden(guide.model, *of_model), *overridden(guide, *of_guide)]:
        raise InputError(f"training would never call {' or '.join(names)}: {advice}")


@torch.no_grad()
def _check_sites(guide: Guide, images: Source) -> None:
    """Run both once, to name the mistakes that Pyro would pass over, or meet only in mid-training."""
    model, owned = guide.model, set(guide.parameters())
    x = images.images([0, 0], next(guide.parameters()).device)
    with forked_rng(x.device), model.exact_samples():
        q = poutine.trace(guide.eval().forward).get_trace(x)
        p = poutine.trace(poutine.replay(model.forward, q)).get_trace(x)
    sites: dict[str, Any] = {**p.nodes, **q.nodes}
    for name, site in sites.items():
        if site["type"] == "param" and (weight := site["value"].unconstrained()) not in owned:
            forget({name: weight})
            raise InputError(f"pyro.param({name!r}) would not be trained or saved; make it a PyroParam or nn.Parameter")
    if lone := sorted(latents(p).keys() ^ latents(q).keys()):
        raise InputError(
            f"only the {'model' if lone[0] in p else 'guide'} samples {lone[0]!r}; declare it in the model's "
            "image_latents or node_latents, and give its q in the guide's posterior"
        )
    if getattr(model, "mode", None) != "discrete":
        for name in (name for name in latents(q) if not sites[name]["fn"].has_rsample):
            raise InputError(f"the posterior of {name!r} has no rsample; for a discrete latent use Presence or Address")
