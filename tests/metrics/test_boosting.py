import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier

from probvc.metrics import boosting
from probvc.metrics.boosting import boost


def blobs(count, classes, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=2 * count)
    codes = rng.normal(size=(classes, 4))[labels] * [1, 0.5, 0.2, 0] + 0.5 * rng.normal(size=(2 * count, 4))
    return codes[:count], 3 * labels[:count] + 1, codes[count:]


@pytest.mark.parametrize("classes", [2, 3, 20])
def test_with_a_bin_for_each_value_the_trees_are_scikit_learns(classes, monkeypatch):
    monkeypatch.setattr(boosting, "_ROUNDS", 5)  # codes tie in small nodes, which more rounds have more of
    train, labels, test = blobs(400, classes)
    reference = GradientBoostingClassifier(n_estimators=5, random_state=0).fit(train, labels)
    importances, found = boost(train, labels, train, bins=400, seed=0)
    assert importances == pytest.approx(reference.feature_importances_, abs=0.005)
    assert np.mean(found == reference.predict(train)) > 0.98


def test_bins_change_the_importances_little():
    train, labels, test = blobs(1000, 4)
    reference = GradientBoostingClassifier(random_state=0).fit(train, labels)
    importances, found = boost(train, labels, test, bins=128, seed=0)
    assert importances == pytest.approx(reference.feature_importances_, abs=0.02)
    assert np.mean(found == reference.predict(test)) > 0.9


def test_copies_of_a_code_share_its_importance():
    train, labels, _ = blobs(300, 6)
    importances, _ = boost(train[:, [0, 0]], labels, train[:1, [0, 0]], bins=32, seed=0)
    assert importances == pytest.approx([0.5, 0.5], abs=0.2)
