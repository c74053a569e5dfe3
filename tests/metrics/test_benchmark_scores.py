import numpy as np
import pytest
from pycocotools import mask as rle

from benchmarks.real.overlaps import box_iou, mask_iou, score_boxes, score_masks


def test_overlaps_are_those_of_pycocotools():
    random = np.random.default_rng(0)
    found, true = random.uniform(1, 20, (5, 4)), random.uniform(1, 20, (7, 4))
    assert box_iou(found, true) == pytest.approx(rle.iou(found, true, [0] * 7))

    found, true = random.choice([2, 5, 9], (8, 8)), random.choice([0, 1, 4], (8, 8))  # the first has no background
    ours, theirs = (
        rle.encode(np.asfortranarray(labels[..., None] == ids, np.uint8))
        for labels, ids in [(found, [2, 5, 9]), (true, [1, 4])]
    )
    assert mask_iou(found, true) == pytest.approx(rle.iou(ours, theirs, [0, 0]))


def test_a_duplicate_is_no_match_and_miscounts_do_not_cancel():
    true = np.array([[0, 0, 10, 10], [20, 0, 10, 10]])
    scores = score_boxes([([[0, 0, 10, 9], [0, 0, 10, 10], [20, 0, 10, 4]], true), ([], true)])
    assert (scores["box_f1"], scores["count_error"]) == (2 * 1 / (3 + 4), (1 + 2) / 4)


def test_panoptic_quality_weighs_a_match_by_its_overlap():
    found, true = np.array([[7, 7, 7, 0, 0, 0, 0, 3]]), np.array([[1, 1, 1, 1, 0, 2, 2, 2]])
    assert score_masks([(found, true)]) == {"mask_f1": 1 / 2, "pq": 3 / 4 / 2}
