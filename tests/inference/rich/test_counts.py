"""Counts and their intervals."""

import itertools

import numpy as np
import pytest

from probvc.inference.rich.counts import count


@pytest.mark.parametrize("seed", range(5))
def test_an_untaught_count_is_the_mean_of_every_outcome_and_has_no_interval(seed):
    chances = np.append(np.random.default_rng(seed).uniform(0.3, 1, 2 * seed), 1)
    outcomes = np.array(list(itertools.product([0, 1], repeat=len(chances))))
    weights = np.where(outcomes, chances, 1 - chances).prod(1)
    mean = pytest.approx(weights @ outcomes.sum(1), abs=0.01)
    assert count({"probability": each} for each in chances) == {"mean": mean, "low": None, "high": None}


def test_an_empty_scene_counts_nothing():
    assert count([]) == {"mean": 0, "low": None, "high": None}
