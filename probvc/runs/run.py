"""A trained model and guide, and `load`, which reads them from a run folder."""

import logging
import os
import shlex
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

import torch

from probvc import memory
from probvc.config.base import TrainingConfig
from probvc.config.registry import model_name, row_of
from probvc.data import is_held
from probvc.errors import InputError, need
from probvc.guides.base import Guide
from probvc.guides.pair import Pair
from probvc.inference.latents import generate
from probvc.machine import seeded, usable_device
from probvc.models.program import Model
from probvc.plots.grids import image_grid
from probvc.runs.folder import RunFolder
from probvc.runs.own import adopted, in_words

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Model, covariant=True)
G = TypeVar("G", bound=Guide, covariant=True)


@dataclass(frozen=True)
class Run(Generic[M, G]):
    """A trained model and guide, and the settings that trained them.

    Attributes:
        model: p(x, z).
        guide: q(z | x), whose `model` is that same object.
        config: Such as a `RICHTraining`, with all that training estimated filled in.
    """

    model: M
    guide: G
    config: TrainingConfig
    _pair: Pair | None = field(default=None, init=False, compare=False)

    @classmethod
    def of(cls, module: Any, config: TrainingConfig) -> "Run[Any, Any]":
        """The run whose weights `module` holds: a `Guide`, or a `Pair`."""
        if not isinstance(module, Pair):
            return cls(module.model, module, config)
        run: Run[Any, Any] = Run(cast(Model, module.model), cast(Guide, module.guide), config)
        object.__setattr__(run, "_pair", module)
        return run

    @property
    def module(self) -> Any:
        """What holds all of the weights, and is called as the guide is."""
        return self._pair or self.guide

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters()).device

    def __repr__(self) -> str:
        return f"<probvc run: {model_name(self.config)}, {self.config.steps} steps on {self.config.data}>"

    def _repr_png_(self) -> bytes | None:
        """A notebook shows a run by samples from its prior."""
        if self._pair is not None:  # nothing says that such a model can run without images
            return None
        with seeded(self.device):
            return image_grid([generate(self.model, 8)], 96)._repr_png_()


AnyRun = Run[Model, Guide]


def load(
    run: str | os.PathLike[str], device: str | torch.device = "cpu", *, model: Any = None, guide: Any = None
) -> AnyRun:
    """Open a trained run. Its samples are hard, with no training noise. Nothing is unpickled or imported.

    If its training did not finish, a warning says at which step it stopped.

    Args:
        run: A run folder of any release, or the name of shipped weights.
        device: Where to put the model and guide.
        model: Takes the run's weights, and what training estimated. A run of your own classes needs them again.
        guide: Likewise. By default, probvc's own for `model`.

    Returns:
        The run, in `eval` mode.

    Example:
        >>> load("rich-shapes2d").config.model.image_size
        128
    """
    need(run, str | os.PathLike, "load needs the path of a run folder, or the name of shipped weights")
    folder, device = RunFolder.find(run), usable_device(device)
    config, own = folder.read_config(), folder.read_own()
    row, model = row_of(config), getattr(guide, "model", None) if model is None else model
    if model is None and (own or guide is not None) or guide is None and own.keys() - {"model"}:
        raise InputError(
            f"{folder.path} was trained with {in_words(own)}, and a run stores no code; "
            "open it in Python with probvc.load(path, model=..., guide=...)"
        )
    # Building a network draws random numbers; the caller's stay as they were.
    with torch.random.fork_rng(devices=[]), memory.counting_weights(f"the model in {folder.path / 'config.json'}"):
        if model is not None and row.model is not None:
            need(model, row.model, f"{folder.path} needs a {row.model.__name__}")
        module = row.build(config) if model is None else adopted(model, guide or row.guide(model), config)
        if row.restore:
            row.restore(module)
    folder.read_weights(module)
    summaries = module.summaries if isinstance(module, Guide) else {}
    for name, summary in (dict.fromkeys(summaries) | folder.read_summaries(summaries)).items():  # none of another run's
        setattr(module, name, summary)
    warn_if_unfinished(folder)
    return trained(module.to(device), config)


def warn_if_unfinished(folder: RunFolder) -> None:
    if (step := folder.stopped_at()) is None:
        return
    config, parent = folder.read_config(), RunFolder(folder.path.parent)
    out = parent.path if parent.latest().path == folder.path else folder.path
    command = f"python -m probvc.train {row_of(config).family} --resume --out {shlex.quote(str(out))}"
    if folder.read_own() or is_held(config.data):
        command = "call probvc.fit again, with resume=True"
    advice = f"To go on: {command}" if folder.latest() is folder else f"{folder.replacement} is to take its place"
    log.warning(f"{folder.path} is unfinished: its training stopped at step {step} of {config.steps}. {advice}")


def trained(module: Any, config: TrainingConfig) -> AnyRun:
    """The run of a module whose weights are now those of a run of these settings."""
    if isinstance(module, Pair):
        module.leave_store()
    else:
        module.model.trained_by = config
    return Run.of(module.eval(), config)
