import numpy as np
import pytest
from pycocotools import mask as rle

from probvc import InputError
from probvc.metrics import Detection, average_precision, score_centres


def boxed(x, y, width, height, **more):
    return {"x": x + width / 2, "y": y + height / 2, "box": [x, y, width, height], **more}


def scattered(rng, count):
    boxes = rng.uniform((0, 0, 4, 4), (40, 40, 20, 20), (count, 4)).tolist()
    return [boxed(*box, probability=rng.random(), crowd=rng.random() < 0.2) for box in boxes]


@pytest.mark.parametrize("seed", range(20))
def test_centres_match_as_a_literal_greedy_search_does(seed):
    rng = np.random.default_rng(seed)
    found, labelled = scattered(rng, seed % 9), scattered(rng, seed % 7)
    true, crowds = ([each for each in labelled if each["crowd"] == crowd] for crowd in (False, True))
    pairs = sorted(
        (distance, i, j)
        for i, a in enumerate(found)
        for j, b in enumerate(true)
        if (distance := np.hypot(a["x"] - b["x"], a["y"] - b["y"])) <= np.hypot(*b["box"][2:]) / 2
    )
    hits = {}
    for _, i, j in pairs:
        if i not in hits and j not in hits.values():
            hits[i] = j

    def excused(a):
        return any(
            x - 1 <= a["x"] <= x + w + 1 and y - 1 <= a["y"] <= y + h + 1 for x, y, w, h in (c["box"] for c in crowds)
        )

    counted = sum(i in hits or not excused(a) for i, a in enumerate(found))
    assert score_centres([found], [labelled]) == Detection(1, counted, len(true), len(hits), abs(counted - len(true)))


def test_f1():
    assert Detection(1, found=4, true=6, matched=3).f1 == pytest.approx(2 / (4 / 3 + 6 / 3))
    assert Detection(1, true=2).f1 == 0


def test_average_precision_of_a_ranking_worked_by_hand():
    true = [[boxed(0, 0, 9, 9, kind="a"), boxed(50, 0, 30, 30, kind="a", crowd=True)], [boxed(0, 0, 9, 9, kind="b")]]
    found = [
        [boxed(0, 0, 9, 9, kind="a", probability=0.9), boxed(55, 5, 9, 9, kind="a", probability=0.95)],
        [boxed(20, 20, 9, 9, kind="c", probability=0.8), boxed(0, 0, 9, 9, kind="a", probability=0.7)],
    ]
    # A hit, a miss and a hit: precision is 1 at the 51 recalls up to a half, and 2/3 at the other 50.
    assert average_precision(found, true) == pytest.approx([(51 + 50 * 2 / 3) / 101] * 3)
    assert average_precision(found, true, by_kind=True).mean == pytest.approx(0.5)
    assert average_precision([[], []], true).mean == 0


def test_masks_are_compared_by_their_pixels_and_no_object_is_one_too_many():
    def masked(pixels):
        return boxed(0, 0, 10, 10, probability=1, mask=rle.encode(np.asfortranarray(pixels, np.uint8)))

    whole, triangle = masked(np.ones((10, 10))), masked(np.tri(10) + np.eye(10, k=1))  # their IoU is 0.64
    assert average_precision([[triangle]], [[whole]], "mask") == pytest.approx([0.3, 1, 0])
    many = [boxed(10 * at, 0, 9, 9, probability=0.5) for at in range(120)]
    assert average_precision([many], [many]).mean == pytest.approx(1)


def test_what_cannot_be_scored_is_refused():
    points, boxes = [[{"x": 1, "y": 1}]], [[boxed(0, 0, 2, 2, probability=1)]]
    for message, call in {
        "say with radius": lambda: score_centres(points, points),
        "have 0 and 0": lambda: score_centres([], []),
        "must be finite": lambda: score_centres([[{"x": np.nan, "y": 1}]], boxes),
        "box of every true": lambda: average_precision(boxes, points),
        "mask of every found": lambda: average_precision(boxes, boxes, "mask"),
        "one true object": lambda: average_precision(boxes, [[]]),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
