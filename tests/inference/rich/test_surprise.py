import json
import math

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import probvc
from probvc.config import SPAIRTraining
from probvc.data.synthetic.shapes2d import TYPES, Shapes2D
from probvc.guides import RICHGuide
from probvc.inference import parse, surprise
from probvc.models import RICHModel

BODY, LEFT, RIGHT = TYPES[6]  # a large circle with two small ones for ears
FAULTS = {
    "missing": (LEFT, RIGHT),
    "wrong": (BODY, LEFT, RIGHT._replace(shape="square", size=15)),
    "misplaced": (BODY, LEFT, RIGHT._replace(centre=18 + 6j)),
}


def scenes_of(design):
    scenes = Shapes2D("validation", None, counts=[1])
    scenes.types = (design,)
    return scenes


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_surprising_and_its_part_is_blamed(run, fault):
    scenes = scenes_of(FAULTS[fault])
    x = scenes.images(range(16))
    sound, faulty = (surprise(run.guide, images) for images in (scenes_of(TYPES[6]).images(range(16)), x))
    assert roc_auc_score([0] * 16 + [1] * 16, [each["surprise"] for each in sound + faulty]) > 0.95
    if fault == "missing":
        assert np.mean([each["blame"]["fault"] == "missing" and each["blame"]["part"] is None for each in faulty]) > 0.7
        return
    hits = []
    for index, (score, scene) in enumerate(zip(faulty, parse(run.guide, x), strict=True)):
        # When one ear has moved round the body, either may as well have.
        blame, culprits = score["blame"], scenes.objects(index)[0]["parts"][2 if fault == "wrong" else 1 :]
        if blame["part"] is not None:
            listed = scene["objects"][blame["object"]]["parts"][blame["part"]]
            assert (listed["x"], listed["y"]) == (blame["x"], blame["y"])
        hits.append(any(math.dist((blame["x"], blame["y"]), (part["x"], part["y"])) < 3 for part in culprits))
    assert np.mean(hits) > 0.8


def test_more_objects_are_no_more_surprising(run):
    few, many = (
        [
            each["surprise"]
            for each in surprise(run.guide, probvc.data.load(f"shapes2d@{n}", "validation").images(range(48)))
        ]
        for n in (1, 4)
    )
    assert 0.25 < roc_auc_score([0] * 48 + [1] * 48, few + many) < 0.65


def test_a_score_depends_on_its_image_alone(run, x):
    state = torch.get_rng_state()
    together = surprise(run.guide, torch.cat([x, 0 * x[:1]]))
    assert torch.equal(state, torch.get_rng_state())
    assert surprise(run.guide, x[1:2])[0]["surprise"] == pytest.approx(together[1]["surprise"], abs=0.01)
    assert together[-1] == {"surprise": 0, "blame": None}


def test_a_model_without_objects_is_refused(x):
    with pytest.raises(probvc.InputError, match="no objects"):
        surprise(RICHGuide(RICHModel(SPAIRTraining().model)), x)


def test_the_command_scores_every_image_in_order(cli, tmp_path):
    assert cli("score", "rich-shapes2d", "shapes2d", "--split", "test", "--limit", 3, "--out", tmp_path)[0] == 0
    lines = [json.loads(line) for line in (tmp_path / "scores.jsonl").read_text().splitlines()]
    assert [line["image"] for line in lines] == [f"test-0000{index}.png" for index in range(3)]
    assert all(line.keys() == {"image", "surprise", "blame"} for line in lines)
    assert (tmp_path / "most_surprising.png").exists()
