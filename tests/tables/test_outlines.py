"""GeoJSON and ImageJ's ROIs, as other libraries read them and as probvc reads them back."""

import geojson
import numpy as np
import pytest
import read_roi
import tifffile
from matplotlib.path import Path as Polygon
from PIL import Image
from pycocotools import mask as rle

from probvc import data, outputs
from probvc.tables.outlines import OutlineFiles

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


@pytest.fixture
def labels():
    """A disc at the edge, a ring around three specks, and a scatter of pieces that touch at their corners."""
    y, x = np.mgrid[:50, :80]
    labels = 1 * (np.hypot(x - 4, y - 12) < 9) + 2 * (abs(np.hypot(x - 35, y - 25) - 15) < 4)
    labels[22, 33], labels[25, 37], labels[28:30, 33:36] = 3, 4, 5
    labels[5:45, 60:] = 6 * (np.random.default_rng(0).random((40, 20)) < 0.3)
    return labels


def write(images, masks, out):
    with outputs.writing(out, "parse") as output:
        for index, mask in enumerate(masks):
            objects = [{"kind": "ü 007" if at else 0, "probability": 0.9} for at in range(mask.max())]
            scene = {"image": images.name(index), "objects": objects}
            OutlineFiles(geojson=True, rois=True).write(output, scene, mask, images.origin(index))


def filled(rings, shape):
    centres = np.mgrid[: shape[0], : shape[1]][::-1].reshape(2, -1).T + 0.5
    return sum(Polygon(ring).contains_points(centres) for ring in rings).reshape(shape) % 2 == 1


@pytest.mark.parametrize("folder", ["geojson", "rois"])
def test_outlines_come_back_as_the_same_masks_on_the_same_images(labels, tmp_path, folder):
    (tmp_path / "in/treated").mkdir(parents=True)
    blank, turned = np.zeros(labels.shape, np.uint8), Image.Exif()
    turned[274] = 3
    for name in "a.png", "a.tif", "treated/a.png":
        Image.fromarray(blank).save(tmp_path / "in" / name)
    Image.fromarray(blank).save(tmp_path / "in/photo.jpg", exif=turned)
    tifffile.imwrite(tmp_path / "in/film.tif", np.tile(blank, (2, 2, 1, 1)), imagej=True, metadata={"axes": "TZYX"})
    images = data.load(tmp_path / "in", z="each")
    masks = [np.roll(labels, index, 0) * (index not in (1, 3)) for index in range(len(images))]
    write(images, masks, tmp_path / "out")

    read = data.read_labels(tmp_path / "out" / folder, images)
    assert list(read.objects) == list(range(8)) and read.kinds == ["0", "ü 007"]
    for mask, objects in zip(masks, read.objects.values(), strict=True):
        assert len(objects) == mask.max() and not any(each["crowd"] for each in objects)
        assert all((rle.decode(each["mask"]) == (mask == at)).all() for at, each in enumerate(objects, 1))


@pytest.mark.parametrize("orientation", [1, 5, 6, 8])
def test_other_libraries_find_the_outlines_on_the_stored_pixels(labels, tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(labels.astype(np.uint8)).save(tmp_path / "a.png", exif=exif)
    images = data.load(tmp_path / "a.png")
    write(images, [images.pixels(0)[..., 0]], tmp_path / "out")

    collection = geojson.loads((tmp_path / "out/geojson/a.png.geojson").read_text())
    assert collection.is_valid and len(collection.features) == 6
    for number, feature in enumerate(collection.features, 1):
        shape = feature.geometry
        rings = shape.coordinates if shape.type == "Polygon" else [ring for each in shape.coordinates for ring in each]
        assert (filled(rings, labels.shape) == (labels == number)).all()
    rois = read_roi.read_roi_zip(tmp_path / "out/rois/a.png.zip")
    assert list(rois) == [f"object-{at}" for at in range(6)]
    for number, roi in enumerate(rois.values(), 1):
        rings = roi["paths"] if roi["type"] == "composite" else [list(zip(roi["x"], roi["y"], strict=True))]
        assert (filled(rings, labels.shape) == (labels == number)).all()
