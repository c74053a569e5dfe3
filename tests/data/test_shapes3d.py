import sys
from collections import Counter

import numpy as np
import pytest

from probvc import InputError, data
from probvc.data.synthetic import mujoco_renderer
from probvc.data.synthetic.shapes3d import TYPES, VIEWS


@pytest.fixture(scope="module")
def solids():
    try:
        (scenes := data.load("shapes3d", "validation")).pixels(0)
    except InputError as error:
        pytest.skip(str(error))
    return scenes


@pytest.mark.parametrize("view", VIEWS)
def test_a_sphere_is_drawn_where_its_centre_is_projected(solids, view):
    sphere = mujoco_renderer.Solid("sphere", np.array([1.5, -0.8, 0.5]), 0.5, 0.5, (1, 0, 0))
    row, column = np.argwhere(mujoco_renderer.segment([sphere], view) == 0).mean(0) + 0.5
    assert abs(complex(column, row) - view.project(sphere.centre)) < 0.3
    assert mujoco_renderer.render([sphere], view)[int(row), int(column)].argmax() == 0


def test_scenes_follow_their_rules_and_some_hide_much(solids):
    assert Counter(map(len, TYPES)) == {1: 3, 2: 3, 3: 4} and len(set(VIEWS)) == 10
    hidden = 0
    for index in range(120):
        objects, mask = solids.objects(index), solids.masks[index]
        assert np.unique(mask).tolist() == list(range(len(objects) + 1))
        centres = [(number, part) for number, item in enumerate(objects, 1) for part in item["parts"]]
        covers = [
            (number, mask[int(part["y"]), int(part["x"])])
            for number, part in centres
            if max(part["x"], part["y"]) < 128
        ]
        assert all(cover for _, cover in covers)
        hidden += sum(number != cover for number, cover in covers)
    assert 10 < hidden < 100
    assert np.array_equal(solids.pixels(5), data.load("shapes3d").pixels(64_005))


def test_without_mujoco_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(InputError, match=r"probvc\[3d\]"):
        mujoco_renderer._renderer.__wrapped__(False)


def test_a_set_can_be_limited_to_some_numbers_of_objects():
    assert set(map(len, map(data.load("shapes2d@1,3", "test").objects, range(30)))) == {1, 3}
    assert data.absolute("digits@2:idx").startswith("digits@2:/")
    with pytest.raises(InputError, match="from 1 to 4"):
        data.load("shapes2d@5")
