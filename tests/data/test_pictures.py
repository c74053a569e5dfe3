import json
import unicodedata

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from probvc import InputError, data
from probvc.data.readers.conventions import FirstPages


def test_all_of_pngsuite(public_data):
    files, wrong = sorted((public_data("pngsuite") / "png").glob("*.png")), {}
    for path in files:
        expected = np.array(json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_text())).reshape(-1, 4)
        expected = expected / (65535 if path.stem.endswith("16") else 255)
        first = FirstPages(path.parent, []).page(path.name).values
        for pixels in first, data.load(path, range=(0, 65535 if path.stem.endswith("16") else 255)).pixels(0):
            if (error := abs(pixels.reshape(-1, 3) - 255 * expected[:, :3] * expected[:, 3:]).max()) > 1.5:
                wrong[path.name] = error
    assert len(files) == 161 and not wrong


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.JPG", "CMYK"), ("a.tif", "CMYK"), ("a.webp", "RGBA"), ("a.bmp", "P"), ("a.gif", "P"), ("a.ppm", "RGB")],
)
def test_formats_and_modes_are_found_by_content(tmp_path, name, mode):
    Image.new("RGB", (8, 6), (204, 51, 102)).convert(mode).save(tmp_path / name)
    (tmp_path / name).rename(tmp_path / "no suffix")
    assert abs(data.load(tmp_path).pixels(0) - np.array([204, 51, 102])).max() <= 3


@pytest.mark.parametrize("values", [np.float32(0.4), np.float32(102), np.int32(257 * 102), np.uint16(257 * 102)])
def test_deep_grey_is_scaled_not_clipped(tmp_path, values):
    Image.fromarray(np.full((4, 4), values)).save(tmp_path / "deep.tif")
    assert (FirstPages(tmp_path, []).page("deep.tif").values == 102).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_comes_out_upright(tmp_path, orientation):
    upright = np.arange(36, dtype=np.uint8).reshape(3, 4, 3)
    across = upright.transpose(1, 0, 2)
    flips = [np.s_[:], np.s_[:, ::-1], np.s_[::-1, ::-1], np.s_[::-1]]
    stored = upright[flips[orientation - 1]] if orientation < 5 else across[flips[(0, 3, 2, 1)[orientation - 5]]]
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(data.load(tmp_path).pixels(0), upright)
    assert data.load(tmp_path).shape(0) == (3, 4)


def test_litter_and_links_that_loop_are_skipped_but_a_ruined_folder_is_not_trained_on(tmp_path, caplog):
    for folder in "__MACOSX", ".thumbnails", "a/b/c":
        (tmp_path / folder).mkdir(parents=True)
        Image.new("RGB", (2, 2)).save(tmp_path / folder / "x.png")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "Thumbs.db").write_bytes(b"\xff\xd8\xff")
    assert len(data.load(tmp_path)) == 1 and not caplog.text
    for name in "1.jpg", "2.jpg":
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"1.jpg is empty; 2 of 3"):
        data.load(tmp_path, "train")
    assert len(images := data.load(tmp_path)) == 1 and list(images.unread) == ["1.jpg", "2.jpg"]


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "a.avif", "a.jp2"])
def test_the_formats_of_phones_are_read(tmp_path, name):
    picture = Image.new("RGB", (48, 32), (204, 51, 102))
    pillow_heif.from_pillow(picture).save(tmp_path / name) if "HEIC" in name else picture.save(tmp_path / name)
    assert abs(data.load(tmp_path).pixels(0) - np.array([204, 51, 102])).max() <= 4
    assert data.load((tmp_path / name).rename(tmp_path / "no suffix")).shape(0) == (32, 48)


def test_files_in_other_formats_are_named_but_labels_and_notes_are_not(tmp_path, caplog):
    Image.new("RGB", (2, 2)).save(tmp_path / "a.png")
    for name in "b.vsi", "labels.csv", "notes.txt":
        (tmp_path / name).write_bytes(b"unknown")
    assert len(data.load(tmp_path)) == 1
    assert caplog.messages == ["left out: 1 file in no known format: b.vsi"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in "1.png", "Café, b.PNG", "sub/c.jpg":
        Image.new("RGB", (2, 2)).save(tmp_path / name)
    return tmp_path


PLAIN = 'image,size,colour\n1.png,1.5,red\n"Café, b.PNG",0.25,blue\nsub/c.jpg,10,red\n'
EUROPEAN = "Datei;size;colour\r\n1.png;1,5;red\r\nCafé, b.PNG;0,25;blue\r\nsub\\c.jpg;10;Red\r\n;;\r\n"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r").encode("utf-8-sig"),
        unicodedata.normalize("NFD", PLAIN).upper().encode(),
        f"My labels, 2026\n\n{PLAIN}other.png,3,green\n".encode(),
        f"sep=;\r\nMy labels;;\r\n{EUROPEAN}".encode("cp1252"),
        EUROPEAN.replace(";", "\t").encode("utf-16"),
        ',size,colour,path\n0,10,red,/photos/sub/c.jpg\n1,1.5,red,/photos/1.png\n2,0.25,blue,"Café, b.PNG"\n'.encode(),
        'name, size, colour\n1, 1.5, red\n"Café, b", 0.25, blue\nc, 10, red'.encode(),
    ],
)
def test_factors_as_spreadsheets_save_them(folder, content):
    (folder / "Factors.CSV").write_bytes(content)
    images = data.load(folder)
    assert images.factors.tolist() == [[1, 1], [0, 0], [2, 1]]
    assert [name.lower() for name in images.factor_names] == ["size", "colour"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace("0.25", "small"), "line 3, has 'small' for 'size'"),
        (PLAIN + "1.png,2,red", "line 5, gives 1.png other factors"),
        (PLAIN.replace("sub/c", "d"), "no row for 1 of the images, such as sub/c.jpg"),
        ("size,colour\n7,red", "names the images"),
        ("", "names the images"),
    ],
)
def test_mistakes_in_factors_are_named_and_do_not_hide_the_images(folder, content, message):
    (folder / "factors.csv").write_text(content, "utf-8")
    images = data.load(folder)
    with pytest.raises(InputError, match=f"factors.csv.*{message}"):
        _ = images.factors


@pytest.mark.parametrize(("name", "encoding"), [("labels.jsonl", "utf-8-sig"), ("Scenes.JSONL", "utf-16")])
def test_centres_as_editors_save_them(folder, name, encoding):
    scene = {"Image": "SUB\\C.JPG", "Objects": [{"X": 1, "Y": "2"}]}
    (folder / name).write_bytes(f"\r\n{json.dumps(scene)}\r\n".encode(encoding))
    assert [data.load(folder).objects(index) for index in range(3)] == [None, None, [{"x": 1, "y": 2, "parts": []}]]


def test_exported_factors_come_back_and_no_name_becomes_a_formula(tmp_path, cli):
    cli("data", "export", "room", "--split", "test", "--limit", 5, "--out", first := tmp_path / "first")
    room = data.load("room", "test")
    order = np.argsort([room.name(index) for index in range(5)])
    np.testing.assert_array_equal(data.load(first).factors, room.factors[order])
    (first / room.name(0)).rename(first / "=1+1.png")
    (first / "factors.csv").write_text((first / "factors.csv").read_text().replace(room.name(0), "=1+1.png"))
    cli("data", "export", first, "--out", second := tmp_path / "second")
    assert "\n'=1+1.png," in (second / "factors.csv").read_text()
    np.testing.assert_array_equal(data.load(second).factors, data.load(first).factors)
