import errno
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from probvc import InputError, data
from probvc.data import cache as caching


@pytest.fixture(autouse=True)
def everything_is_big(monkeypatch):
    monkeypatch.setattr(caching, "SMALL_BYTES", 0)


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "a.npy", np.full((50, 8, 8), 7, np.uint8))
    return tmp_path / "a.npy"


def test_a_source_is_converted_once_and_again_only_when_it_changes(source, cache, monkeypatch):
    assert data.load(source).pixels(49).max() == 7
    with monkeypatch.context() as patch:
        patch.setattr(caching, "_write", None)
        assert data.load(source, "test").pixels(0).max() == 7
    before = source.stat()
    np.save(source, np.full((50, 8, 8), 9, np.uint8))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and date
    assert data.load(source).pixels(49).max() == 9
    assert len(list(cache.rglob("facts.json"))) == 1
    assert data.load(source, range=(0, 9)).pixels(0).max() == 255


def test_a_folder_notices_a_changed_or_added_image(tmp_path):
    for shade, name in enumerate(["a.png", "a.png", "b.png"]):
        Image.new("L", (4, 4), shade).save(tmp_path / name)
        assert data.load(tmp_path, size=8).resized(-1).max() == shade


def test_a_folder_notices_a_renamed_subfolder(tmp_path):
    (tmp_path / "old").mkdir()
    Image.new("L", (4, 4)).save(tmp_path / "old" / "a.png")
    assert data.load(tmp_path, size=8).name(0) == "old/a.png"
    (tmp_path / "old").rename(tmp_path / "new")
    assert data.load(tmp_path, size=8).name(0) == "new/a.png"


def test_a_killed_conversion_or_a_damaged_entry_is_made_again(source, cache):
    killed = "import os, sys; from probvc.data import cache, load; cache.SMALL_BYTES = 0\n"
    killed += "cache.Writer.flush = lambda self: os._exit(9); load(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", killed, source]).returncode == 9
    assert list(cache.rglob("partial"))
    assert data.load(source).pixels(49).min() == 7 and not list(cache.rglob("partial"))
    os.truncate(next(cache.rglob("*.raw")), 100)
    assert data.load(source).pixels(49).min() == 7


def test_a_full_disk_is_named_and_leaves_nothing(source, cache, monkeypatch):
    def full(self):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(caching.Writer, "flush", full)
    with pytest.raises(InputError, match="No space left"):
        data.load(source)
    assert not list(cache.rglob("*.raw"))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's account of a process's memory")
def test_memory_does_not_grow_with_the_source(tmp_path):
    program = "import sys; from probvc import data; images = data.load(sys.argv[1])\n"
    program += "for row in range(len(images)): images.pixels(row)\n"
    program += "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"

    def peak_kilobytes(count):
        np.lib.format.open_memmap(path := tmp_path / f"{count}.npy", "w+", np.uint8, (count, 64, 64, 3))
        return int(subprocess.run([sys.executable, "-c", program, path], capture_output=True, check=True).stdout)

    assert peak_kilobytes(12_000) - peak_kilobytes(3000) < 30_000  # the images differ by 110,000
