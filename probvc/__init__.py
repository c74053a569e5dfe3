"""Unsupervised, compositional models of images, as Pyro programs."""

import importlib
import pathlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Run",
    "config",
    "data",
    "distributions",
    "evaluate",
    "fit",
    "generators",
    "guides",
    "inference",
    "load",
    "metrics",
    "models",
    "plots",
    "save",
    "training",
]

_here = pathlib.Path(__file__).parent
if not (_here / "models").is_dir():  # a checkout without symlinks
    __path__.append(str(_here.parent))

if TYPE_CHECKING:
    from probvc import config, data, distributions, generators, guides, inference, metrics, models, plots, training
    from probvc.errors import InputError
    from probvc.evaluation.run import evaluate
    from probvc.runs.run import Run, load
    from probvc.training.fitting import fit
    from probvc.training.saving import save

_HOMES = {
    "InputError": "probvc.errors",
    "Run": "probvc.runs.run",
    "load": "probvc.runs.run",
    "evaluate": "probvc.evaluation.run",
    "fit": "probvc.training.fitting",
    "save": "probvc.training.saving",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `probvc --help` does not wait for torch."""
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in __all__:
        return importlib.import_module(f"probvc.{name}")
    raise AttributeError(f"module 'probvc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
