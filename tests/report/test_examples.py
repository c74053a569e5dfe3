import io
import os
import shlex

import numpy as np
import pytest
import tifffile
from PIL import Image

import probvc

NAMES = [
    " spaced .png",
    "'quoted.png",
    "</script><img src=x onerror=document.title=1>&amp;{{7}}.png".replace("/", "\\"),
    "=1+1.png - copy.png",
    'a,"b";c.png',
    "a.png",
    "a.png - copy.png",
    "deeper/a.png",
    "line\r\nbreak.png",
    "é細胞#2.png",
    os.fsdecode(b"\xff no text.png"),
]


def marked(shape, box):
    """A black image that is white in the box, which is x, y, width and height."""
    x, y, width, height = box
    pixels = np.zeros(shape, np.uint8)
    pixels[y : y + height, x : x + width] = 255
    return pixels


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "my images").mkdir()
    return folder


@pytest.fixture
def open_page(cli, visit, folder, tmp_path):
    def write_and_open(*flags):
        status, printed, message = cli("examples", folder, "--out", tmp_path / "boxes.html", *flags)
        assert status == 0, message
        page = visit(tmp_path / "boxes.html")
        assert printed.endswith(f"Next: {page.locator('#command').inner_text()}\n")
        return page

    return write_and_open


def white_on_screen(page):
    """The corners of what looks white in the frame, found as a user would find them."""
    frame = page.locator("#frame").bounding_box()
    shot = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=frame))).convert("RGB"))
    rows, columns = (shot.min(2) > 128).nonzero()
    return np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]]) + [frame["x"], frame["y"]]


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def touch(page, *points):
    screen = page.context.new_cdp_session(page)
    for at, (x, y) in enumerate(points):
        event = {"type": "touchMove" if at else "touchStart", "touchPoints": [{"x": x, "y": y}]}
        screen.send("Input.dispatchTouchEvent", event)
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def saved(page, **reading):
    """Save the boxes where the page's command wants them, and read them against its images."""
    words = shlex.split(page.locator("#command").inner_text())
    source, table = (words[words.index(flag) + 1] for flag in ("--data", "--examples"))
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename == os.path.basename(table)
    download.value.save_as(table)
    images = probvc.data.load(source, **reading)
    labels = probvc.data.read_labels(table, images)
    return {images.name(index): [each["box"] for each in own] for index, own in labels.objects.items()}


def test_boxes_are_drawn_deleted_and_undone_by_mouse_and_touch(open_page, folder, tmp_path):
    for number in range(9):
        Image.fromarray(marked((60, 80), (10 + number, 20, 30, 12))).save(folder / f"{number}.png")
    page = open_page("--images", 3)
    assert page.locator("#save").is_disabled()
    start, end = white_on_screen(page)
    drag(page, end, start)
    drag(page, start - 30, end + 30)
    page.mouse.click(*start - 15)
    page.keyboard.press("Delete")

    page.click("#next")
    start, end = white_on_screen(page)
    touch(page, start, end)
    touch(page, (start + end) / 2)
    page.click("#delete")
    assert page.locator("#count").inner_text() == "1 box, 0 in this image"
    page.click("#next")
    page.click("#undo")
    assert (page.inner_text("#name"), page.inner_text("#count")) == ("4.png", "2 boxes, 1 in this image")

    page.click("#next")
    drag(page, white_on_screen(page)[0], (1279, 719))  # it stops at the image's edges
    drag(page, start, end)
    page.keyboard.press("Control+z")
    assert saved(page) == {"0.png": [[10, 20, 30, 12]], "4.png": [[14, 20, 30, 12]], "8.png": [[18, 20, 62, 40]]}
    assert (tmp_path / "boxes.csv").read_text().startswith("image,xmin,ymin,xmax,ymax\n")


def test_names_stay_text_and_are_read_back(open_page, folder):
    (folder / "deeper").mkdir()
    for name in NAMES:
        Image.fromarray(marked((20, 20), (5, 5, 10, 10))).save(folder / name)
    page, names = open_page(), probvc.data.load(folder).all_names()
    start, end = white_on_screen(page)
    pixel = (end - start) / 10
    for number, name in enumerate(names):
        assert page.locator("#name").evaluate("(name, text) => name.textContent === text", name)
        drag(page, start, start + pixel * (number + 1))
        page.locator("#next").evaluate("button => button.click()")
    assert saved(page) == {name: [[5, 5, names.index(name) + 1, names.index(name) + 1]] for name in NAMES}
    assert page.title() == f"{folder}: probvc examples"


def test_pages_of_a_stack_are_shown_in_the_chosen_channel(open_page, folder):
    planes = [[marked((40, 50), (4 * time, 20 * channel, 9, 8)) for channel in range(2)] for time in range(3)]
    metadata = {"axes": "TCYX", "Channel": {"Name": ["a", "-b"]}}
    tifffile.imwrite(folder / "film.ome.tif", np.array(planes, np.uint16), metadata=metadata)
    page = open_page("--channel=-b", "--images", 2)
    page.click("#next")
    drag(page, *white_on_screen(page))
    words = shlex.split(page.inner_text("#command"))
    assert saved(page, channel=words[words.index("--channel") + 1]) == {"film.ome.tif#3": [[8, 20, 9, 8]]}


def test_turned_photographs_are_boxed_upright(open_page, folder):
    for orientation, turns in (3, 2), (6, 1):
        (exif := Image.Exif())[0x0112] = orientation
        stored = np.rot90(marked((48, 64), (8, 16, 16, 8)), turns)
        Image.fromarray(stored).save(folder / f"{orientation}.jpg", exif=exif)
    page = open_page()
    drag(page, *white_on_screen(page))
    page.click("#next")
    drag(page, *white_on_screen(page))
    assert saved(page) == {"3.jpg": [[8, 16, 16, 8]], "6.jpg": [[8, 16, 16, 8]]}


def test_a_speck_in_a_shrunken_image_is_boxed_after_zooming(open_page, folder, monkeypatch):
    monkeypatch.setattr("probvc.report.pictures._IMAGE_PIXELS", 1000 * 750)
    Image.fromarray(marked((1500, 2000), (1400, 400, 10, 10))).save(folder / "wide.png")
    page = open_page()
    page.mouse.move(*white_on_screen(page).mean(0))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -1000)
    page.keyboard.up("Control")
    page.wait_for_function("() => document.getElementById('frame').scrollLeft > 0")
    before = white_on_screen(page)
    page.check("#moving")
    drag(page, before[0], before[0] - 50)
    page.uncheck("#moving")
    assert white_on_screen(page) == pytest.approx(before - 50, abs=1)
    drag(page, *before - 50)
    assert saved(page) == {"wide.png": [[1400, 400, 10, 10]]}


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--out", "new.html", "--images", 0], "--images must be at least 1"),
        (["--out", "new.html", "--images", 5000], "--images must be at most"),
        (["--out", "examples.csv"], "must end in .html"),
        (["--out", "mine.html"], "--overwrite"),
        (["--out", "new.html"], "cannot tell ' a.png' from 'a.png'"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(cli, folder, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    for name in "a.png", " a.png":
        Image.new("L", (8, 8)).save(folder / name)
    (tmp_path / "mine.html").write_text("mine")
    status, _, message = cli("examples", folder, *flags)
    assert status == 2 and cause in message
    assert {path.name for path in tmp_path.iterdir()} == {folder.name, "mine.html"}
    assert (tmp_path / "mine.html").read_text() == "mine"
