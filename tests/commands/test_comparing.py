"""Seeds, tables of several runs, stored codes, traversals, and the baselines under every verb."""

import json
import shutil
import statistics

import numpy as np
import pytest
import torch
from conftest import STORED
from PIL import Image

import probvc
from probvc.inference.vct.traversals import tour

TINY = ["--steps", "2", "--batch-size", "2", "--model.image-size", "16", "--model.width", "4"]
BETA = STORED / "format-2" / "vae-beta"
FACTORS = np.argwhere(np.ones((3, 4))).repeat(6, 0)


@pytest.fixture(autouse=True)
def grid(tmp_path, monkeypatch):
    """72 plain images, whose red and green are their factors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("probvc.metrics.disentanglement._TRAIN_POINTS", 400)
    monkeypatch.setattr("probvc.metrics.disentanglement._TEST_POINTS", 200)
    monkeypatch.setattr("probvc.metrics.boosting._ROUNDS", 10)
    colours = np.column_stack([80 * FACTORS, np.arange(72) % 6]).astype(np.uint8)
    np.savez("grid.npz", images=np.tile(colours[:, None, None], (1, 16, 16, 1)), factors=FACTORS)


def scores(cli, *args):
    status, out, err = cli("evaluate", *args, "--json")
    assert status == 0, err
    return json.loads(out)


def test_each_seed_is_the_run_of_that_seed_and_the_table_has_their_mean(cli, tmp_path, caplog):
    train = "train", "vae", "--preset", "beta-tcvae", "--data", "grid.npz", *TINY
    assert "std" in cli(*train, "--seeds", 10, 2, "--out", "many")[1]
    for args, cause in [
        ((*train, "--seeds", 5, 2), "seed-2 already holds a run"),
        (("train", "vae", "--resume"), "name them with --seeds"),
    ]:
        assert cause in cli(*args, "--out", "many")[2] and not (tmp_path / "many/seed-5").exists()
    assert cli("train", "vae", "--resume", "--seeds", 2, 10, 5, "--out", "many")[0] == 0
    assert cli(*train, "--seed", 5, "--out", "one")[0] == 0
    torch.testing.assert_close(*(probvc.load(run).guide.state_dict() for run in ("one", "many/seed-5")), atol=0, rtol=0)
    assert "holds a single run" in cli(*train, "--seeds", 1, "--out", "one")[2]

    table = scores(cli, "many", "one", "--quick")
    seeds, alone = table["groups"]
    assert seeds["runs"] == ["many/seed-2", "many/seed-5", "many/seed-10"] and alone["std"]["rmse"] is None
    assert table["runs"]["many/seed-5"] == table["runs"]["one"] == scores(cli, "one", "--quick")
    errors = [table["runs"][run]["rmse"] for run in seeds["runs"]]
    mean, std = statistics.mean(errors), statistics.stdev(errors)
    assert (seeds["mean"]["rmse"], seeds["std"]["rmse"]) == pytest.approx((mean, std)) and std > 0
    lines = [line.split() for line in cli("evaluate", *seeds["runs"], "--quick")[1].splitlines()]
    assert lines[0] == [*seeds["runs"], "mean", "std"]
    assert ["rmse", *(f"{each:.4f}" for each in (*errors, mean, std))] in lines
    assert "averaged" not in caplog.text
    assert cli("evaluate", "one", BETA, "--limit", 2, "--quick")[0] == 0 and "more than the seed" in caplog.text


@pytest.mark.figures
def test_a_baseline_goes_through_every_verb_of_concepts(cli, tmp_path):
    assert cli("train", "vae", "--beta", 2, "--data", "grid.npz", *TINY, "--out", "run")[0] == 0
    assert probvc.load("run").config.beta == 2 and (tmp_path / "run/figures/traversals.png").exists()
    own = scores(cli, "run")
    assert own["protocol"] == "whole set" and {"dci", "swap_accuracy", "betavae_chance"} <= own.keys()
    assert cli("encode", "run", "grid.npz", "--out", "tokens.npz")[0] == 0
    stored = scores(cli, "tokens.npz", "--data", "grid.npz")
    assert stored.pop("codes") == 10 and stored == pytest.approx({key: own[key] for key in stored})
    assert cli("report", "run", "--out", "run.html")[0] == 0 and "concept 9" in (tmp_path / "run.html").read_text()
    Image.new("RGB", (16, 16), "red").save("a.png")
    assert cli("edit", "run", "a.png", "--donor", "a.png", "--swap", 1, "--out", "swap.png")[0] == 0
    for _ in range(2):  # the second time, without the run's images
        assert cli("edit", "run", "a.png", "--traverse", "--out", "rows.png")[0] == 0
        assert Image.open("rows.png").size == (100 + 9 * 66 - 2, 11 * 66 - 2)
        shutil.move("grid.npz", "gone.npz") if (tmp_path / "grid.npz").exists() else None


def test_codes_score_the_same_however_they_are_saved(cli):
    codes, source = FACTORS + 0.1 * np.random.default_rng(0).normal(size=(72, 2)), probvc.data.load("grid.npz")
    order, names = np.random.default_rng(1).permutation(72), np.array([source.name(at) for at in range(72)])
    np.save("a.npy", codes)
    np.savez("b.npz", codes=codes, factors=FACTORS)
    np.savez("c.npz", z=codes[order, :, None], names=names[order].astype("S"))
    first, *others = scores(cli, "a.npy", "b.npz", "c.npz", "--data", "grid.npz")["runs"].values()
    assert others == [first] * 2 and first["dci"] > 0.95 and first["protocol"] == "whole set"
    np.savez("some.npz", codes=codes[order[:60]], names=names[order[:60]])
    some = scores(cli, "some.npz", "--data", "grid.npz")
    assert some["protocol"] == "60 named images" and some["dci"] > 0.95


@pytest.mark.parametrize(
    ("arrays", "flags", "cause"),
    [
        ({"codes": FACTORS}, "", "with --data"),
        ({"codes": FACTORS[1:]}, "--data grid.npz", "71 rows, but grid.npz has 72"),
        ({"codes": FACTORS * np.nan}, "--data grid.npz", "finite numbers"),
        ({"codes": FACTORS.astype(object)}, "--data grid.npz", "pickled"),
        ({"mu": FACTORS, "logvar": FACTORS}, "--data grid.npz", "must hold either"),
        ({"codes": FACTORS, "names": ["a"] * 72}, "--data grid.npz", "more than once"),
        ({"codes": FACTORS, "names": np.arange(72)}, "--data grid.npz", "names '0', but"),
        ({"codes": FACTORS}, "--data tetris", "no factors"),
        ({"codes": FACTORS}, "--data grid.npz --limit 20", "at least 50"),
        ({"codes": FACTORS}, "--data grid.npz --labels x.json", "file of codes"),
        ({"codes": FACTORS}, "./codes.npz --data grid.npz", "named twice"),
    ],
)
def test_bad_codes_are_refused(cli, arrays, flags, cause):
    np.savez("codes.npz", **arrays)
    status, out, err = cli("evaluate", "codes.npz", *flags.split())
    assert (status, out) == (2, "") and cause in err


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("train vae --seeds 1 1", "different numbers"),
        ("train vae --seeds 1 -1", "seed must be"),
        ("train vae --seeds 1 --seed 2", "either"),
        ("train vae --beta -1", "beta must be"),
        ("train vae --preset beta-tcvae --batch-size 1", "two images"),
        ("edit rich-shapes2d grid.npz --traverse --out a.png", "--traverse needs a vct run"),
        ("edit vct-room grid.npz --traverse --delete --out a.png", "no other edit"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(cli, tmp_path, args, cause):
    status, _, err = cli(*args.split())
    assert status == 2 and cause in err and [path.name for path in tmp_path.iterdir()] == ["grid.npz"]


def test_a_tour_goes_up_a_line_and_round_a_circle():
    values = np.random.default_rng(0).uniform(0, 2 * np.pi, 300)
    assert (np.diff(values[tour(values[:, None], 9)]) > 0).all()
    turns = np.angle(np.exp(1j * np.diff(values[tour(np.column_stack([np.cos(values), np.sin(values)]), 9)])))
    assert abs(turns.sum()) == pytest.approx(abs(turns).sum()) and abs(turns.sum()) > 5
    assert tour(np.array([[1.0], [0.0], [1.0]]), 4) == [1, 1, 0, 0]
