"""A mistaken argument to `load`, `evaluate` or a score of objects raises InputError, and gives no number."""

import math

import pytest
from conftest import FORMAT_1

import probvc
from probvc import InputError
from probvc.metrics import Detection, average_precision, match_centres, purity, score_centres

POINTS = [[0, 0], [5, 5]]
THING = {"x": 1, "y": 1, "box": [0, 0, 2, 2], "probability": 0.9}


@pytest.mark.parametrize("run", [None, 3, ["rich-shapes2d"], b"rich-shapes2d"])
def test_load_refuses_what_is_no_path(run):
    with pytest.raises(InputError, match="path"):
        probvc.load(run)


@pytest.mark.parametrize("device", [None, 1.5, "gpu", ["cpu"]])
def test_load_refuses_what_is_no_device(device):
    with pytest.raises(InputError, match="device"):
        probvc.load(FORMAT_1 / "vae", device)


@pytest.mark.parametrize("name", ["limit", "likelihood_limit", "samples", "seed"])
def test_evaluate_refuses_what_is_no_count(name):
    run = probvc.load(FORMAT_1 / "vae")
    for value in -1, 2.5, "3", True, math.nan:
        with pytest.raises(InputError, match=f"^{name} must"):
            probvc.evaluate(run, **{name: value})


@pytest.mark.parametrize("radius", [0, -1, math.nan, "3", [1, 2, 3]])
def test_a_bad_radius_is_refused(radius):
    with pytest.raises(InputError, match="radius"):
        match_centres(POINTS, POINTS, radius)
    with pytest.raises(InputError, match="radius"):
        score_centres([[THING]], [[THING]], radius)


@pytest.mark.parametrize(
    ("score", "args", "cause"),
    [
        (match_centres, ([POINTS, POINTS[:1]], [POINTS, POINTS]), "differ in length"),
        (match_centres, ([POINTS] * 2, [POINTS] * 3), "same scenes"),
        (match_centres, ([[0, 0, 2, 2]], [[0, 0, 2, 2]]), "shape"),
        (match_centres, (None, POINTS), "array"),
        (Detection.of, (POINTS, POINTS, [0, 1, 2]), "matches"),
        (purity, ([[1, 2], [3]],), "differ in length"),
        (purity, ([[3, -2]],), "negative"),
        (score_centres, ([THING], [THING]), "for each image"),
        (score_centres, (None, [[THING]]), "list"),
        (score_centres, ([POINTS], [POINTS]), "dict"),
        (score_centres, ([[{"x": 1}]], [[THING]]), "an x and a y"),
        (average_precision, ([[THING | {"box": [0, 0, 2]}]], [[THING]]), "a box"),
        (average_precision, ([[THING | {"box": [2, 2, -2, -2]}]], [[THING]]), "negative"),
        (average_precision, ([[THING | {"probability": math.nan}]], [[THING]]), "probability"),
        (average_precision, ([[THING | {"mask": [[1]]}]], [[THING | {"mask": [[1]]}]], "mask"), "run-length"),
    ],
)
def test_misshapen_objects_are_refused(score, args, cause):
    with pytest.raises(InputError, match=cause):
        score(*args)
