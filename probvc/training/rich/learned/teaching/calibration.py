"""Set the threshold and the count's interval by what detectors found in labelled images that they had not seen."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit

from probvc.guides.rich import RICHGuide
from probvc.guides.rich.lesson import Lesson
from probvc.training.rich.learned.teaching.detector import cells_of
from probvc.training.rich.learned.teaching.examples import Example, matches

_CANDIDATE = -2.5  # the least log odds of a node that a threshold might let in
_SHIFT_SPREAD = 0.4  # the prior deviation of the log odds' error
_LENIENCE = 0.2  # F1 is highest where the threshold is half of it: near 0.45, or log odds of -0.2
_PRIOR_OBJECTS, _PRIOR_MISTAKES = 10, 3  # as if so many more objects had been counted, without bias
_GAIN_SPREAD = 0.08  # the prior deviation of the gain from 1
_PRIOR_IMAGES = 4  # the weight of the dispersion that independent mistakes would have


class Trial(NamedTuple):
    """A detector's candidates in one image, which of them are labelled, and how many objects are."""

    logit: NDArray[np.float64]
    hit: NDArray[np.bool_]
    true: int
    unscored: NDArray[np.float64] = np.empty(0)
    """The log odds of candidates in ignored regions. They are no mistakes, but a scene's count includes them."""
    excused: int = 0
    """How many more objects are labelled in those regions. The true count includes them too."""

    @classmethod
    @torch.no_grad()
    def of(cls, guide: RICHGuide, example: Example) -> Self:
        logit, centre, _ = (field[0] for field in cells_of(guide, example.contrast[None]))
        logit, centre = logit[logit > _CANDIDATE], centre[logit > _CANDIDATE]
        match = np.full(len(logit), -1)
        for turn in (logit > 0).numpy(), (logit <= 0).numpy():  # a doubtful node does not take a sure one's label
            free = np.setdiff1d(np.arange(len(example.centre)), match)
            match[turn] = np.append(free, -1)[matches(centre[turn], example.centre[free], example.half[free])]
        wanted = ~example.is_ignored(example.centre).numpy()
        scored = np.where(match >= 0, np.append(wanted, False)[match], ~example.is_ignored(centre).numpy())
        odds, inside = logit.double().numpy(), example.holds(example.centre).numpy()
        unscored = odds[~scored & np.append(inside, True)[match]]
        return cls(odds[scored], match[scored] >= 0, int(wanted.sum()), unscored, int((inside & ~wanted).sum()))


def mistakes(trials: Sequence[Trial]) -> float:
    """The Brier score at the best threshold: a count of errors, in which a doubtful one counts for less."""
    error = _error_of_the_odds(trials)
    unfound = sum(each.true - each.hit.sum() for each in trials)
    return float(unfound + sum(((expit(each.logit + error) - each.hit) ** 2).sum() for each in trials))


def calibrate(trials: Sequence[Trial], images: Sequence[str], lenient: bool = True) -> Lesson:
    """Each estimate is drawn towards a prior, since there may be only one image.

    Unless it is `lenient`, the threshold may rise above one half but not fall below.
    """
    shift = float(np.clip(_error_of_the_odds(trials) + _LENIENCE, _CANDIDATE, -_CANDIDATE if lenient else 0))

    true = np.array([each.true + each.excused for each in trials])
    listed = [np.append(each.logit, each.unscored) + shift for each in trials]
    found = np.array([expit(each[each > 0]).sum() for each in listed])
    gain = (true.sum() + _PRIOR_OBJECTS) / (found.sum() + _PRIOR_OBJECTS)
    # A bias that the images agree on is kept. One that comes from a single odd image mostly is not.
    doubt = len(true) * np.var(true - gain * found, ddof=1) / (found.sum() + _PRIOR_OBJECTS) ** 2
    gain = 1 + (gain - 1) * _GAIN_SPREAD**2 / (_GAIN_SPREAD**2 + doubt)
    # Independent mistakes would give the count a variance of one each. Those of one image seldom are independent.
    kept = _kept(trials, shift)
    wrong = sum(each.true for each in trials) + len(kept) - 2 * kept.sum()
    independent = (wrong + _PRIOR_MISTAKES) / ((found + 1).sum() + _PRIOR_OBJECTS)
    freedom = _PRIOR_IMAGES + len(trials) - 1
    dispersion = (_PRIOR_IMAGES * independent + ((true - gain * found) ** 2 / (found + 1)).sum()) / freedom
    shift, gain, dispersion, seen = (float(f"{each:.4g}") for each in (shift, gain, dispersion, (found + 1).sum()))
    return Lesson(tuple(images), shift, gain, dispersion, seen, float(freedom))


def held_out_f1(trials: Sequence[Trial], lesson: Lesson) -> float:
    kept = _kept(trials, lesson.shift)
    return float(2 * kept.sum() / max(1, len(kept) + sum(each.true for each in trials)))


def _kept(trials: Sequence[Trial], shift: float) -> NDArray[np.bool_]:
    """Whether each candidate above the threshold is labelled."""
    return np.concatenate([each.hit[each.logit + shift > 0] for each in trials])


def _error_of_the_odds(trials: Sequence[Trial]) -> float:
    """The likeliest intercept of a logistic regression from the candidates' log odds to their hits."""
    logit, hit = np.concatenate([each.logit for each in trials]), np.concatenate([each.hit for each in trials])
    return brentq(lambda b: (hit - expit(logit + b)).sum() - b / _SHIFT_SPREAD**2, -1e5, 1e5)
