import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier

from probvc.metrics import boosting
from probvc.metrics.boosting import boost

pytestmark = pytest.mark.full_budgets


def blobs(count, classes, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=2 * count)
    codes = rng.normal(size=(classes, 4))[labels] * [1, 0.5, 0.2, 0] + 0.5 * rng.normal(size=(2 * count, 4))
    return codes[:count], 3 * labels[:count] + 1, codes[count:]


@pytest.mark.parametrize(("classes", "rounds", "decimals"), [(2, 100, 9), (3, 100, 9), (20, 8, 9), (4, 20, 1)])
def test_the_trees_are_scikit_learns(classes, rounds, decimals, monkeypatch):
    """Of two equally good splits either may be chosen, so scikit-learn's own seeds differ as much."""
    monkeypatch.setattr(boosting, "_ROUNDS", rounds)
    train, labels, test = (each.round(decimals) for each in blobs(400, classes))
    reference = GradientBoostingClassifier(n_estimators=rounds, random_state=0).fit(train, labels)
    importances, found = boost(train, labels, np.vstack([train, test]), seed=0)
    assert importances == pytest.approx(reference.feature_importances_, abs=0.005)
    assert np.mean(found[:400] == reference.predict(train)) > 0.99
    assert np.mean(found[400:] == reference.predict(test)) > 0.95


def test_copies_of_a_code_share_its_importance():
    train, labels, _ = blobs(300, 6)
    importances, _ = boost(train[:, [0, 0]], labels, train[:1, [0, 0]], seed=0)
    assert importances == pytest.approx([0.5, 0.5], abs=0.2)
