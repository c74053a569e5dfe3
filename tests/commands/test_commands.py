import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import probvc
from probvc.runs.folder import SHIPPED

TINY = ["--steps", 2, "--batch-size", 1, "--model.image-size", 16, "--model.width", 4]
DETECTION = [f"{level}_{score}" for level in ("object", "part") for score in ("precision", "recall")]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder(cli, tmp_path):
    assert cli("data", "export", "shapes2d", "--split", "validation", "--limit", 4, "--out", "my images")[0] == 0
    return tmp_path / "my images"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_help_does_not_import_torch():
    code = """
import contextlib, sys
from probvc.commands import VERBS, main
for args in [[], ["train", "rich"], ["data", "export"], *([verb] for verb in VERBS)]:
    with contextlib.suppress(SystemExit):
        main([*args, "--help"])
assert "torch" not in sys.modules
"""
    root = SHIPPED.parents[1]
    assert (
        "--boundary-weight"
        in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True, cwd=root).stdout
    )
    assert (
        subprocess.run([sys.executable, "-m", "probvc.train", "nothing"], capture_output=True, cwd=root).returncode == 2
    )


@pytest.mark.parametrize(("run", "least"), [("rich-shapes2d", 0.99), ("rich-digits", 0.97)])
def test_shipped_weights_are_small_and_detect(cli, run, least):
    assert sum(file.stat().st_size for file in (SHIPPED / run).iterdir()) < 3e6
    status, out, _ = cli("evaluate", run, "--limit", 300, "--likelihood-limit", 2, "--samples", 5, "--json")
    scores = json.loads(out)
    assert status == 0 and min(scores[name] for name in DETECTION) >= least
    assert {"object_count_error", "part_count_error", "template_purity"} < scores.keys() and scores["nll"] < -scores[
        "elbo"
    ]


def test_an_export_loads_back_with_its_labels(cli, folder):
    facts = json.loads(cli("data", "info", folder, "--json")[1])
    assert [facts[key] for key in ("count", "height", "width", "channels", "factors")] == [4, 128, 128, 3, None]
    common = ["--samples", 3, "--json"]
    scores = cli("evaluate", "rich-shapes2d", "--data", folder, *common)[1]
    assert scores == cli("evaluate", "rich-shapes2d", "--split", "validation", "--limit", 4, *common)[1]
    (folder / "labels.jsonl").unlink()
    unlabelled = json.loads(cli("evaluate", "rich-shapes2d", "--data", folder, *common)[1])
    assert "nll" in unlabelled and "part_recall" not in unlabelled


@pytest.mark.parametrize("flags", [[], ["--refine"]])
def test_parse_answers_in_the_source_images_pixels(cli, scenes, tmp_path, flags):
    index = next(i for i in range(99) if all(35 < item["y"] < 93 for item in scenes.objects(i)))
    (tmp_path / "in" / "sub").mkdir(parents=True)
    Image.fromarray(scenes.pixels(index)[8:120]).resize((384, 336)).save(tmp_path / "in" / "sub" / "<wide>.JPG")
    assert cli("parse", "rich-shapes2d", "in", "--out", "out", *flags)[0] == 0
    (scene,) = lines(tmp_path / "out" / "scenes.jsonl")
    assert (scene["image"], scene["width"], scene["height"]) == ("sub/<wide>.JPG", 384, 336)
    found = [part for item in scene["objects"] for part in item["parts"]]
    true = [part for item in scenes.objects(index) for part in item["parts"]]
    assert sorted(part["x"] for part in found) == pytest.approx(sorted(3 * part["x"] for part in true), abs=3)
    assert sorted(part["y"] for part in found) == pytest.approx(sorted(3 * (part["y"] - 8) for part in true), abs=3)
    assert all(3 * 13 < part["size"] < 3 * 32 for part in found)
    assert list(found[0]) == ["x", "y", "size", "angle", "depth", "probability", "template", "color"]
    assert Image.open(tmp_path / "out" / "sub" / "<wide>.JPG.png").size == (384, 336)


def test_train_on_a_folder_resume_and_move_the_run(cli, folder, tmp_path):
    status, out, err = cli("train", "rich", "--data", folder.name, *TINY)
    assert status == 0 and "runs/rich/figures" in out and f"probvc parse runs/rich '{folder}'" in out and "2/2" in err
    assert cli("train", "rich", "--resume", "--steps", 3)[0] == 0
    assert lines(tmp_path / "runs" / "rich" / "metrics.jsonl")[-1]["step"] == 3
    shutil.move("runs/rich", "elsewhere")
    shutil.rmtree(folder)
    assert cli("sample", "elsewhere", "--count", 9, "--objects", "--out", "a/b.png")[0] == 0
    assert Image.open("a/b.png").size == (8 * 18 - 2, 2 * 18 - 2)


def test_the_vae_trains_and_is_refused_where_a_tree_is_needed(cli, folder):
    assert cli("train", "vae", "--data", folder, *TINY)[0] == 0
    assert json.loads(cli("evaluate", "runs/vae", "--json")[1])["nll_excess"] > 0
    assert cli("sample", "runs/vae", "--out", "a.png")[0] == 0
    for args in (["parse", "runs/vae", folder, "--out", "out"], ["train", "rich", "--resume", "--out", "runs/vae"]):
        status, _, err = cli(*args)
        assert status == 2 and "is a vae run" in err


def test_digits_choose_the_deformable_preset_and_flags_override_it(cli, tmp_path):
    assert cli("train", "rich", "--data", "digits", "--model.templates", 3, *TINY)[0] == 0
    model = json.loads((tmp_path / "runs" / "rich" / "config.json").read_text())["config"]["model"]
    assert model["shape_dim"] > 0 and model["templates"] == 3


def test_edit_renders_the_change(cli, folder, scenes):
    image, other = folder / "single.png", folder / "validation-00001.png"
    alone = (i for i in range(200) if len(scenes.objects(i)) == 1)
    Image.fromarray(
        scenes.pixels(next(i for i in alone if all(40 < scenes.objects(i)[0][axis] < 88 for axis in "xy")))
    ).save(image)

    def edited(*flags):
        assert cli("edit", "rich-shapes2d", image, "--out", "edited.png", *flags)[0] == 0
        return np.asarray(Image.open("edited.png")) / 255

    original = np.asarray(Image.open(image)) / 255
    assert original.any() and not edited("--delete").any()
    assert np.abs(edited("--move", -10, 6) - np.roll(original, (6, -10), (0, 1))).mean() < 0.002
    assert edited("--color", 1, 0, 0).max((0, 1)).tolist() == pytest.approx([1, 0, 0], abs=0.05)
    assert np.abs(edited("--transplant", other) - original).max() > 0.5


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("frobnicate", "no verb 'frobnicate'"),
        ("train gan", "no model 'gan'"),
        ("train rich --steps 0", "steps must be at least 1"),
        ("train rich --model.sigma nan", "sigma must be"),
        ("train rich --preset soft", "no preset 'soft'"),
        ("train rich --data nowhere", "nowhere"),
        ("train rich --data .", "holds no images"),
        ("train rich --device abacus", "abacus"),
        ("train rich --resume", "no run to resume"),
        ("train rich --init rich-shapes2d --model.templates 3", "--model.templates was 8, not 3"),
        ("evaluate nowhere", "rich-shapes2d"),
        ("evaluate rich-shapes2d --limit 0", "--limit must be at least 1"),
        ("sample rich-shapes2d --out a.xyz", "a.xyz"),
        ("edit rich-shapes2d a.png --out b.png", "say what to do"),
        ("data info digits:nowhere", "nowhere"),
    ],
)
def test_a_mistake_exits_2_with_its_cause_and_writes_nothing(cli, tmp_path, args, cause):
    status, out, err = cli(*args.split())
    assert (status, out) == (2, "") and cause in err and "Traceback" not in err
    assert not list(tmp_path.iterdir())


def test_users_images_are_never_overwritten(cli, folder):
    before = {file: file.read_bytes() for file in folder.iterdir()}
    image = folder / "validation-00000.png"
    for args in (
        ["parse", "rich-shapes2d", folder, "--out", folder],
        ["parse", "rich-shapes2d", "shapes2d", "--split", "validation", "--limit", 1, "--out", folder],
        ["data", "export", "digits", "--split", "validation", "--limit", 1, "--out", folder],
        ["edit", "rich-shapes2d", image, "--delete", "--out", image],
    ):
        assert cli(*args)[0] == 2
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


class _Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", b'{"format_version": 99}', "newer"),
        ("config.json", b"{", "config.json"),
        ("weights.pt", b"", "weights.pt is damaged"),
        ("weights.pt", pickle.dumps(_Trap(), protocol=2), "weights.pt is damaged"),
    ],
)
def test_a_damaged_run_is_named_and_never_unpickled(cli, tmp_path, name, content, cause):
    shutil.copytree(SHIPPED / "rich-shapes2d", "run")
    (tmp_path / "run" / name).write_bytes(content)
    status, _, err = cli("evaluate", "run")
    assert status == 2 and cause in err and not (tmp_path / "sprung").exists()


@pytest.fixture
def rooms(cli, tmp_path):
    cli("data", "export", "room", "--split", "test", "--limit", 3, "--out", tmp_path / "rooms")
    return sorted((tmp_path / "rooms").glob("*.png"))


def test_encode_writes_every_images_tokens_in_order(cli, rooms, tmp_path):
    for _ in range(2):  # an earlier result may be replaced
        assert cli("encode", "vct-room", rooms[0].parent, "--out", tmp_path / "tokens.npz")[0] == 0
    guide, written = probvc.load("vct-room").guide, np.load(tmp_path / "tokens.npz")
    assert written["names"].tolist() == [path.name for path in rooms]
    np.testing.assert_allclose(
        written["tokens"], guide(probvc.data.load(rooms[0].parent).images(range(3))).detach(), atol=1e-4
    )
    assert [np.flatnonzero(written["groups"] == at).tolist() for at in range(len(guide.groups()))] == guide.groups()
    assert not np.ptp(written["tokens"][:, written["groups"] < 0], axis=0).any()
    status, _, message = cli("encode", "vct-room", rooms[0], "--out", rooms[1])
    assert status == 2 and "choose another --out" in message and Image.open(rooms[1]).size == (64, 64)


def test_edit_swaps_and_interpolates_concepts(cli, rooms, tmp_path):
    def edited(*flags):
        assert cli("edit", "vct-room", rooms[0], "--donor", rooms[1], "--out", tmp_path / "out.png", *flags)[0] == 0
        return np.asarray(Image.open(tmp_path / "out.png"), float)

    image, donor = (np.asarray(Image.open(path), float) for path in rooms[:2])
    first, _, last = np.split(edited("--interpolate", 3), 3, axis=1)
    assert abs(first - image).mean() < 8 and abs(last - donor).mean() < 8 < abs(image - donor).mean()
    guide, x = probvc.load("vct-room").guide, probvc.data.load(rooms[0].parent).images([0, 1])
    expected = 255 * probvc.inference.swap(guide, x[:1], x[1:], [0, 2])[0].permute(1, 2, 0)
    np.testing.assert_allclose(edited("--swap", 0, 2), expected, atol=1)
    assert len(edited()) > 64 * (2 + len(guide.groups()))


def test_each_verb_refuses_the_wrong_kind_of_run(cli, rooms, tmp_path):
    for args, cause in [
        (["encode", "rich-shapes2d", rooms[0]], "needs a vct run, but rich-shapes2d is a rich run"),
        (["parse", "vct-room", rooms[0]], "needs a rich run, but vct-room is a vct run"),
        (["edit", "vct-room", rooms[0], "--delete"], "needs a rich run"),
        (["edit", "rich-shapes2d", rooms[0], "--donor", rooms[1]], "needs a vct run"),
        (["edit", "vct-room", rooms[0], "--swap", 0], "need --donor"),
        (["edit", "vct-room", rooms[0], "--donor", rooms[1], "--swap", 50], "no concept 50"),
        (["train", "vct", "--batch-size", 1], "two images"),
        (["train", "vct", "--model.image-size", 50], "multiple of 16"),
    ]:
        status, _, message = cli(*args, "--out", tmp_path / "out.png")
        assert status == 2 and cause in message and not (tmp_path / "out.png").exists(), message


def test_vct_is_scored_by_what_its_labels_allow_and_never_by_a_likelihood(cli, rooms, tmp_path):
    room = probvc.data.load("room")
    rows = np.random.default_rng(0).choice(np.flatnonzero((room.factors[:, :3] % 5 == 0).all(1)), 240)
    np.savez(tmp_path / "hues.npz", images=[room.pixels(row) for row in rows], factors=room.factors[rows, :3])
    scores = json.loads(cli("evaluate", "vct-room", "--data", tmp_path / "hues.npz", "--json")[1])
    names = "factorvae", "betavae", "dci", "dci_completeness", "dci_informativeness", "swap_accuracy"
    assert min(scores[name] for name in names) > 0.75 and "nll" not in scores
    assert scores["mig"] < 0.1  # either of a hue's two tokens tells these two values apart
    bare = json.loads(cli("evaluate", "vct-room", "--data", rooms[0], "--json")[1])
    assert set(bare) == {"images", "concepts", "rmse"}


def test_labels_of_objects_alone_give_no_part_scores(cli, tmp_path):
    cli("data", "export", "shapes2d", "--limit", 3, "--out", tmp_path / "scenes")
    labels = tmp_path / "scenes" / "labels.jsonl"
    labels.write_text(labels.read_text().replace('"parts"', '"ignored"'))
    scores = json.loads(cli("evaluate", "rich-shapes2d", "--data", labels.parent, "--samples", 2, "--json")[1])
    assert scores["object_recall"] > 0.9 and "part_precision" not in scores
