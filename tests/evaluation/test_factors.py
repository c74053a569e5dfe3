import numpy as np
import pytest

import probvc
from probvc.evaluation.factors import factor_scores, is_full_grid

GRID = np.argwhere(np.ones((6, 12)))


def test_a_full_grid_has_every_combination_equally_often():
    assert is_full_grid(GRID) and is_full_grid(np.column_stack([7 * GRID, np.ones(72, int)]).repeat(2, 0))
    lopsided = np.vstack([GRID[1:], GRID[-1:]])
    assert not any(map(is_full_grid, [None, GRID[1:], lopsided, GRID[:, :1], np.ma.masked_equal(GRID, 3)]))


def test_noise_on_few_images_is_shown_to_be_at_chance():
    scores = factor_scores(np.random.default_rng(0).normal(size=(72, 10)), GRID, seed=0)
    assert scores["betavae"] > 0.8
    for name in "factorvae", "betavae", "mig":
        assert scores[name] == pytest.approx(scores[f"{name}_chance"], abs=0.15)


def test_a_full_grid_is_scored_whole_unless_a_split_is_named(monkeypatch):
    monkeypatch.setattr("probvc.evaluation.vct.concepts.factor_scores", lambda codes, factors, seed: {"rows": factors})
    monkeypatch.setattr("probvc.evaluation.vct.concepts.dci_scores", lambda *_: {})
    run, test = probvc.load("vct-room"), set(map(tuple, probvc.data.load("room", "test").factors.tolist()))
    whole, held = (probvc.evaluate(run, limit=60, quick=True, split=split) for split in (None, "test"))
    assert (whole["protocol"], held["protocol"]) == ("whole set", "test split")
    assert sum(tuple(row) in test for row in whole["rows"].tolist()) < 15
    assert all(tuple(row) in test for row in held["rows"].tolist())
    assert whole["rmse"] == held["rmse"]
