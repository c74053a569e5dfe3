"""No command loses a file of the user's, or half of its own."""

import shutil
from pathlib import Path

import pytest
from conftest import FORMAT_1
from PIL import Image

from probvc import InputError, outputs

TINY = [
    "--steps",
    "1",
    "--batch-size",
    "1",
    "--model.image-size",
    "16",
    "--model.width",
    "4",
    "--model.latent-dim",
    "2",
]


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch, scenes):
    monkeypatch.chdir(tmp_path)
    Path("s").mkdir()
    for index in range(3):
        Image.fromarray(scenes.pixels(index)).save(f"s/{index}.png")


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write(names, text, kind="parse", fail=None):
    with outputs.writing(Path("o"), kind) as output:
        for name in names:
            output.path(name).write_text(text)
        if fail:
            raise fail


@pytest.mark.parametrize(
    ("args", "name"),
    [
        (["parse", FORMAT_1 / "rich", "s", "--out", "o"], "scenes.jsonl"),
        (["parse", FORMAT_1 / "rich", "s", "--masks", "--out", "o"], "masks/parts/1.png"),
        (["score", FORMAT_1 / "rich", "s", "--limit", 1, "--out", "o"], "scores.jsonl"),
        (["sample", FORMAT_1 / "vae", "--out", "o/a.png"], "a.png"),
        (["edit", FORMAT_1 / "vct", "s/0.png", "--donor", "s/1.png", "--out", "o/a.png"], "a.png"),
        (["encode", FORMAT_1 / "vct", "s", "--out", "o/a.npz"], "a.npz"),
        (["train", "vae", "--data", "s", *TINY, "--out", "o"], "weights.pt"),
    ],
)
def test_a_users_file_is_replaced_only_with_overwrite(cli, args, name):
    Path("o", name).parent.mkdir(parents=True)
    shutil.copy("s/2.png", Path("o", name))
    before = contents("o")
    status, _, message = cli(*args)
    assert status == 2 and name in message and "--overwrite" in message and contents("o") == before
    assert not list(Path("o").glob(".*"))
    assert cli(*args, "--overwrite")[0] == 0 and contents("o")[name] != before[name]
    assert cli(*args)[0] == (2 if args[0] == "train" else 0)


def test_an_output_is_replaced_whole_and_leaves_nothing_stale():
    write(["a", "masks/parts/b", "c"], "first")
    write(["d"], "another verb's", "score")
    before = contents("o")
    with pytest.raises(KeyboardInterrupt):
        write(["a"], "second", fail=KeyboardInterrupt)
    assert contents("o") == before
    Path("o/c").write_text("edited")
    for taken in "c", "d":
        with pytest.raises(InputError, match="--overwrite"):
            write(["a", taken], "second")
    write(["a"], "second")
    assert contents("o") == {"a": b"second", "c": b"edited", "d": b"another verb's"} and not Path("o/masks").exists()
    write(["e"], "an input", "export")
    assert outputs.written_in(Path("o")) == {Path("o/a"), Path("o/d")}


def test_a_sample_that_the_user_has_drawn_on_is_theirs(cli):
    assert cli("sample", FORMAT_1 / "vae", "--out", "a.png")[0] == 0
    (picture := Image.open("a.png").copy()).putpixel((0, 0), (255, 0, 0))
    picture.save("a.png")
    assert cli("sample", FORMAT_1 / "vae", "--out", "a.png")[0] == 2
    assert Image.open("a.png").getpixel((0, 0)) == (255, 0, 0)


def test_results_without_a_record_are_recognised_but_images_beside_a_copied_list_are_not(cli):
    assert cli("parse", "rich-shapes2d", "s", "--masks", "--out", "o")[0] == 0
    assert cli("sample", FORMAT_1 / "vae", "--out", "o/a.png")[0] == 0
    for record in Path("o").glob(".*"):
        record.unlink()
    assert outputs.written_in(Path("o")) == {Path("o", name) for name in contents("o")} - {Path("o/a.png")}
    assert cli("parse", "rich-shapes2d", "s", "--limit", 1, "--out", "o")[0] == 0
    assert cli("sample", FORMAT_1 / "vae", "--seed", 1, "--out", "o/a.png")[0] == 0
    assert set(contents("o")) == {"scenes.jsonl", "0.png", "a.png"}
    shutil.copy("o/scenes.jsonl", "s")
    assert outputs.written_in(Path("s")) == {Path("s/scenes.jsonl")}
