import gzip
import io
import json
import pickle
import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from records import example, tfrecords
from scipy.io import savemat

from probvc import InputError, data
from probvc.data.labels import factors

COLOUR = np.random.default_rng(0).integers(256, size=(6, 9, 7, 3), dtype=np.uint8)
COLOUR[0, 0, :2] = [[0], [255]]
GREY = COLOUR[..., :1].repeat(3, -1)
BITS = 255 * (GREY > 127).astype(np.uint8)


def pixels(source, **options):
    images = data.load(source, **options)
    return np.stack([images.pixels(index) for index in range(len(images))])


def save(path, container, **arrays):
    with path.open("wb") as file:
        if container == "npy":
            np.save(file, *arrays.values())
        elif container == "hdf5":
            with h5py.File(file, "w") as store:
                for name, array in arrays.items():
                    store.create_dataset(name, data=array, compression="gzip")
        else:
            {"npz": np.savez, "packed npz": np.savez_compressed}[container](file, **arrays)
    return path


FORMS = {
    "NHWC": (COLOUR, COLOUR),
    "NCHW": (COLOUR.transpose(0, 3, 1, 2), COLOUR),
    "NHW": (GREY[..., 0], GREY),
    "NHW1": (GREY[..., :1], GREY),
    "N1HW": (GREY[:, None, ..., 0], GREY),
    "HWC": (COLOUR[0], COLOUR[:1]),
    "column-major": (np.asfortranarray(COLOUR), COLOUR),
    "0/1": (BITS[..., 0] // 255, BITS),
    "bool": (BITS[..., 0] > 0, BITS),
    "0..1": (COLOUR / 255, COLOUR),
    "0..255": (COLOUR.astype(">f4"), COLOUR),
    "-1..1": ((COLOUR / 127.5 - 1).astype(np.float16), COLOUR),
    "16-bit": (COLOUR.astype(np.uint16) * 257, COLOUR),
    "int64": (COLOUR.astype(np.int64), COLOUR),
    "alpha": (np.concatenate([COLOUR, BITS[..., :1]], -1), COLOUR * (BITS > 0)),
}


@pytest.mark.parametrize("container", ["npy", "npz", "packed npz", "hdf5"])
@pytest.mark.parametrize("form", FORMS)
def test_every_layout_and_range_in_every_container_whatever_its_name(tmp_path, container, form):
    stored, expected = FORMS[form]
    np.testing.assert_array_equal(pixels(save(tmp_path / "misnamed.png", container, anything=stored)), expected)


@given(st.integers(0, 2**31), st.tuples(st.integers(1, 70), st.integers(5, 12), st.integers(5, 12)), st.integers(1, 40))
def test_any_chunking_gives_the_same_rows_and_the_splits_share_them_out(tmp_path_factory, seed, shape, chunk):
    images = np.random.default_rng(seed).integers(256, size=(*shape, 3), dtype=np.uint8)
    with h5py.File(path := tmp_path_factory.mktemp("chunks") / "a.h5", "w") as store:
        store.create_dataset("images", data=images, chunks=(min(chunk, shape[0]), 4, 4, 1), compression="gzip")
        store["factors"] = np.arange(shape[0])
    np.testing.assert_array_equal(pixels(path), images)
    rows = [data.load(path, split).factors[:, 0] for split in ("train", "validation", "test")]
    np.testing.assert_array_equal(pixels(path, split="test"), images[rows[2]])
    assert sorted(np.concatenate(rows if shape[0] >= 40 else rows[:1])) == list(range(shape[0]))


def test_held_out_rows_never_change():
    assert data.splits.split_rows(100, "test").tolist() == [53, 33, 94, 2, 42]


def test_an_ambiguous_file_names_the_flag_that_settles_it(tmp_path, cli):
    square = COLOUR[:, :3, :5]
    cases = [
        ({"left": COLOUR, "right": GREY}, ["--key", "right"], GREY),
        ({"images": square}, ["--layout", "NCHW"], square.transpose(0, 2, 3, 1)),
        ({"images": COLOUR / 64 - 2}, ["--range", -2, 255 / 64 - 2], COLOUR),
    ]
    for number, (arrays, flags, expected) in enumerate(cases):
        path, out = save(tmp_path / f"{number}.npz", "npz", **arrays), tmp_path / str(number)
        status, _, message = cli("data", "info", path)
        assert status == 2 and flags[0] in message and "ambiguous" in message and path.name in message
        assert cli("data", "export", path, "--out", out, *flags)[0] == 0
        np.testing.assert_array_equal(pixels(out), expected)
        small = ["--model.image-size", 16, "--model.width", 4, "--steps", 1]
        assert cli("train", "vae", "--data", path, "--out", out / "run", *small, *flags)[0] == 0
        assert cli("train", "vae", "--out", out / "run", "--resume", "--steps", 2)[0] == 0
        assert cli("evaluate", out / "run", "--samples", 1)[0] == 0


def test_shapes3d_labels_are_ranked(tmp_path):
    classes = np.argwhere(np.ones((2, 1, 1, 3, 2, 2)))
    labels = classes * [0.1, 0.1, 0.1, 0.07, 1, 4.3] + [0, 0, 0, 0.75, 0, -30]
    shapes = data.load(save(tmp_path / "3dshapes.h5", "hdf5", images=COLOUR.repeat(4, 0), labels=labels))
    np.testing.assert_array_equal(shapes.factors, classes)
    assert shapes.factor_names == data.load("room").factor_names


def test_mpi3d_is_known_by_its_row_count(tmp_path, monkeypatch):
    for count, last in (1_036_800, [5, 5, 1, 2, 2, 39, 39]), (460_800, [3, 3, 1, 2, 2, 39, 39]):
        classes, _ = factors.of_mpi3d(count, 64, 64)
        assert classes[-1].tolist() == last and classes[41].tolist() == [0, 0, 0, 0, 0, 1, 1]
    monkeypatch.setattr(factors, "_MPI3D_SIZES", {12: (1, 1, 2, 1, 1, 2, 3)})
    small = data.load(save(tmp_path / "any.npz", "packed npz", images=np.zeros((12, 64, 64, 3), np.uint8)))
    assert small.factors[-1].tolist() == [0, 0, 1, 0, 0, 1, 2] and small.factor_names[2] == "object_size"


@pytest.mark.parametrize(("container", "key"), [("npz", "latents_classes"), ("hdf5", "latents/classes")])
def test_dsprites_loses_its_constant_column(tmp_path, container, key):
    classes = np.column_stack([np.zeros(6, int), np.arange(30).reshape(6, 5) % 4])
    sprites = data.load(save(tmp_path / "sprites", container, imgs=BITS[..., 0] // 255, **{key: classes}))
    np.testing.assert_array_equal(sprites.factors, classes[:, 1:])


def test_a_continuous_factor_is_cut_into_bins():
    assert np.bincount(factors.to_classes(np.random.default_rng(0).normal(size=1000))).tolist() == [50] * 20


def test_cars3d_follows_its_list(tmp_path):
    for car in 1, 2:
        views = np.broadcast_to(np.arange(24)[:, None] * 4 + np.arange(4) + 50 * car, (128, 128, 3, 24, 4))
        savemat(tmp_path / f"car_00{car}_mesh.mat", {"im": views.astype(np.uint8)}, do_compression=True)
    (tmp_path / "list.txt").write_text("car_002_mesh\r\ncar_001_mesh\r\n")
    elevation, azimuth, car = data.load(tmp_path).factors.T
    assert pixels(tmp_path).shape == (192, 64, 64, 3)
    np.testing.assert_array_equal(pixels(tmp_path)[:, 9, 9, 0], 4 * azimuth + elevation + 100 - 50 * car)
    (tmp_path / "car_001_mesh.mat").write_bytes(b"")
    with pytest.raises(InputError, match="car_001_mesh.mat"):
        data.load(tmp_path)


def test_mnist_keeps_its_own_test_split(tmp_path):
    for name, rows in ("train", GREY[:4]), ("t10k", GREY[4:]):
        images = struct.pack(">4I", 2051, *rows.shape[:3]) + rows[..., 0].tobytes()
        (tmp_path / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{name}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 2049, len(rows)) + bytes(range(len(rows)))
        )
    np.testing.assert_array_equal(pixels(tmp_path, split="test"), GREY[4:])
    assert data.load(tmp_path / "train-images-idx3-ubyte.gz").factors.tolist() == [[0], [1], [2], [3]]


def test_clevr_keeps_its_splits_and_centres(tmp_path):
    (tmp_path / "scenes").mkdir()
    for split in "train", "val", "test":
        (tmp_path / "images" / split).mkdir(parents=True)
        Image.new("RGBA", (48, 32), "red").save(tmp_path / "images" / split / f"CLEVR_{split}_000000.png")
    scene = {"image_filename": "CLEVR_val_000000.png", "objects": [{"shape": "cube", "pixel_coords": [20, 11, 9.5]}]}
    (tmp_path / "scenes" / "CLEVR_val_scenes.json").write_text(json.dumps({"scenes": [scene]}))
    held_out = data.load(tmp_path, "validation")
    assert len(data.load(tmp_path)) == 3 and len(held_out) == 1 and data.load(tmp_path, "test").objects(0) is None
    assert held_out.objects(0)[0]["parts"] == [{"x": 20, "y": 11, "shape": "cube"}]


@pytest.mark.parametrize(
    ("image", "entities", "axis", "backgrounds"),
    [
        pytest.param((35, 35, 3), 4, 0, 1, id="Tetrominoes"),
        pytest.param((240, 320, 3), 11, 0, 1, id="CLEVR"),
        pytest.param((64, 64, 3), 7, 0, 4, id="Objects Room"),
        pytest.param((64, 64, 3), 4, 0, 4, id="Objects Room, empty"),
        pytest.param((64, 64, 3), 6, 2, 1, id="Multi-dSprites"),
        pytest.param((64, 64, 1), 4, 2, 1, id="Multi-dSprites, binarized"),
    ],
)
def test_the_multi_object_records(tmp_path, image, entities, axis, backgrounds):
    rng = np.random.default_rng(0)
    images, labels = rng.integers(256, size=(2, *image), dtype=np.uint8), rng.integers(entities, size=(2, *image[:2]))
    more = {} if backgrounds == 4 else {"x": np.arange(entities, dtype=np.float32)}
    planes = np.moveaxis(255 * np.eye(entities, dtype=np.uint8)[labels], -1, axis + 1)
    (path := tmp_path / "scenes").write_bytes(
        gzip.compress(
            tfrecords(example(image=each, mask=mask, **more) for each, mask in zip(images, planes, strict=True)), 1
        )
    )
    scenes = data.load(path)
    np.testing.assert_array_equal(pixels(path), np.broadcast_to(images, (2, *image[:2], 3)))
    np.testing.assert_array_equal(scenes.masks, (labels - backgrounds + 1).clip(min=0))
    assert {name: each[1].tolist() for name, each in scenes.object_factors.items()} == {
        name: each.tolist() for name, each in more.items()
    }


def test_the_hdf5_conversions_of_those_records(tmp_path, cli):
    labels = np.random.default_rng(0).integers(5, size=COLOUR.shape[:3])
    planes = np.moveaxis(np.eye(5, dtype=np.uint8)[labels], -1, 1)
    arrays = {"imgs": COLOUR, "masks": 255 * planes[..., None], "factors": np.ones((6, 5, 2))}
    rows = {"test": slice(5, 6), "train": slice(3), "val": slice(3, 5)}
    files = [
        {f"{split}/{name}": array[rows[split]] for split in rows for name, array in arrays.items()},
        {"image": COLOUR, "mask": labels[..., None]},
        {"image": COLOUR.transpose(0, 3, 1, 2), "mask": planes[:, :, None].astype(np.float32)},
    ]
    for number, content in enumerate(files):
        path = save(tmp_path / f"{number}.h5", "hdf5", **content)
        np.testing.assert_array_equal(pixels(path), COLOUR)
        np.testing.assert_array_equal(data.load(path).masks, labels)
    held_out = data.load(tmp_path / "0.h5", "validation")
    np.testing.assert_array_equal(held_out.masks[1, 2:], labels[4, 2:])
    assert held_out.factors is None and held_out.object_factors["factors"].shape == (2, 5, 2)
    cli("data", "export", tmp_path / "0.h5", "--out", tmp_path / "pngs")
    np.testing.assert_array_equal(data.load(tmp_path / "pngs").masks, labels)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled_and_no_other_file_is_followed(tmp_path):
    trap = np.array([Trap(tmp_path / "sprung")] * 6)
    assert len(data.load(save(tmp_path / "beside.npz", "npz", imgs=COLOUR, metadata=trap))) == 6
    (tmp_path / "plain.npy").write_bytes(pickle.dumps(trap))
    (tmp_path / "postscript.png").write_bytes(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")
    with h5py.File(tmp_path / "outside.h5", "w") as store:
        store.create_dataset("images", (1, 5, 5), "u1", external=[(tmp_path / "plain.npy", 0, 25)])
    for path, message in [
        (save(tmp_path / "a.npy", "npy", images=trap), "pickled"),
        (save(tmp_path / "b.npz", "npz", images=COLOUR, factors=trap), "pickled"),
        (tmp_path / "plain.npy", "not an image"),
        (tmp_path / "postscript.png", "not an image"),
        (tmp_path / "outside.h5", "no array of images"),
    ]:
        with pytest.raises(InputError, match=message):
            data.load(path)
    assert not (tmp_path / "sprung").exists()


def header(shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": shape})
    return file.getvalue()


def test_sizes_past_the_limits_are_refused_from_their_headers(tmp_path):
    (tmp_path / "rows.npy").write_bytes(header((10**12, 64, 64)))
    (tmp_path / "rows.idx").write_bytes(gzip.compress(struct.pack(">4I", 2051, 2**31, 64, 64)))
    (tmp_path / "pixels.idx").write_bytes(gzip.compress(struct.pack(">4I", 2051, 1, 20_000, 20_000)))
    (tmp_path / "pixels.pgm").write_bytes(b"P5 20000 20000 255 ")
    (tmp_path / "record").write_bytes(tfrecords([b""], declared=2**40))
    with zipfile.ZipFile(tmp_path / "rows.npz", "w") as archive:
        archive.writestr("images.npy", header((10**9, 64, 64)))
    with h5py.File(tmp_path / "rows.h5", "w") as store:
        store.create_dataset("images", (10**9, 64, 64, 3), "u1", chunks=(1, 64, 64, 3))
    with h5py.File(tmp_path / "unwritten.h5", "w") as store:
        store.create_dataset("images", (10**5, 64, 64, 3), "u1", chunks=(1, 64, 64, 3))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="declares|exceeds limit") as refusal:
            data.load(path)
        assert path.name in str(refusal.value)


def test_a_bad_file_gets_exit_2_and_one_message_with_its_name_and_the_cause(tmp_path, cli):
    def cut(path):
        path.write_bytes(path.read_bytes()[:-40])
        return path

    holed = COLOUR / 255
    holed[4, 1, 1] = np.nan
    (tmp_path / "empty.npz").touch()
    (tmp_path / "page.h5").write_text("<html>Not found</html>")
    (tmp_path / "other.tfrecords").write_bytes(tfrecords([example(audio=np.ones(3, np.float32))]))
    cases = {
        **{cut(save(tmp_path / f"cut {name}", name, images=COLOUR)): "truncated" for name in ("npy", "npz", "hdf5")},
        tmp_path / "empty.npz": "empty",
        tmp_path / "page.h5": "not an image",
        tmp_path / "other.tfrecords": "'audio'",
        save(tmp_path / "nan.npy", "npy", images=holed): "NaN or infinity, first in image 4",
        save(tmp_path / "none.npy", "npy", images=COLOUR[:0]): "shape (0,",
        save(tmp_path / "line.npy", "npy", images=np.ones(9)): "not an array of images",
        save(tmp_path / "rows.npz", "npz", images=COLOUR, factors=np.ones((5, 2))): "5 rows",
        save(tmp_path / "masks.npz", "npz", images=COLOUR, masks=np.ones((6, 2, 2))): "do not fit",
    }
    for path, cause in cases.items():
        status, _, message = cli("data", "info", path)
        assert status == 2 and message.count("\n") == 1 and path.name in message and cause in message, message


def test_real_dsprites(public_data, cli, tmp_path):
    path = public_data("dsprites") / "dsprites_downsampled.npz"
    sprites, stored = data.load(path), np.load(path)
    np.testing.assert_array_equal(sprites.factors, stored["latents_classes"])
    np.testing.assert_array_equal(sprites.images([0, 30_000, -1])[:, 1], stored["imgs"][[0, 30_000, -1]])
    assert cli("train", "vct", "--data", path, "--steps", 4, "--out", tmp_path)[0] == 0


def test_real_tetrominoes(public_data, cli, tmp_path):
    path = public_data("tetrominoes_mini") / "tetrominoes_mini.tfrecords"
    scenes = data.load(path)
    assert scenes.masks.shape == (10, 35, 35)
    for index in range(10):
        image, mask, colours = scenes.pixels(index), scenes.masks[index], scenes.object_factors["color"][index]
        assert np.bincount(mask.ravel()).tolist() == [925, 100, 100, 100]
        np.testing.assert_array_equal(image.any(-1), mask > 0)
        assert [image[mask == piece].any(0).tolist() for piece in range(4)] == (colours > 0).tolist()
    assert cli("train", "rich", "--data", path, "--steps", 2, "--batch-size", 2, "--out", tmp_path)[0] == 0


def test_real_mnist_and_clevr(public_data):
    digits = data.load(public_data("mnist_test"))
    assert len(digits) == 10_000 and digits.factors[:5, 0].tolist() == [7, 2, 1, 0, 4]
    assert data.load(public_data("clevr_samples")).images(range(8)).mean() > 0.3
