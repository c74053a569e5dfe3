"""No command loses a file of the user's, or half of its own."""

import errno
import json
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


def write(names, text, kind="parse", fail=None, overwrite=False):
    with outputs.writing(Path("o"), kind, overwrite) as output:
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
    write(["a"], "second", overwrite=True)
    assert contents("o") == {"a": b"second", "c": b"edited", "d": b"another verb's"} and not Path("o/masks").exists()
    write(["e"], "an input", "export")
    assert outputs.written_in(Path("o")) == {Path("o/a"), Path("o/d")}


def test_a_sample_that_the_user_has_drawn_on_is_theirs(cli):
    assert cli("sample", FORMAT_1 / "vae", "--out", "a.png")[0] == 0
    (picture := Image.open("a.png").copy()).putpixel((0, 0), (255, 0, 0))
    picture.save("a.png")
    assert cli("sample", FORMAT_1 / "vae", "--out", "a.png")[0] == 2
    assert Image.open("a.png").getpixel((0, 0)) == (255, 0, 0)


def test_results_without_a_record_are_the_users(cli):
    assert cli("parse", FORMAT_1 / "rich", "s", "--out", "o")[0] == 0
    Path("o/.probvc-parse.json").unlink()
    assert not outputs.written_in(Path("o"))
    assert cli("parse", FORMAT_1 / "rich", "s", "--limit", 1, "--out", "o")[0] == 2


def test_a_record_of_files_alone_keeps_them_out_of_a_source_and_from_being_replaced():
    write(["a.png"], "first")
    record = Path("o/.probvc-parse.json")
    record.write_text(json.dumps(json.loads(record.read_text())["files"]))
    assert outputs.written_in(Path("o")) == {Path("o/a.png")}
    with pytest.raises(InputError, match="earlier probvc"):
        write(["a.png"], "second")


RICH, SPAIR, VCT, VAE = (FORMAT_1 / name for name in ("rich", "spair", "vct", "vae"))


@pytest.mark.parametrize(
    ("first", "second", "out"),
    [
        (["parse", RICH, "s"], ["parse", RICH, "other"], "o"),
        (["parse", RICH, "s"], ["parse", SPAIR, "s"], "o"),
        (["parse", RICH, "s", "--no-overlays"], ["parse", RICH, "s", "--no-overlays", "--limit", 2], "o"),
        (["parse", RICH, "s", "--csv"], ["parse", RICH, "s"], "o"),
        (["parse", RICH, "s", "--masks"], ["parse", RICH, "s"], "o"),
        (["parse", RICH, "s"], ["parse", RICH, "s", "--no-overlays"], "o"),
        (["score", RICH, "s/0.png"], ["score", RICH, "other/0.png"], "o"),
        (["encode", VCT, "s"], ["encode", VCT, "other"], "o/a.npz"),
        (["sample", VAE], ["sample", VCT], "o/a.png"),
        (["sample", VCT], ["edit", VCT, "s/0.png", "--donor", "s/1.png"], "o/a.png"),
        (["edit", VCT, "s/0.png", "--donor", "s/1.png"], ["edit", VCT, "other/0.png", "--donor", "s/1.png"], "o/a.png"),
        (["report", VAE, "--data", "s"], ["report", VAE, "--data", "other"], "o/a.html"),
        (["data", "export", "s"], ["data", "export", "other"], "o"),
    ],
)
def test_a_second_command_loses_no_result_without_overwrite(cli, scenes, first, second, out):
    shutil.copytree("s", "other")
    Image.fromarray(scenes.pixels(9)).save("other/0.png")  # the names are the same
    assert cli(*first, "--out", out)[0] == 0
    before = contents("o")
    status, _, message = cli(*second, "--out", out)
    assert status == 2 and "--overwrite" in message and contents("o") == before
    assert cli(*second, "--out", out, "--overwrite")[0] == 0


def test_a_parse_may_be_repeated_with_another_threshold_more_flags_more_images_and_a_moved_run(cli, scenes):
    assert cli("parse", RICH, "s", "--limit", 1, "--out", "o")[0] == 0
    assert cli("parse", RICH, "s", "--csv", "--out", "o")[0] == 0
    Image.fromarray(scenes.pixels(9)).save("s/00.png")
    shutil.copytree(RICH, "moved")
    assert cli("parse", "moved", "s", "--csv", "--masks", "--threshold", 0.9, "--out", "o")[0] == 0
    assert len(Path("o/counts.csv").read_text().splitlines()) == 1 + 4


def test_a_full_disk_names_the_file():
    with pytest.raises(OSError, match=r"No space left on device: .o.+counts\.csv"):
        write(["a", "counts.csv"], "text", fail=OSError(errno.ENOSPC, "No space left on device"))
