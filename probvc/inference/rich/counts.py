"""How many objects an image holds: a mean and a 90% interval."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy.special import stdtrit

from probvc.guides.rich.lesson import Lesson

_TAILS = 0.05, 0.95


def count(objects: Iterable[Mapping[str, Any]], lesson: Lesson | None = None) -> dict[str, float]:
    """The `count` of a scene with these object records. `lesson` is the guide's, which a taught run has."""
    chances = np.array([each["probability"] for each in objects], float)
    mean = chances.sum()
    if lesson is None:
        # Presences are independent in the posterior, so their sum is Poisson-binomial.
        mass = np.ones(1)
        for chance in chances[chances < 1]:
            mass = np.convolve(mass, [1 - chance, chance])
        low, high = (chances >= 1).sum() + np.searchsorted(mass.cumsum(), _TAILS)
    else:
        mean, spread = lesson.gain * mean, math.sqrt(lesson.dispersion * (mean + 1) * (1 + (mean + 1) / lesson.seen))
        # The spread was measured on whole counts, so rounding outwards would allow for that twice.
        least, most = mean + spread * stdtrit(lesson.freedom, _TAILS)
        low, high = max(0, min(math.ceil(least), round(mean))), max(math.floor(most), round(mean))
    return {"mean": round(float(mean), 2), "low": int(low), "high": int(high)}
