import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probvc import InputError
from probvc.metrics import Detection, fg_ari, match_centres, miou, msc, purity, swap_accuracy
from probvc.metrics.generation import same_type

points = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=6)


@given(points, points)
def test_matching_is_the_papers_greedy_rule(found, true):
    expected = [-1] * len(found)
    for distance, i, j in sorted((math.dist(a, b), i, j) for i, a in enumerate(found) for j, b in enumerate(true)):
        if distance < 10 and expected[i] < 0 and j not in expected:
            expected[i] = j
    assert match_centres(np.reshape(found, (-1, 2)), np.reshape(true, (-1, 2))).tolist() == expected


def test_counts_pool_over_scenes_and_ignore_padding():
    gap = [np.nan, np.nan]
    found = [[[0, 0], [1, 0], [40, 40]], [gap, gap, gap]]
    true = [[[0, 0], [40, 50]], [[5, 5], gap]]  # exactly 10 px is too far
    counts = Detection.of(found, true, match_centres(found, true))
    assert (counts.precision, counts.recall, counts.count_error) == pytest.approx((1 / 3, 1 / 3, 1))
    assert (counts + Detection(2, 1, 1, 1, 0)).precision == 0.5


def test_finding_nothing_is_scored_only_against_some_true_object():
    assert (Detection(1, true=2).precision, Detection(1, true=2).recall, purity([[0, 0]])) == (1, 0, 0)
    assert (Detection(1, found=2).precision, Detection(1, found=2).f1) == (0, 0)
    for tally, name in (Detection(1), "precision"), (Detection(1), "f1"), (Detection(1, found=2), "recall"):
        with pytest.raises(InputError, match="at least one true object"):
            getattr(tally, name)


def test_purity_allows_two_templates_for_a_shape_but_not_two_shapes_for_a_template():
    assert purity([[5, 0], [5, 0], [0, 10]]) == 1
    assert purity([[10, 10], [0, 0]]) == 0.5


def test_an_object_is_of_a_type_whatever_its_order_place_and_angle():
    design = [("a", 0), ("b", 10), ("a", 10j)]
    assert same_type([("b", 5 + 12j), ("a", -5), ("a", 5)], design)
    assert not same_type([("a", 0), ("b", 13), ("a", 10j)], design)  # one distance is 30% long
    assert not same_type([("b", 0), ("a", 10), ("a", 10j)], design)  # the right shapes, in the wrong places
    assert not same_type(design[:2], design)


def test_fg_ari_with_one_object_no_foreground_and_many_pixels():
    halves = np.arange(100_000).reshape(1, 200, 500) // 50_000 + 1
    one, none, stripes = np.ones_like(halves), 0 * halves, np.arange(100_000).reshape(halves.shape) % 2
    assert [fg_ari(*pair) for pair in [(one, one), (halves, one), (3 - halves, halves)]] == [1, 0, 1]
    assert fg_ari(stripes, halves) == pytest.approx(-1 / 99_998)
    assert fg_ari(np.concatenate([halves, stripes]), np.concatenate([one, none])) == 0
    assert fg_ari(np.where(halves == 1, stripes, 7), halves - 1) == 1  # the background may be cut up at will


@given(st.integers(0, 2**31))
def test_miou_and_msc_match_a_search_of_every_pairing(seed):
    found, true = np.random.default_rng(seed).integers(4, size=(2, 1, 4, 4))
    objects = [label for label in (1, 2, 3) if (true == label).any()]
    iou = {
        (t, f): ((true == t) & (found == f)).sum() / ((true == t) | (found == f)).sum()
        for t in objects
        for f in range(4)
    }
    pairings = itertools.permutations(range(4), len(objects))
    assert miou(found, true) == pytest.approx(
        max(np.mean([iou[pair] for pair in zip(objects, each, strict=True)]) for each in pairings)
    )
    assert msc(found, true) == pytest.approx(np.mean([max(iou[t, f] for f in range(4)) for t in objects]))


def test_one_segment_over_two_objects_counts_once_in_miou_and_twice_in_msc():
    true = np.array([[[1, 2]]])
    assert (miou(0 * true, true), msc(0 * true, true)) == (0.25, 0.5)


def test_empty_lists_are_scored_and_misshapen_arrays_refused():
    assert Detection.of([], [[1, 2]], match_centres([], [[1, 2]])) == Detection(1, 0, 1, 0, 1)
    assert match_centres([[1, 2]], []).tolist() == [-1]
    for call in (
        lambda: match_centres([[1, 2, 3]], [[1, 2]]),
        lambda: match_centres([1, 2], [[1, 2]]),
        lambda: purity([1, 2]),
        lambda: miou([[[0.2, 0.9]]], [[[0, 1]]]),
        lambda: miou([[[0, 1]]], [[[0, 0]]]),
        lambda: fg_ari([[[0, 1]]], [[[0, 0]]]),
        lambda: msc([[[0, 1], [0]]], [[[0, 1]]]),
        lambda: swap_accuracy(np.zeros((2, 3, 4)), np.zeros((3, 2)), np.zeros((3, 2))),
    ):
        with pytest.raises(InputError):
            call()
