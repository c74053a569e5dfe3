"""Damage valid files at random. Each must load whole, or be refused with a message that names it."""

import gzip
import io
import json
import os
import struct

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from records import example, tfrecords

from probvc import InputError, data

ROUNDS = int(os.environ.get("PROBVC_FUZZ_ROUNDS", 120))
IMAGES = np.arange(3 * 6 * 5, dtype=np.uint8).reshape(3, 6, 5)


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def hdf5(file):
    with h5py.File(file, "w") as store:
        store.update(images=IMAGES, masks=IMAGES % 3, labels=np.arange(3.0))


def picture(kind):
    return written(lambda file: Image.fromarray(IMAGES[0]).save(file, kind))


RECORD = example(x=np.ones(4, np.float32), image=np.ones((35, 35, 3), np.uint8), mask=np.ones((4, 35, 35), np.uint8))
FILES = {
    "a.npy": written(lambda file: np.save(file, IMAGES / 100)),
    "a.npz": written(lambda file: np.savez_compressed(file, images=IMAGES, factors=np.eye(3))),
    "a.h5": written(hdf5),
    "a.idx": struct.pack(">4I", 2051, *IMAGES.shape) + IMAGES.tobytes(),
    "a.idx.gz": gzip.compress(struct.pack(">4I", 2051, *IMAGES.shape) + IMAGES.tobytes(), mtime=0),
    "a.tfrecords": tfrecords([RECORD] * 2),
    "a.png": picture("PNG"),
    "a.tif": picture("TIFF"),
    "a.deep.tif": written(lambda file: tifffile.imwrite(file, IMAGES * np.uint16(40), photometric="minisblack")),
    "factors.csv": b'title\nimage;hue;"a size"\r\nb.png;red;1,5\nc.png;"blue";2\n',
    "labels.jsonl": json.dumps({"image": "b.png", "objects": [{"x": 1, "y": 2, "parts": [{"x": 3, "y": 4}]}]}).encode(),
}


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(min(len(content), rng.choice([16, 130, 10**6])) + 1)  # headers matter most
        other = rng.choice(list(content) or [0], rng.integers(3)).tolist() if rng.random() < 0.5 else rng.bytes(1)
        content[at : at + (len(other) if rng.random() < 0.7 else rng.choice([0, 1, 5, 10**6]))] = other
    return content


def read_everything(path):
    images = data.load(path, size=8)
    assert len(images) and images.resized(len(images) - 1).shape == (8, 8, 3)
    assert images.factors is None or len(images.factors) == len(images)
    assert images.masks is None or images.masks[0].shape == images.shape(0)
    assert all(np.isfinite(item["x"]) for item in images.objects(0) or [])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_damaged_files(tmp_path, name):
    rng, refused, path = np.random.default_rng(list(name.encode())), 0, tmp_path / name
    for image in "b.png", "c.png":
        (tmp_path / image).write_bytes(FILES["a.png"])
    for attempt in range(ROUNDS):
        path.write_bytes(damaged(FILES[name], rng) if attempt else FILES[name])
        try:
            read_everything(path if name.startswith("a.") else tmp_path)
        except InputError as error:
            assert attempt and name in str(error)
            refused += 1
    assert refused > ROUNDS / 10


def test_a_long_thin_image_is_not_padded_to_a_vast_square(tmp_path):
    Image.new("L", (3_000_000, 1), 255).save(tmp_path / "a.png")
    read_everything(tmp_path)
    ImageOps.expand(Image.new("L", (4160, 2060), 255), 20).save(tmp_path / "a.png")
    assert (data.load(tmp_path, size=8).resized(0)[:, 4, 0] > 127).tolist() == [0, 0, 1, 1, 1, 1, 0, 0]


def test_a_header_of_absurd_length_is_not_read(tmp_path):
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\2\0\xff\xff\xff\x7f")
    with pytest.raises(InputError, match=r"a.npy.*its header declares"):
        data.load(tmp_path / "a.npy")
