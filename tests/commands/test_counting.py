"""From a folder to tables, COCO files and scores. The learned guide's share is in tests/training/rich."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import probvc
from probvc.guides import RICHGuide
from probvc.guides.rich.lesson import Lesson
from probvc.inference.rich.scoring import threshold_from
from probvc.plots.grids import label_picture

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

NAMES = "=1+1.png", 'b, "ü".png', "empty.png"


@pytest.fixture
def folder(tmp_path):
    """Two scenes, the second of them large and wide, and a black image."""
    (folder := tmp_path / "images").mkdir()
    scenes = probvc.data.load("shapes2d@3", "test")
    Image.fromarray(scenes.pixels(2)).save(folder / NAMES[0])
    Image.fromarray(scenes.pixels(1)).resize((256, 256)).crop((0, 20, 256, 236)).save(folder / NAMES[1])
    Image.new("RGB", (128, 128)).save(folder / NAMES[2])
    return folder


def parsed(cli, folder, *flags):
    status, _, message = cli("parse", "rich-shapes2d", folder, "--out", out := folder.with_name("out"), *flags)
    assert status == 0, message
    return out, [json.loads(line) for line in (out / "scenes.jsonl").read_text().splitlines()]


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_tables_and_coco_agree_with_the_masks_and_leave_nothing_stale(cli, folder):
    out, scenes = parsed(cli, folder, "--csv", "--coco", "--masks")
    counts, objects, coco = table(out / "counts.csv"), table(out / "objects.csv"), COCO(out / "coco.json")
    assert [(row["image"], row["count"]) for row in counts] == [("'=1+1.png", "3"), (NAMES[1], "3"), (NAMES[2], "0")]
    assert all(sum(int(row[key]) for key in row if key.startswith("kind_")) == int(row["count"]) for row in counts)
    assert len(coco.imgs) == 3 and len(objects) == 6
    for row, annotation in zip(objects, coco.anns.values(), strict=True):
        name = coco.imgs[annotation["image_id"]]["file_name"]
        shown = np.asarray(Image.open(out / "masks/objects" / name)) == int(row["object"]) + 1
        assert (coco.annToMask(annotation) == shown).all() and int(row["area"]) == annotation["area"] == shown.sum()
        assert float(row["mean_intensity"]) == pytest.approx(
            np.asarray(Image.open(folder / name))[shown].mean(), abs=0.01
        )
        left, top, right, bottom = Image.fromarray(shown).getbbox()
        assert annotation["bbox"] == [left, top, right - left, bottom - top]
        assert coco.cats[annotation["category_id"]]["name"] == row["kind"]

    kind = scenes[0]["objects"][-1]["kind"]
    out, fewer = parsed(cli, folder, "--kinds", kind, "--masks", "--overwrite")
    kept = [[each for each in scene["objects"] if each["kind"] == kind] for scene in scenes]
    assert [[each["x"] for each in scene["objects"]] for scene in fewer] == [
        [each["x"] for each in own] for own in kept
    ]
    assert 0 < sum(map(len, kept)) < 6
    for scene in fewer:
        assert np.asarray(Image.open(out / "masks/objects" / scene["image"])).max() == len(scene["objects"])
        assert scene["count"]["mean"] == pytest.approx(len(scene["objects"]), abs=0.1)
    assert not [*out.glob("*.csv"), *out.glob("coco.json")]


def test_coco_takes_the_ids_of_the_labels_and_scores_as_evaluate_does(cli, folder, tmp_path):
    _, scenes = parsed(cli, folder)
    boxes = [(90 + at, each["box"]) for at, scene in enumerate(scenes) for each in scene["objects"]]
    boxes = [(image, [x + 2, y, w, h]) for image, (x, y, w, h) in boxes[1:]] + [(92, [5, 5, 20, 20])]
    truth = {
        "images": [{"id": 90 + at, "file_name": name} for at, name in enumerate([*NAMES, "lost.png"])],
        "categories": [{"id": 7, "name": "thing"}],
        "annotations": [
            {"id": at + 1, "image_id": image, "category_id": 7, "bbox": box, "area": 400, "iscrowd": 0}
            for at, (image, box) in enumerate(boxes)
        ],
    }
    (labels := tmp_path / "truth.json").write_text(json.dumps(truth))
    out, _ = parsed(cli, folder, "--coco", "--labels", labels)
    evaluate = "evaluate", "rich-shapes2d", "--data", folder, "--json", "--labels"
    scores = json.loads(cli(*evaluate, labels)[1])
    assert (scores["precision"], scores["recall"], scores["count_error"]) == (5 / 6, 5 / 6, 2 / 3)
    assert scores["unmatched"] == ["lost.png"] and scores["used_labels"] is False

    rows = [(NAMES[image - 90], x + w / 2, y + h / 2) for image, (x, y, w, h) in boxes]
    with (points := tmp_path / "points.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image", "x", "y"), *rows])
    by_points = json.loads(cli(*evaluate, points)[1])
    assert "box_ap" not in by_points and all(by_points[key] == scores[key] for key in ("f1", "radius", "count_error"))
    assert json.loads(cli(*evaluate, points, "--radius", 0.001)[1])["f1"] == 0

    scoring = COCOeval(COCO(labels), COCO(out / "coco.json"), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert 0 < scores["box_ap"] == pytest.approx(scoring.stats[0])


def test_a_taught_run_is_marked_wherever_its_figures_go(cli, folder, monkeypatch):
    monkeypatch.setattr(RICHGuide, "lesson", property(lambda _: Lesson(NAMES[:1], 1.0, 0.1), lambda *_: None))
    out, scenes = parsed(cli, folder, "--csv", "--coco")
    assert scenes[0]["used_labels"] and json.loads((out / "coco.json").read_text())["info"]["used_labels"]
    assert {row["used_labels"] for name in ("counts.csv", "objects.csv") for row in table(out / name)} == {"True"}
    scores = json.loads(
        cli("evaluate", "rich-shapes2d", "--data", folder, "--labels", out / "objects.csv", "--json")[1]
    )
    assert (scores["used_labels"], scores["taught_images"], scores["f1"]) == (True, 1, 1)


def test_sound_images_set_a_threshold(cli, folder, tmp_path):
    assert cli("data", "export", "shapes2d@3", "--limit", 3, "--out", tmp_path / "sound")[0] == 0
    (broken := Image.open(folder / NAMES[0])).paste(broken.rotate(180).crop((0, 0, 40, 128)))
    broken.save(folder / NAMES[1])
    status, _, message = cli("score", "rich-shapes2d", folder, "--sound", tmp_path / "sound", "--out", tmp_path / "out")
    lines = [json.loads(line) for line in (tmp_path / "out/scores.jsonl").read_text().splitlines()]
    assert status == 0 and "needs 19 images" in message and [line["flagged"] for line in lines[1:]] == [True, False]


def test_a_threshold_is_passed_as_often_as_it_says():
    draws = np.random.default_rng(0).gumbel(size=(4000, 31))
    thresholds, chances = np.transpose([threshold_from(row[1:], 0.1) for row in draws])
    assert chances[0] <= 0.1 and (draws[:, 0] > thresholds).mean() == pytest.approx(chances[0], abs=0.012)


def test_labels_past_16_bits_keep_their_values():
    assert np.asarray(label_picture(np.array([[0, 70_000]]))).tolist() == [[0, 70_000]]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("parse rich-shapes2d shapes2d --out o --threshold 50", "between 0 and 1"),
        ("parse vct-tetris tetris --out o --csv", "need a rich run"),
        ("evaluate rich-shapes2d --ignore display", "need --labels"),
        ("evaluate rich-shapes2d --labels x.json --radius 0", "positive"),
        ("score rich-shapes2d shapes2d --out o --false-alarms 0.1", "needs --sound"),
    ],
)
def test_flags_that_cannot_apply_are_refused(cli, command, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, said = cli(*command.split())
    assert status == 2 and message in said and not list(tmp_path.iterdir())
