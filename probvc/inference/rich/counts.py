"""How many objects an image holds: a mean and, if labels have shown the run's errors, a 90% interval."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from scipy.special import stdtrit

from probvc.guides.rich.lesson import Lesson

_TAILS = 0.05, 0.95


def count(objects: Iterable[Mapping[str, Any]], lesson: Lesson | None = None) -> dict[str, float | None]:
    """The `count` of a scene with these object records. `lesson` is the guide's, which a taught run has.

    Without one there is no interval: the presences know nothing of objects that were missed or split.
    """
    mean = math.fsum(each["probability"] for each in objects)
    if lesson is None:
        return {"mean": round(mean, 2), "low": None, "high": None}
    mean, spread = lesson.gain * mean, math.sqrt(lesson.dispersion * (mean + 1) * (1 + (mean + 1) / lesson.seen))
    # The spread was measured on whole counts, so rounding outwards would allow for that twice.
    least, most = mean + spread * stdtrit(lesson.freedom, _TAILS)
    low, high = max(0, min(math.ceil(least), round(mean))), max(math.floor(most), round(mean))
    return {"mean": round(mean, 2), "low": low, "high": high}


def interval_terms(lesson: Lesson) -> dict[str, float]:
    """What a report's page needs in order to work out `count` for any choice of objects."""
    quantile = float(stdtrit(lesson.freedom, _TAILS[1]))
    return {"gain": lesson.gain, "dispersion": lesson.dispersion, "seen": lesson.seen, "quantile": quantile}


def refused(problem: str) -> dict[str, Any]:
    """What replaces the count in the scene of an image that the run cannot read; nothing without a `problem`."""
    return {"count": dict.fromkeys(("mean", "low", "high")), "problem": problem} if problem else {}
