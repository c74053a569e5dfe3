import io
import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import probvc
from probvc.inference.rich.finding import find

MARKUP = "<img src=x onerror=document.title=1>\"'&amp;{{7}}.png"


@pytest.fixture
def visit(tmp_path, offline_page):
    """Open a page offline. At the end it must have had no error, and have asked for nothing but itself."""
    page, problems = offline_page, []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("data:", tmp_path.as_uri())) or problems.append(request))

    def open_page(path):
        page.goto(path.as_uri())
        return page

    yield open_page
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not problems


def seen(element, side):
    shot = Image.open(io.BytesIO(element.screenshot())).convert("RGB")
    return np.asarray(shot.resize((side, side), Image.Resampling.BOX)) / 255


def test_a_tree_lights_up_its_nodes_and_names_stay_text(cli, visit, run, tmp_path):
    (folder := tmp_path / "scenes").mkdir()
    scenes = probvc.data.load("shapes2d@2", "test")
    for index, name in enumerate(["0.png", MARKUP]):
        Image.fromarray(scenes.pixels(index)).save(folder / name)
    assert cli("report", "rich-shapes2d", "--data", folder, "--out", tmp_path / "page.html")[0] == 0
    page = visit(tmp_path / "page.html")
    page.locator("#images button").nth(1).click()
    scene = page.locator(".scene:visible")
    assert scene.locator("figcaption").inner_text() == MARKUP and page.title() == "rich-shapes2d: probvc report"

    scene.scroll_into_view_if_needed()  # or a screenshot would, and move the tree from under the pointer
    objects, parts = (each[0].numpy() for each in probvc.inference.masks(run.guide, scenes.images([1])))
    for node, owned in (".tree > li > button", objects == 2), (".tree ul button", parts == parts.max()):
        scene.locator(node).last.hover()
        bright = seen(scene.locator(".stage"), 128).max(-1) > 0.6
        assert bright[owned].mean() > 0.9 and bright[objects == 1].mean() < 0.05


def test_the_slider_filters_the_table_the_histogram_and_the_examples(cli, visit, tmp_path, monkeypatch):
    def doubtful(*args):
        for found in find(*args):
            for each, chance in zip(found.scene["objects"], (0.6, 0.8, 1.0), strict=True):
                each |= {"probability": chance, "kind": MARKUP if chance < 1 else 0}
            yield found

    monkeypatch.setattr("probvc.report.counts.find", doubtful)
    assert cli("report", "rich-shapes2d", "--data", "shapes2d@3", "--limit", 2, "--out", tmp_path / "page.html")[0] == 0
    page = visit(tmp_path / "page.html")
    assert page.locator("#counts thead th").all_inner_texts()[3:] == ["kind 0", MARKUP]
    for presses, row, faded in (0, ["3", "1 to 3", "1", "2"], 0), (4, ["2", "1 to 2", "1", "1"], 2):
        for _ in range(presses):
            page.locator("#threshold").press("ArrowRight")
        assert page.locator("#counts tbody td").all_inner_texts() == 2 * row and page.locator(".faded").count() == faded
        bars = page.locator("#sizes div").evaluate_all("bars => bars.map(bar => parseInt(bar.title))")
        assert sum(bars) == int(page.locator("#total").inner_text()) == 2 * int(row[0])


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
    assert page.get_by_alt_text("The concept-by-factor matrix").is_visible()


def test_a_report_replaces_only_a_report(cli, tmp_path):
    args = "report", "vct-tetris", "--limit", 1, "--out", tmp_path / "page.html"
    assert cli(*args)[0] == cli(*args)[0] == 0
    (tmp_path / "page.html").write_text("my own page")
    assert "not an earlier report" in cli(*args)[2] and (tmp_path / "page.html").read_text() == "my own page"


def test_a_notebook_shows_parses_and_runs_as_pictures(run, x):
    parses, before = probvc.inference.parse(run.guide, x), torch.get_rng_state()
    sizes = [Image.open(io.BytesIO(each._repr_png_())).size for each in (parses, parses[0], run)]
    assert sizes == [(576, 192), (192, 192), (782, 96)] and torch.equal(torch.get_rng_state(), before)
    assert json.loads(json.dumps(parses)) == parses == pickle.loads(pickle.dumps(parses))
