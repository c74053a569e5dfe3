import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

from probvc import InputError, metrics
from probvc.metrics.disentanglement import concentration

pytestmark = pytest.mark.full_budgets

SIZES = (4, 3, 2)
GRID = np.tile(np.argwhere(np.ones(SIZES)), (25, 1))  # every combination, equally often


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize(
    ("importances", "expected"),
    [
        (np.eye(5), (1, 1)),
        (np.zeros((4, 3)), (0, 0)),
        (np.vstack([np.eye(5)] * 2), (1, 0.69897)),
        (np.array([[0.8, 0.1, 0], [0.2, 0.6, 0.1], [0, 0.3, 0.4], [0, 0, 0.5]]), (0.52794946, 0.43694100)),
    ],
)
def test_dci_of_known_importances(importances, expected):
    assert (concentration(importances), concentration(importances.T)) == pytest.approx(expected, abs=1e-6)


def test_dci_of_perfect_mixed_and_constant_codes():
    assert metrics.dci(GRID[:, ::-1], GRID) == pytest.approx((1, 1, 1), abs=1e-3)
    packed = np.ravel_multi_index(GRID.T, SIZES)[:, None]
    assert metrics.dci(packed, GRID) == pytest.approx((0, 1, 1), abs=0.02)
    constant = metrics.dci(np.ones((600, 4)), GRID)
    assert constant[:2] == (0, 0) and constant.informativeness == pytest.approx(np.mean(1 / np.array(SIZES)), abs=0.06)


def test_twenty_codes_for_six_factors_with_constants_among_them():
    factors = np.argwhere(np.ones((3, 2, 2, 3, 2, 2))).repeat(3, 0)
    codes = np.full((len(factors), 20), 7.0)
    codes[:, [3, 19, 0, 8, 11, 4]] = factors
    assert metrics.dci(codes, factors) == pytest.approx((1, 1, 1), abs=1e-6)
    assert [score(codes, factors) for score in (metrics.mig, metrics.factorvae, metrics.betavae)] == pytest.approx(
        [1] * 3
    )


def test_mig_in_closed_form():
    assert metrics.mig(np.hstack([GRID, GRID]), GRID) == pytest.approx(0, abs=1e-9)
    half = np.column_stack([GRID, GRID[:, 0] // 2])  # one more code, with one of the first factor's two bits
    assert metrics.mig(half, GRID) == pytest.approx((0.5 + 1 + 1) / 3)
    assert metrics.mig(np.column_stack([GRID, 1e-6 * GRID[:, 1]]), GRID) == pytest.approx(2 / 3)


def test_the_two_classifier_scores_on_noise_and_on_a_missing_factor():
    for score in metrics.factorvae, metrics.betavae:
        assert score(noise(20_000, 3), np.resize(GRID, (20_000, 3))) == pytest.approx(1 / 3, abs=0.06)
    assert metrics.factorvae(GRID[:, :2], GRID) == pytest.approx(2 / 3, abs=0.03)
    assert metrics.factorvae(0.01 * GRID, GRID) == 0


@given(st.integers(0, 2**31), st.integers(1, 4))
def test_principal_components_are_scikit_learns(seed, width):
    tokens = noise(60, 3, width, seed=seed) * np.arange(1, width + 1) + 5
    tokens[:, 2] = 0.1
    codes = metrics.principal_components(tokens)
    for token in range(2):
        assert abs(codes[:, token]) == pytest.approx(abs(PCA(1).fit_transform(tokens[:, token])[:, 0]))
    assert not codes[:, 2].any()


@given(st.integers(0, 2**31))
def test_mig_ignores_order_scale_and_the_names_of_classes(seed):
    codes = GRID @ noise(3, 4, seed=seed) + noise(600, 4, seed=seed + 1)
    score = metrics.mig(codes, GRID)
    assert 0 <= score <= 1
    assert metrics.mig(4 * codes[:, ::-1], 0.1 - 0.3 * GRID[:, ::-1]) == pytest.approx(score)


@pytest.mark.parametrize("score", [metrics.dci, metrics.mig, metrics.factorvae, metrics.betavae])
def test_bad_input_is_refused(score):
    for codes, factors, message in [
        (GRID[:20], GRID[:20], "at least 50"),
        (GRID[1:], GRID, "shapes"),
        (GRID * np.nan, GRID, "NaN"),
        (GRID, 0 * GRID, "no factor varies"),
    ]:
        with pytest.raises(InputError, match=message):
            score(codes, factors)


@given(st.integers(0, 2**31))
def test_swap_accuracy_is_its_definition(seed):
    rng = np.random.default_rng(seed)
    seen, targets, donors = rng.integers(2, size=(4, 40, 3)), *rng.integers(2, size=(2, 40, 3))
    for (concept, factor), accuracy in np.ndenumerate(metrics.swap_accuracy(seen, targets, donors)):
        wanted = np.where(np.arange(3) == factor, donors, targets)
        telling = targets[:, factor] != donors[:, factor]
        assert accuracy == pytest.approx((seen[concept] == wanted).all(1)[telling].mean())


@pytest.mark.parametrize("count", [150, 2000])
def test_a_continuous_factor_is_cut_into_twenty_equal_bins(count):
    values = noise(count, 2)
    codes, ranks = values + 0.3 * noise(count, 2, seed=1), values.argsort(0).argsort(0)
    bins = np.searchsorted(np.arange(1, 20) * (count - 1) / 20, ranks)
    assert metrics.mig(codes, values) == pytest.approx(metrics.mig(codes, bins))
    assert metrics.mig(codes, values) > 0.15 > metrics.mig(codes, ranks)  # whole numbers are classes


@pytest.mark.parametrize("score", [metrics.factorvae, metrics.betavae])
def test_scores_that_few_images_inflate_warn(score):
    with pytest.warns(UserWarning, match="only 18 for each value"):
        score(noise(72, 10), GRID[:72])
