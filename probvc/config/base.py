"""The settings that every model has, and the fields that check themselves."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from probvc.config.annotations import check_annotations
from probvc.errors import InputError

CONVENTIONS = 3
"""The newest rules for reading files. A change to the images, pixels or splits that a source gives needs a new one."""

IN_MEMORY = "(weights in memory)"
"""The `init` of a run whose model was trained before it was handed to `fit`."""
FINE_TUNING_LR = 7e-4

Family = Literal["gaussian", "laplace", "student"]
Projection = Literal["max", "mean", "each"]


def flag(name: str, prefix: str = "--") -> str:
    """A setting, as the command line spells it."""
    return prefix + name.replace("_", "-")


def ramp(progress: float, start: float, end: float) -> float:
    """0 until `start`, then rising evenly to 1 at `end`."""
    return min(max((progress - start) / (end - start), 0.0), 1.0)


def bounded(default: Any, low: float, high: float = math.inf) -> Any:
    """A field whose value must be finite and lie in [low, high]."""
    return field(default=default, metadata={"bounds": (low, high)})


def open_field(default: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """A field that training settles from the images, unless it is given another value than `default`."""
    return field(default=default, metadata={"open": True} | ({} if default is None else {"bounds": (low, high)}))


@dataclass(frozen=True)
class Checked:
    """A config that refuses values outside its fields' bounds."""

    def __post_init__(self) -> None:
        check_annotations(self)
        for item in dataclasses.fields(self):
            if "bounds" not in item.metadata:
                continue
            (low, high), value = item.metadata["bounds"], getattr(self, item.name)
            if not (math.isfinite(value) and low <= value <= high):
                allowed = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
                raise InputError(f"{flag(item.name, '')} must be {allowed}, not {value}")


@dataclass(frozen=True)
class ImageConfig(Checked):
    """What every model assumes about its images."""

    image_size: int = bounded(128, 16, 1024)
    """Images are padded to a square and resized to this side."""
    sigma: float = bounded(0.3, 1e-3)
    """The standard deviation of the Gaussian likelihood."""
    width: int = bounded(48, 4)
    """Channels in the convolutional encoders."""
    likelihood: Family = field(default="gaussian", kw_only=True)
    """The pixel noise, whose scale is sigma. Student's t has four degrees of freedom."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.likelihood not in get_args(Family):
            raise InputError(f"likelihood must be one of {', '.join(get_args(Family))}, not {self.likelihood!r}")

    def absolute(self) -> Self:
        """These settings, with any path named so that it can be found from any working directory."""
        return self

    @property
    def input_size(self) -> int | None:
        """The side of the squares that the model takes; None if it takes images as they are."""
        return self.image_size

    @property
    def usual_shape(self) -> tuple[int, int]:
        """The height and width of a sample."""
        return self.image_size, self.image_size


@dataclass(frozen=True, kw_only=True)
class Reading(Checked):
    """How to read files, where they are ambiguous."""

    key: str | None = None
    """The name of the array of images, in a file that holds several."""
    layout: str | None = None
    """The axes of that array: NHWC, NCHW or NHW, or for one image HWC, CHW or HW."""
    range: tuple[float, float] | None = open_field(None)
    """The values that mean black and white. Otherwise each image of over 8 bits is scaled by itself."""
    channel: str | None = open_field(None)
    """Where objects are looked for: a channel's name, its number from 1, or red, green or blue."""
    z: Projection | None = open_field(None)
    """What a z-stack becomes: the max or the mean of its slices, or an image for each."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.range is not None and not -math.inf < self.range[0] < self.range[1] < math.inf:
            raise InputError(f"range must be two finite numbers, the lower first, not {self.range}")
        if self.z not in (None, *get_args(Projection)):
            raise InputError(f"z must be one of {', '.join(get_args(Projection))}, not {self.z!r}")
        if self.channel is not None:
            object.__setattr__(self, "channel", str(self.channel))  # Python may give a number

    def reading(self) -> dict[str, Any]:
        """These settings, as keyword arguments of `probvc.data.load`."""
        return {"key": self.key, "layout": self.layout, "range": self.range, "channel": self.channel, "z": self.z}


@dataclass(frozen=True)
class TrainingConfig(Reading):
    """What the training loop needs, whatever the model."""

    model: ImageConfig = ImageConfig()
    data: str = "shapes2d"
    """A built-in set such as shapes2d or digits, a folder of images, or a file of arrays."""
    steps: int = bounded(1200, 1)
    """Optimiser steps; every schedule stretches to this."""
    seed: int = bounded(0, 0, 2**31)
    """Seeds the weights, the order of the images and every sample."""
    batch_size: int = bounded(12, 1)
    """Images per step; for a tiled RICH, crops of them."""
    lr: float = bounded(2e-3, 0, 1)
    """Adam's peak learning rate."""
    init: str | None = None
    """Start from the weights of this run. On the command line its settings become the defaults, with --lr 7e-4."""
    log_every: int = bounded(20, 1)
    """Steps between lines of metrics.jsonl."""
    save_every: int = bounded(250, 1)
    """Steps between checkpoints and figures."""
    conventions: int = field(default=CONVENTIONS, kw_only=True, metadata={"bounds": (1, CONVENTIONS)})
    """The version of the rules by which --data is read. A stored run keeps the one that it was trained under."""

    def implied_by(self, names: set[str]) -> Self:
        """These settings, with whatever it means to have named these others on the command line."""
        return self

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"conventions": self.conventions}
