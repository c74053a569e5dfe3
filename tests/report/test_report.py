import io
import json
import pickle
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from roifile import ImagejRoi
from wells import camera, discs, table

import probvc
from probvc.guides import RICHGuide
from probvc.guides.rich.lesson import Lesson
from probvc.inference.rich.finding import find
from probvc.runs.folder import SHIPPED

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

MARKUP = "<img src=x onerror=document.title=1>\"'&amp;{{7}}.png"


def seen(element, side):
    shot = Image.open(io.BytesIO(element.screenshot())).convert("RGB")
    return np.asarray(shot.resize((side, side), Image.Resampling.BOX)) / 255


def written(cli, tmp_path, *args):
    status, _, message = cli("report", *args, "--out", tmp_path / "page.html")
    assert status == 0, message
    return tmp_path / "page.html"


def test_a_tree_lights_up_its_nodes_and_names_stay_text(cli, visit, run, tmp_path):
    (folder := tmp_path / "scenes").mkdir()
    scenes = probvc.data.load("shapes2d@2", "test")
    for index, name in enumerate(["0.png", MARKUP]):
        Image.fromarray(scenes.pixels(index)).save(folder / name)
    page = visit(written(cli, tmp_path, "rich-shapes2d", "--data", folder))
    page.locator("#counts tbody button").nth(1).click()
    assert page.locator("#name").inner_text() == MARKUP and page.title() == "rich-shapes2d: probvc report"

    objects, parts = (each[0].numpy() for each in probvc.inference.masks(run.guide, scenes.images([1])))
    first_parts = len(probvc.inference.parse(run.guide, scenes.images([1]))[0]["objects"][0]["parts"])
    with_parts = objects == (1 if first_parts > 1 else 2)
    for node, owned in ("> li:last-child > button", objects == 2), ("ul button", parts == parts[with_parts].min()):
        page.locator(f"#objects {node}").first.hover()
        lit = page.locator("#lit").evaluate(
            "path => [...Array(128**2).keys()].map(at => path.isPointInFill({x: at % 128 + 0.5, y: (at >> 7) + 0.5}))"
        )
        assert (np.reshape(lit, (128, 128)) == owned).all()


@pytest.fixture
def fading(tmp_path):
    """Two-channel fields of nuclei of all sizes and brightnesses, an inverted one, a damaged file, and a region."""
    (folder := tmp_path / "my wells").mkdir()
    for seed in range(4):
        light = sum(
            share * discs(3 * seed + at, 7, radius, (160, 160))[0]
            for at, (radius, share) in enumerate([(9, 1), (6, 0.25), (4, 0.15)])
        )
        light = light.max() - light if seed == 3 else light
        planes = [camera(each[10:, 10:], 300, 900, 15, np.uint16, seed) for each in (0 * light, light)]
        tifffile.imwrite(folder / f"{seed}.ome.tif", planes, metadata={"axes": "CYX", "Channel": {"Name": ["a", "-b"]}})
    (folder / "damaged.png").write_bytes(b"\x89PNG\r\n")
    ImagejRoi.frompoints([(0, 0), (150, 0), (150, 110), (0, 150)]).tofile(tmp_path / "dish.roi")
    return folder


def test_the_command_on_the_page_writes_its_table(cli, visit, fading, tmp_path, monkeypatch):
    lesson = Lesson(gain=1.1, dispersion=0.3, seen=40, freedom=4)  # so that the table has intervals too
    monkeypatch.setattr(RICHGuide, "lesson", property(lambda _: lesson, lambda *_: None))
    run = shutil.copytree(SHIPPED / "rich-nuclei", tmp_path / "run")  # without its ascent, many objects are doubtful
    stored = json.loads((run / "config.json").read_text())
    stored["config"]["model"]["ascent"] = 0
    stored["typical_fit"] |= {"limit": 7.0, "rarest": 7.0}  # and all images are explained less well
    (run / "config.json").write_text(json.dumps(stored))
    monkeypatch.chdir(tmp_path)
    page = visit(written(cli, tmp_path, run, "--data", fading.name, "--channel=-b", "--region", "dish.roi"))
    monkeypatch.chdir(fading)  # the command works from anywhere

    def check():
        program, *words = shlex.split(page.locator("#command").inner_text())
        status, _, message = cli(*words)
        assert (program, status) == ("probvc", 0), message
        counts, objects = (table(Path(words[words.index("--out") + 1], name)) for name in ("counts.csv", "objects.csv"))
        shown = page.locator("#counts tbody tr").evaluate_all(
            "rows => rows.map(r => [...r.cells].map(c => c.innerText))"
        )
        assert [bool(row["problem"]) for row in counts] == [False, False, False, True, True]
        for (name, *cells), row in zip(shown, counts, strict=True):
            assert name == row["image"]
            if row["problem"]:
                assert cells[0].startswith("No count: ") and row["problem"][-20:] in cells[0]
                continue
            assert cells.pop() == f"{row['low']} to {row['high']}"
            assert float(cells.pop()) == pytest.approx(float(row["mean"]), abs=0.06)
            assert cells == [row[key] for key in row if key.startswith(("count", "kind_"))]
        first = [row for row in objects if row["image"] == "0.ome.tif"]
        listed = [
            re.findall(r"(?:object|kind|area) (\d+)", each) for each in page.locator("#objects li").all_inner_texts()
        ]
        assert listed == [[row["object"], row["kind"], row["area"]] for row in first]
        assert page.locator("#drawn path").count() == len(first)
        bars = page.locator("#sizes div").evaluate_all("bars => bars.map(bar => parseInt(bar.title))")
        assert sum(bars) == int(page.locator("#total").inner_text()) == len(objects)
        return len(objects)

    usual = int(page.locator("#total").inner_text())
    page.locator("#threshold").press("Home")
    most = check()
    page.locator("#threshold").press("End")
    assert most > usual > int(page.locator("#total").inner_text()) and page.locator(".faded").count()
    page.locator("#threshold").fill("10")
    page.get_by_label("kind 1").uncheck()
    page.get_by_label("Area from").fill("60")
    page.locator("#max-area").fill("250")
    page.get_by_label("at the edge").check()
    assert 0 < check() < usual and "--threshold 0.6 --kinds 0" in page.locator("#command").inner_text()


def test_a_dim_image_is_brightened_and_can_be_zoomed_without_its_outlines(cli, visit, tmp_path):
    light, centres = discs(count=8, shape=(128, 128))
    Image.fromarray(camera(light, 5, 30, 1)).save(tmp_path / "dim.png")
    page = visit(written(cli, tmp_path, "rich-nuclei", "--data", tmp_path / "dim.png"))
    assert np.ptp(seen(page.locator("#stage"), 128), -1).max() > 0.15
    page.get_by_label("Outlines", exact=True).uncheck()
    bare = seen(page.locator("#stage"), 128)
    assert np.ptp(bare, -1).max() < 0.05 and bare[light > 0.7].mean() > 0.8 and bare[light == 0].mean() < 0.15

    before, (x, y) = page.locator("#stage").bounding_box(), np.divide(min(centres, key=lambda c: abs(c[1] - 64)), 128)
    pointer = before["x"] + x * before["width"], before["y"] + y * before["height"]
    for _ in range(2):
        page.mouse.dblclick(*pointer)
    after = page.locator("#stage").bounding_box()
    assert after["width"] == pytest.approx(4 * before["width"], abs=4)
    assert after["y"] + y * after["height"] == pytest.approx(pointer[1], abs=6)


def test_the_name_of_a_kind_stays_text_in_the_page_and_one_word_in_the_command(cli, visit, tmp_path, monkeypatch):
    names = ["-ve $(x)", "</script>" + MARKUP, "other"]

    def renamed(*args):
        for found in find(*args):
            for each, name in zip(found.scene["objects"], names, strict=True):
                each["kind"] = name
            yield found

    monkeypatch.setattr("probvc.report.counts.find", renamed)
    page = visit(written(cli, tmp_path, "rich-shapes2d", "--data", "shapes2d@3", "--limit", 2))
    assert page.locator("#counts thead th").all_inner_texts()[2:] == names
    assert "the first 2 of 12800 images" in page.locator("#counting").inner_text()
    page.get_by_label("other").uncheck()
    words = shlex.split(page.locator("#command").inner_text())
    assert words[3:6] == ["shapes2d@3", "--split", "test"] and words[-3:] == ["--kinds", " -ve $(x)", names[1]]


def test_clicking_concepts_shows_their_swap(cli, visit, tmp_path):
    assert cli("report", "vct-room", "--limit", 100, "--out", tmp_path / "page.html")[0] == 0
    page, guide = visit(tmp_path / "page.html"), probvc.load("vct-room").guide
    x = probvc.data.load("room", "test").images([2, 4])
    page.locator("#image button").nth(2).click()
    page.locator("#donor button").nth(4).click()
    for click, concepts in (1, [1]), (0, [0, 1]), (1, [0]):
        page.locator("#concepts button").nth(click).click()
        wanted = probvc.inference.swap(guide, x[:1], x[1:], concepts)[0].permute(1, 2, 0).numpy()
        assert abs(seen(page.locator("#result"), 64) - wanted).mean() < 0.025
    assert "concept 0 from the donor" in page.locator("#result-caption").inner_text()
    assert page.get_by_alt_text("The concept-by-factor matrix").is_visible()


def test_a_report_replaces_only_a_report(cli, tmp_path):
    args = "report", "vct-tetris", "--limit", 1, "--out", tmp_path / "page.html"
    assert cli(*args)[0] == cli(*args)[0] == 0
    (tmp_path / "page.html").write_text("my own page")
    assert "not an earlier result" in cli(*args)[2] and (tmp_path / "page.html").read_text() == "my own page"


def test_a_notebook_shows_parses_and_runs_as_pictures(run, x):
    parses, before = probvc.inference.parse(run.guide, x), torch.get_rng_state()
    sizes = [Image.open(io.BytesIO(each._repr_png_())).size for each in (parses, parses[0], run)]
    assert sizes == [(576, 192), (192, 192), (782, 96)] and torch.equal(torch.get_rng_state(), before)
    assert json.loads(json.dumps(parses)) == parses == pickle.loads(pickle.dumps(parses))
