"""The tree's guide on damaged images, against the labels of the scenes."""

import math

import numpy as np
import pytest
import torch

import probvc
from probvc.inference import mcmc, parse, reconstruct
from probvc.plots import object_grid, parse_grid

ROWS, COLUMNS = torch.meshgrid(torch.arange(128), torch.arange(128), indexing="ij")


def holds(scene, item):
    """Whether the scene has an object with just the parts of this labelled one."""

    def has(found, part):
        return any(math.dist((each["x"], each["y"]), (part["x"], part["y"])) < 4 for each in found["parts"])

    same_size = (each for each in scene["objects"] if len(each["parts"]) == len(item["parts"]))
    return any(all(has(found, part) for part in item["parts"]) for found in same_size)


@pytest.mark.parametrize("damage", ["noise", "scattered", "blocks"])
def test_damaged_scenes_keep_their_trees(run, scenes, damage):
    x, visible = scenes.images(range(8)), None
    if damage == "noise":
        x += run.model.config.sigma * torch.randn_like(x)
    else:
        visible = torch.rand(128, 128) > 0.8 if damage == "scattered" else (ROWS // 8 + 2 * (COLUMNS // 8)) % 5 > 0
        x = x.where(visible, torch.nan)
    kept = 0
    for index, scene in enumerate(parse(run, x, pixel_mask=visible)):
        true = scenes.objects(index)
        kept += len(scene["objects"]) == len(true) and all(holds(scene, item) for item in true)
    assert kept >= 7


@pytest.fixture
def earless():
    """A scene with a head and two ears, that object, and a mask that hides one ear."""
    scenes = probvc.data.load("shapes2d@1", "validation")
    index, item = next((at, each) for at in range(100) for each in scenes.objects(at) if each["type"] == 6)
    ear = item["parts"][1]
    return scenes.images([index]), item, torch.hypot(COLUMNS + 0.5 - ear["x"], ROWS + 0.5 - ear["y"]) > 10.5


def test_a_hidden_part_is_completed_only_where_it_could_hide(run, earless):
    x, item, visible = earless
    column, row = (int(item["parts"][1][axis]) for axis in "xy")
    assert holds(parse(run, x, pixel_mask=visible)[0], item)
    assert reconstruct(run, x * visible, pixel_mask=visible)[0, :, row, column].sum() > 0.5
    assert reconstruct(run, x * visible)[0, :, row, column].sum() < 0.05  # seen to be black, it is missing

    cells = np.asarray(object_grid(run, x, pixel_mask=visible))[row, column :: 128 + 2].sum(1)
    assert cells[0] == pytest.approx(3 * 64, abs=3) and cells[1] > 128 and sorted(cells[2:] > 128) == [0, 0, 0, 1]
    assert parse_grid(run, x, pixel_mask=visible) != parse_grid(run, x * visible)


def test_the_chains_find_a_hidden_part_that_the_guide_leaves_out(run, earless, monkeypatch):
    x, item, visible = earless
    monkeypatch.setattr("probvc.guides.rich.tree.encoder.share_within", lambda holes, _: 0 * holes)
    assert not holds(parse(run, x, pixel_mask=visible)[0], item)
    draws = mcmc(run, x, 6, pixel_mask=visible, chains=6, warmup=12)
    assert sum(holds(draws.parse(draw)[0], item) for draw in range(6)) > 3
