"""The settings of a run whose model or guide is none of probvc's."""

from dataclasses import dataclass

from probvc.config.base import ImageConfig, TrainingConfig


@dataclass(frozen=True)
class CustomConfig(ImageConfig):
    """All that is known of such a model: which images it takes. It reads none of the inherited settings."""

    size: int | None = None
    """The side of the square that images are padded and resized to; None if they are taken as they are."""
    shape: tuple[int, int] = (1, 1)
    """The height and width of the first training image."""

    @property
    def input_size(self) -> int | None:
        return self.size


@dataclass(frozen=True)
class CustomTraining(TrainingConfig):
    """Train any Pyro model and guide by the ELBO."""

    model: CustomConfig = CustomConfig()
