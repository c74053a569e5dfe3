"""What a run keeps of the labels that it was taught with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Lesson:
    """The true count is about `gain` times the summed probability, with a variance of `dispersion` for each object."""

    images: tuple[str, ...]
    """The names of the labelled images."""
    gain: float
    dispersion: float
