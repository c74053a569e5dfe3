"""Labels and tables of factors as people save and type them."""

import json
import unicodedata

import numpy as np
import pytest
import tifffile
from PIL import Image
from sklearn.metrics import mutual_info_score

from probvc import InputError, data, metrics


@pytest.fixture
def folder(tmp_path):
    for number in range(4):
        Image.new("L", (9, 8)).save(tmp_path / f"{number}.png")
    return tmp_path


def factors(folder, text):
    (folder / "factors.csv").write_text(text, "utf-8")
    images = data.load(folder)
    return dict(zip(images.factor_names, images.factors.T.tolist(), strict=True))


def column(folder, cells, separator="\t"):
    rows = [("file", "a"), *((f"{number}.png", cell) for number, cell in enumerate(cells))]
    return factors(folder, "\n".join(map(separator.join, rows)))["a"]


def scenes(folder, text, name="labels.jsonl"):
    (folder / name).write_text(text, "utf-8")
    images = data.load(folder)
    return [objects and [(item["x"], item["y"]) for item in objects] for objects in map(images.objects, range(4))]


BODY = "0.png,1.5,5\n1.png,0.5,6\n2.png,10,5\n3.png,2,7\n"


@pytest.mark.parametrize(
    "text",
    [
        f"file,size,tilt\n,mm,deg\n{BODY}",
        f"file,size,tilt\n(name),[µm],°\n{BODY}",
        f"file,size,tilt\n,furlongs,turns\n{BODY}",
        f",size,tilt\n,mm,deg\n{BODY}",
        f"Exported,by,Ann\n,geometry,geometry\nfile,size,tilt\nunit,mm,deg\n{BODY}",
        f"file,size,tilt\ngone.png,1,2\n{BODY}file,size,tilt\nmean,3.5,5.75\n,,\n",
        f"size,tilt\n{BODY}",
        f"file,size,tilt\n{BODY}".replace(".png", ".JPG"),
        f"file,size,tilt\n{BODY}".replace(",", "   "),
        "ID,file,size,tilt,Notes\n3,0.png,1.5,5,\n2,1.png,0.5,6,blurred\n1,2.png,10,5,\n0,3.png,2,7,ok\n",
        ",name,size,tilt\n0,003,2,7\n1,002,10,5\n2,001,0.5,6\n3,000,1.5,5\n",
    ],
)
def test_only_the_factors_of_a_table_are_read(folder, text):
    assert factors(folder, text) == {"size": [1, 0, 3, 2], "tilt": [5, 6, 5, 7]}


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["Circle", "circle ", "CIRCLE\u200b", "box"], [1, 1, 1, 0]),
        (["é a", unicodedata.normalize("NFD", "É  a"), "é\xa0a", "none"], [1, 1, 1, 0]),
        (["Yes", "n", "TRUE", "no"], [1, 0, 1, 0]),
        (["1,200.5", "90", "−3", "1e2"], [3, 1, 0, 2]),
        (["1.200,5", "90", "-3", "1 000"], [3, 1, 0, 2]),
        (["10.5 mm", "9mm", "2", "0,5 mm"], [3, 2, 1, 0]),
        (["10.5%", "9%", "2%", "9.0%"], [2, 1, 0, 1]),
        (["(3.5)", "2-", "1", "0.5"], [0, 1, 3, 2]),
        (["1", "2", "many", "1"], [0, 1, 2, 0]),
        (["10.5", "N/A", "9", ""], [1, None, 0, None]),
        (["#DIV/0!", "None", "9", "3"], [None, None, 9, 3]),
        (["red", "?", "blue", "red"], [1, None, 0, 1]),
    ],
)
def test_cells_as_people_type_them(folder, cells, classes):
    assert column(folder, cells) == classes


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["1,200", "90", "3", "4"], "\t", "line 2, has '1,200' for 'a', which may be 1200 or 1.2"),
        (["90", "1.200", "3", "4"], ";", "line 3, has '1.200' for 'a', which may be 1.2 or 1200"),
        (["1.5 mm", "2 cm", "3 mm", "4 mm"], ",", "line 3, has '2 cm'"),
        (["1.5", "2", "3..1", "4"], ",", "line 4, has '3..1'"),
        (["1", "2,5", "3", "4"], ",", "line 3, has more cells than the header"),
    ],
)
def test_ambiguous_cells_are_named(folder, cells, separator, message):
    with pytest.raises(InputError, match=f"factors.csv, {message}"):
        column(folder, cells, separator)


def test_another_column_settles_the_decimal_mark(folder):
    text = "file;a;b\n0.png;1.200;0,5\n1.png;90;1\n2.png;3;1\n3.png;4;1"
    assert factors(folder, text)["a"] == [1200, 90, 3, 4]
    assert factors(folder, text.replace(",", "."))["a"] == [0, 3, 1, 2]


def test_a_long_table_with_a_gap_identifiers_and_remarks(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((221, 5, 5), np.uint8))
    rows = [f"a.tif#{row + 1},{row / 7 if row else 'n/a'},{1000 + row},{row % 5},seen {row}" for row in range(221)]
    found = factors(tmp_path, "\n".join(["file,size,sample id,class_id,diary", *rows]))
    assert found == {"size": [None, *np.arange(20).repeat(11)], "class_id": [row % 5 for row in range(221)]}
    said = " ".join(data.load(tmp_path).describe().left_out)
    assert "'sample id'" in said and "'diary'" in said and "1 row with no value: a.tif#001" in said


def test_gaps_in_an_array_survive_an_export(tmp_path, cli):
    np.savez(tmp_path / "a.npz", images=np.zeros((3, 5, 5)), factors=[[0.5, 1], [np.nan, 2], [0.25, 1]])
    cli("data", "export", tmp_path / "a.npz", "--out", tmp_path / "out")
    for source in "a.npz", "out":
        assert data.load(tmp_path / source).factors.tolist() == [[1, 0], [None, 1], [0, 0]]


def test_a_missing_label_leaves_its_image_out_of_that_factor_alone():
    true = np.random.default_rng(0).integers(4, size=(200, 2))
    gaps = np.zeros(true.shape, bool)
    gaps[:80, 0] = True
    labels, codes = np.ma.array(np.where(gaps, -1, true), mask=gaps), true.astype(float)
    gap = [
        1 - mutual_info_score(*rows.T) / mutual_info_score(rows[:, at], rows[:, at])
        for at, rows in enumerate((true[80:], true))
    ]
    assert metrics.mig(codes, labels) == pytest.approx(np.mean(gap))
    assert metrics.dci(codes, labels) == pytest.approx((1, 1, 1))
    assert metrics.factorvae(codes, labels) == 1


def test_void_pixels_are_not_scored():
    true, found = [[[1, 1, -1, 0]], [[-1, -1, 0, 0]]], [[[5, 5, 5, 0]], [[1, 2, 3, 4]]]
    assert metrics.miou(found, true) == metrics.msc(found, true) == metrics.fg_ari(found, true) == 1


A, B = {"x": 2, "y": 3}, {"x": 4.5, "y": 5}
CLEAN = [{"image": "0.png", "objects": [A, B]}, {"image": "2.png", "objects": []}]


def lines(*items):
    return "".join(json.dumps(item) + "\n" for item in items)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(CLEAN),
        json.dumps({"scenes": CLEAN}, indent=2),
        "\n".join(json.dumps(scene, indent=2) for scene in CLEAN),
        lines(*CLEAN, *CLEAN),
        lines(*CLEAN).replace(".png", ".jpg"),
        lines(*CLEAN).replace('"0.png"', '"C:\\\\photos\\\\0.PNG"').replace('"2.png"', "2").replace("4.5", '"4,5"'),
        lines({"image": "0.png", "objects": [A]}, CLEAN[1], {"image": "./0.png", "objects": [B]}),
        lines({"image": "0.png", **A}, {"image": "0.png", **B}, CLEAN[1]),
        lines(*CLEAN, {"image": "0.jpg", "objects": [B]}),
    ],
)
@pytest.mark.parametrize("name", ["labels.jsonl", "labels.json"])
def test_centres_as_tools_write_them(folder, text, name):
    assert scenes(folder, text, name) == [[(2, 3), (4.5, 5)], None, [], None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines(*CLEAN, {"image": "0.png", "objects": [A, A | {"y": 6}]}), "line 3, labels 0.png again"),
        (lines(CLEAN[0] | {"width": 18, "height": 16}), "line 1, is for an image of 18 x 16, but 0.png is 9 x 8"),
        (lines({"image": "0.png", "objects": [{"x": 0.5, "y": 0.25}]}), "between 0 and 1"),
        (lines(CLEAN[0] | {"image": "a/0.png"}, CLEAN[0] | {"image": "b/0.png"}), "either could mean 0.png"),
        (json.dumps([CLEAN[0], {"image": "1.png", "objects": [{"x": None, "y": 1}]}]), "item 2, .*'x' must be"),
        (lines(*CLEAN)[:-5], "line 2, is not JSON"),
    ],
)
def test_ambiguous_centres_are_named(folder, text, message):
    with pytest.raises(InputError, match=message):
        scenes(folder, text)


def test_names_without_an_image_are_counted_and_classes_have_one_spelling(folder, caplog):
    parts = [A | {"shape": shape} for shape in ("Carré", unicodedata.normalize("NFD", "carré "))]
    scenes(folder, lines({"image": "0.png", "objects": [A | {"parts": parts}]}, CLEAN[0] | {"image": "9.png"}))
    assert "1 name in labels.jsonl matching no image, or several: 9.png" in caplog.text
    assert [part["shape"] for part in data.load(folder).objects(0)[0]["parts"]] == ["carré"] * 2


def test_each_split_may_have_its_own_labels(tmp_path):
    for split, centre, hue in ("train", A, "red"), ("test", B, "blue"):
        (tmp_path / split).mkdir()
        Image.new("L", (9, 8)).save(tmp_path / split / "0.png")
        (tmp_path / split / "labels.jsonl").write_text(lines({"image": "0.png", "objects": [centre]}))
        (tmp_path / split / "factors.csv").write_text(f"file,hue\n0.png,{hue}")
    train, test = (data.load(tmp_path, split) for split in ("train", "test"))
    assert (train.objects(0)[0]["x"], test.objects(0)[0]["x"]) == (2, 4.5)
    assert (train.factors.tolist(), test.factors.tolist()) == ([[1]], [[0]])
