"""A folder's own splits, and the results that lie inside it."""

import json

import pytest
from folders import LABELS, PICTURE, names, save
from PIL import Image

from probvc import InputError, data, outputs

SPLIT_NAMES = [
    ("train/{}.png", "val/{}.png", "test/{}.png"),
    ("Training/cat/{}.png", "valid/cat/{}.png", "Testing/train/{}.png"),
    ("images/train2017/{}.png", "images/val2017/{}.png", "images/test2017/{}.png"),
    ("seg_train/{}.png", "seg_val/{}.png", "seg_test/{}.png"),
    ("test_tubes/{}.png", "validation/{}.png", "test/{}.png"),
]


def splits_of(folder, **options):
    return [names(data.load(folder, split, **options)) for split in data.SPLITS]


@pytest.mark.parametrize("patterns", SPLIT_NAMES)
def test_a_folders_own_splits(tmp_path, patterns):
    expected = [[pattern.format(number) for number in range(4 - at)] for at, pattern in enumerate(patterns)]
    for name in (name for split in expected for name in split):
        save(tmp_path / name, PICTURE)
    assert splits_of(tmp_path) == expected and len(data.load(tmp_path)) == 9


def test_splits_from_lists_or_a_column(tmp_path):
    for name in "abcd":
        save(tmp_path / "images" / f"{name}.png", PICTURE)
    expected = [["images/a.png", "images/d.png"], ["images/b.png"], ["images/c.png"]]
    (tmp_path / "labels.csv").write_text("file,hue,Split\na,1,train\nb,2,Val\nc,1,test\nd,2,train")
    assert splits_of(tmp_path) == expected and data.load(tmp_path).factor_names == ("hue",)
    (tmp_path / "labels.csv").unlink()
    for split, lines in ("train", "a\r\n./images/d.png 7\r\n"), ("val", "b.jpg"), ("test", "c"):
        (tmp_path / f"{split}.txt").write_text(lines)
    assert splits_of(tmp_path) == expected


def test_a_missing_split_comes_from_training_and_a_lone_split_folder_is_just_images(tmp_path):
    for name in [f"train/{number}.png" for number in range(40)] + ["test/0.png"]:
        save(tmp_path / name, LABELS[:1])
    train, validation, test = splits_of(tmp_path)
    assert (len({*train}), len({*train, *validation}), test) == (38, 40, ["test/0.png"])
    assert list(map(len, splits_of(tmp_path / "train"))) == [36, 2, 2]
    assert list(map(len, splits_of(tmp_path, conventions=1))) == [37, 2, 2]


def test_results_inside_a_source_are_not_read_and_info_says_what_was_left_out(tmp_path, cli):
    save(tmp_path / "a.png", PICTURE)
    (tmp_path / "a.xml").write_text("<annotation/>")
    with outputs.writing(tmp_path / "parsed", "parse") as output:
        output.save(Image.fromarray(PICTURE), "a.png")
    facts = json.loads(cli("data", "info", tmp_path, "--json")[1])
    assert facts["count"] == 1
    assert facts["left_out"] == ["1 file that probvc wrote: parsed/a.png", "1 other file: a.xml"]
    with pytest.raises(InputError, match="probvc's own results"):
        data.load(tmp_path / "parsed")


def test_an_export_may_be_repeated_but_replaces_nothing_else(tmp_path, cli):
    def export(split, limit, *flags):
        return cli("data", "export", "tetris", "--split", split, "--limit", limit, "--out", tmp_path, *flags)[0]

    assert [export("test", 3), export("test", 2), export("test", 2, "--overwrite"), export("train", 1)] == [0, 2, 0, 2]
    assert names(data.load(tmp_path)) == ["test-00000.png", "test-00001.png"]
    save(tmp_path / "test-00001.png", PICTURE)
    assert export("test", 2) == 2 and data.load(tmp_path).shape(1) == PICTURE.shape
    assert export("test", 2, "--overwrite") == 0 and data.load(tmp_path).shape(1) == (35, 35)
