"""What a run keeps of the labels that it was taught with."""

from dataclasses import dataclass

from probvc.config.base import Checked, bounded


@dataclass(frozen=True)
class Lesson(Checked):
    """The error of the count, as it was found on labelled images that were held out.

    With m the summed probability of an image's objects, and t Student's with `freedom` degrees:

        true count = gain · m + t · sqrt(dispersion · (m + 1) · (1 + (m + 1) / seen))

    Only runs of format 2 use `shift`, `drop_slivers` and `untaught_say`.
    """

    images: tuple[str, ...] = ()
    """The names of the labelled images."""
    shift: float = bounded(0.0, -10, 10)
    """What is added to each object's log odds, so that the threshold lies at a probability of one half."""
    gain: float = bounded(1.0, 0)
    dispersion: float = bounded(1.0, 0)
    seen: float = bounded(1.0, 1)
    """The sum of m + 1 over the labelled images. It says how well `gain` is known."""
    freedom: float = bounded(1.0, 1)
    drop_slivers: bool = False
    """Whether the labels leave out things of which the image's edge leaves only a sliver."""
    untaught_say: float = bounded(0.0, 0, 0.5)
    """The share of the vote on each object that the detector has as it was before the labels."""
