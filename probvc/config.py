"""Every setting, as frozen dataclasses. The command line's flags and `config.json` are made from these.

Nothing here imports torch, so that `--help` is quick.
"""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, TypeVar

from probvc.errors import InputError

__all__ = ["LevelConfig", "RICHConfig", "RICHTraining", "VAEConfig", "VAETraining"]

Config = TypeVar("Config")


def bounded(default: Any, low: float, high: float = math.inf) -> Any:
    """A field whose value must be finite and lie in [low, high]."""
    return field(default=default, metadata={"bounds": (low, high)})


@dataclass(frozen=True)
class Checked:
    """A config that refuses values outside its fields' bounds."""

    def __post_init__(self) -> None:
        for item in dataclasses.fields(self):
            if "bounds" not in item.metadata:
                continue
            (low, high), value = item.metadata["bounds"], getattr(self, item.name)
            if not (math.isfinite(value) and low <= value <= high):
                allowed = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
                raise InputError(f"{item.name.replace('_', '-')} must be {allowed}, not {value}")


@dataclass(frozen=True)
class LevelConfig(Checked):
    """One level of RICH's tree."""

    size: float = bounded(0.5, 0.02, 1)
    """The usual side of a node's square window, as a share of the image's side."""
    grid: int = bounded(2, 1, 8)
    """Each parent has grid x grid cells, and so at most that many children."""
    overlap: float = bounded(1.0, 0, 4)
    """How far a cell reaches into its neighbours, in half cells."""


@dataclass(frozen=True)
class ImageConfig(Checked):
    """What every model assumes about its images."""

    image_size: int = bounded(128, 16, 1024)
    """Images are padded to a square and resized to this side."""
    sigma: float = bounded(0.3, 1e-3)
    """The standard deviation of the Gaussian likelihood."""
    width: int = bounded(48, 4)
    """Channels in the convolutional encoders."""


@dataclass(frozen=True)
class RICHConfig(ImageConfig):
    """RICH's model and guide."""

    objects: LevelConfig = LevelConfig(size=0.5)
    parts: LevelConfig = LevelConfig(size=0.25)
    templates: int = bounded(8, 1, 256)
    """Slots in the template memory."""
    shape_dim: int = bounded(0, 0, 32)
    """The length of z_shape, which deforms a template; 0 for rigid parts."""
    max_angle: float = bounded(180.0, 0, 180)
    """How far a part may be turned from its template, in degrees."""
    what_dim: int = bounded(8, 1)
    """The length of scene_what and object_what."""
    components: int = bounded(32, 1)
    """Gaussians in the prior over object_what; 1 is the paper's prior."""

    @property
    def levels(self) -> dict[str, LevelConfig]:
        """The levels below the scene, from the top; the names begin the names of their sites."""
        return {"object": self.objects, "part": self.parts}


@dataclass(frozen=True)
class VAEConfig(ImageConfig):
    """The baseline VAE."""

    latent_dim: int = bounded(128, 1)
    """The length of scene_what."""


@dataclass(frozen=True)
class TrainingConfig(Checked):
    """What the training loop needs, whatever the model."""

    model: ImageConfig = ImageConfig()
    data: str = "shapes2d"
    """shapes2d, digits, digits:FOLDER (of MNIST IDX files), or a folder of images."""
    steps: int = bounded(1500, 1)
    """Optimiser steps; every schedule stretches to this."""
    seed: int = bounded(0, 0, 2**31)
    """Seeds the weights, the order of the images and every sample."""
    batch_size: int = bounded(12, 1)
    """Images per step."""
    lr: float = bounded(2e-3, 0, 1)
    """Adam's peak learning rate."""
    init: str | None = None
    """Start from the weights of this run. On the command line its settings become the defaults, with --lr 7e-4."""
    log_every: int = bounded(20, 1)
    """Steps between lines of metrics.jsonl."""
    save_every: int = bounded(250, 1)
    """Steps between checkpoints and figures."""


@dataclass(frozen=True)
class RICHTraining(TrainingConfig):
    """Learn objects and parts from unlabelled scenes."""

    model: RICHConfig = RICHConfig()
    sleep_weight: float = bounded(1000.0, 0)
    """Weight of the sleep term; 0 leaves the paper's objective alone."""
    dreams: int = bounded(24, 1)
    """Dreamt scenes per step."""
    temperature: float = bounded(0.5, 0.01)
    """Temperature of the relaxed presence and address samples."""
    ratio_noise: float = bounded(0.03, 0)
    """Noise inside each object's box, which tightens it; annealed to 0."""
    boundary_weight: float = bounded(0.0, 0)
    """Weight of the colour-filtered boundary loss; annealed to 0."""


@dataclass(frozen=True)
class VAETraining(TrainingConfig):
    """Train the baseline that RICH's likelihood is compared with."""

    model: VAEConfig = VAEConfig()
    steps: int = bounded(6000, 1)
    """Optimiser steps; the default takes about as long as RICH's."""


DEFORMABLE = RICHTraining(
    model=RICHConfig(parts=LevelConfig(size=0.32), templates=24, shape_dim=2, max_angle=45), boundary_weight=1.0
)

MODELS: dict[str, type[TrainingConfig]] = {"rich": RICHTraining, "vae": VAETraining}
PRESETS: dict[str, dict[str, TrainingConfig]] = {  # each model's first is its default ...
    "rich": {"rigid": RICHTraining(), "deformable": DEFORMABLE},
    "vae": {"default": VAETraining()},
}
DEFAULT_PRESETS = {("rich", "digits"): "deformable"}  # ... but for these built-in sets


def model_name(config: TrainingConfig) -> str:
    return next(name for name, kind in MODELS.items() if isinstance(config, kind))


def differences(stored: Any, given: Any, prefix: str = "--") -> list[str]:
    """The flags in which two configs differ, with both values."""
    if type(stored) is not type(given):
        return [f"it is a {model_name(stored)} run"]
    found = []
    for item in dataclasses.fields(stored):
        flag, before, now = prefix + item.name.replace("_", "-"), getattr(stored, item.name), getattr(given, item.name)
        if dataclasses.is_dataclass(before):
            found += differences(before, now, f"{flag}.")
        elif before != now:
            found.append(f"{flag} was {before}, not {now}")
    return found


def from_dict(default: Config, values: dict[str, Any]) -> Config:
    """`default` with the nested `values` put in, so that settings which an old run lacks keep their defaults."""
    changes = {
        name: from_dict(getattr(default, name), value) if isinstance(value, dict) else value
        for name, value in values.items()
    }
    return dataclasses.replace(default, **changes)  # type: ignore[type-var]
