"""Labels reach the right pixels of images that are calibrated, lie in stacks, or are turned by EXIF."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from pycocotools import mask as rle
from roifile import ROI_TYPE
from test_annotations import HEIGHT, WIDTH, coco, field, painted, put, voc, yolo
from test_label_tools import boxed, drawn, feature, read, ring, rois

from probvc import InputError, data

POINTS = np.array([(5.5, 7), (33.5, 27.5), (52.5, 5.5), (12, 35), (57, 38), (25, 3), (41, 16), (3, 22), (20, 20)])
BLANK = np.zeros((HEIGHT, WIDTH), np.uint8)


def csv(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def calibrated(folder, size, unit="um"):
    metadata = {"imagej": True, "metadata": {"unit": unit}} if unit != "cm" else {"resolutionunit": "CENTIMETER"}
    tifffile.imwrite(folder / "a.tif", BLANK, resolution=(1 / size[0], 1 / size[1]), **metadata)
    return data.load(folder / "a.tif")


@pytest.mark.parametrize("size", [(0.65, 0.65), (2.5, 2.5), (0.5, 0.25), (0.01, 0.01)])
@pytest.mark.parametrize(
    ("header", "row", "factor"),
    [
        (" ,Label,Area,Mean,X,Y", "1,a.tif:0007-0005,0,120,{},{}", 1),
        ("Area,XM,YM", "3.7,{},{}", 1),
        (" ,Area,X,Y,BX,BY,Width,Height", "1,0,{},{},0,0,0,0", 1),
        ("Image,Name,Centroid X µm,Centroid Y µm", "a.tif - Series 1,Cell,{},{}", 1),
        ("x [nm],y [nm]", "{},{}", 1000),
        ("x,y", "{},{}", None),
        ("file,X,Y", "a.tif,{},{}", None),
        (" ,Area,X,Y", "1,0,{},{}", None),  # the scale was removed before measuring
        ("Area,X (px),Y (px),X (um),Y (um)", "3.7,{},{},1,1", None),
    ],
)
def test_positions_in_a_calibrated_image(tmp_path, size, header, row, factor):
    written = POINTS if factor is None else POINTS * size * factor
    text = "\n".join([header, *(row.format(*each) for each in written.round(7))])
    labels = read(tmp_path / "Results.csv", text, calibrated(tmp_path, size))
    assert field(labels, "x", "y") == {0: POINTS.tolist()} and "box" not in labels.objects[0][0]


def test_imagej_s_boxes_in_microns_of_a_file_in_centimetres(tmp_path):
    summary = [(9, name, 1.1, 1, 1, 1, 1) for name in ("Mean", "SD", "Min", "Max")]
    text = csv(" ,Label,Area,BX,BY,Width,Height", [(1, "a.tif", 26.25, 15, 10, 3.5, 7.5), *summary])
    assert field(read(tmp_path / "r.csv", text, calibrated(tmp_path, (5e-5, 5e-5), "cm")), "box") == {
        0: [[30, 20, 7, 15]]
    }


@pytest.mark.parametrize("header", ["X,Y", "x,y,area,mean"])
def test_bare_positions_that_may_be_in_microns_are_refused(tmp_path, header):
    with pytest.raises(InputError, match="may be in pixels or in um"):
        read(tmp_path / "a.csv", csv(header, POINTS / 2), calibrated(tmp_path, (0.5, 0.5)))


# Stacks


def hyperstack(folder, axes, **reading):
    lengths = [{"T": 2, "Z": 3, "C": 2}[axis] for axis in axes]
    options = {"imagej": True} if axes != "CZ" else {"ome": True, "photometric": "minisblack"}
    tifffile.imwrite(
        folder / "s.tif", np.zeros((*lengths, HEIGHT, WIDTH), np.uint8), metadata={"axes": axes + "YX"}, **options
    )
    return data.load(folder / "s.tif", **reading)


def counted_point(page):
    roi = drawn(ROI_TYPE.POINT, [[5, 7]])
    roi.counters, roi.counter_positions = np.uint8([0]), np.uint32([page])
    return roi


# Each is at the second time point, in the second slice and the first channel: page 9 of 12.
IN_A_STACK = {
    "ImageJ": lambda at: put(at / "r.csv", " ,Label,X,Y,Ch,Slice,Frame\n1,s.tif:c:1/2 z:2/3 - s.tif,5.5,7.5,1,2,2"),
    "napari": lambda at: put(at / "p.csv", "index,axis-0,axis-1,axis-2,axis-3,axis-4\n0,1.0,1.0,0.0,7,5"),
    "napari's layer": lambda at: put(at / "p.csv", "index,axis-0,axis-1,axis-2,axis-3,label\n0,1,1,7,5,1"),
    "centroids": lambda at: put(at / "p.csv", "label,centroid-0,centroid-1,centroid-2,centroid-3\n4,1,0.9,7,5"),
    "boxes": lambda at: put(at / "p.csv", f"label,{','.join(f'bbox-{n}' for n in range(8))}\n4,1,1,6,4,2,2,9,7"),
    "ROI": lambda at: rois(at / "s.zip", boxed(ROI_TYPE.OVAL, 4, 6, 3, 3, c_position=1, z_position=2, t_position=2)),
    "ROI's page": lambda at: rois(at / "s.zip", boxed(ROI_TYPE.OVAL, 4, 6, 3, 3, position=9)),
    "ROI's name": lambda at: rois(at / "s.zip", boxed(ROI_TYPE.OVAL, 4, 6, 3, 3, name="0009-0007-0005")),
    "ROI's points": lambda at: rois(at / "s.zip", counted_point(9)),
    "QuPath": lambda at: put(
        at / "s.geojson",
        json.dumps({"type": "Point", "coordinates": [5.5, 7.5], "plane": {"c": -1, "z": 1, "t": 1}}),
    ),
}


@pytest.mark.parametrize("tool", IN_A_STACK)
@pytest.mark.parametrize(("z", "image"), [("max", 1), ("each", 4)])
def test_labels_find_their_image_in_a_hyperstack(tmp_path, tool, z, image):
    labels = data.read_labels(IN_A_STACK[tool](tmp_path), hyperstack(tmp_path, "TZC", channel=1, z=z))
    assert field(labels, "x", "y") == {image: [[5.5, 7.5]]} and labels.kinds == []


def test_napari_s_axes_are_those_of_the_file(tmp_path):
    text = "index,axis-0,axis-1,axis-2,axis-3\n0,0,2,7,5"
    assert list(read(tmp_path / "p.csv", text, hyperstack(tmp_path, "CZ", channel=1, z="each")).objects) == [2]


def test_an_object_that_is_measured_in_each_channel_or_slice_is_never_counted_twice(tmp_path):
    source = hyperstack(tmp_path, "ZC", channel=1, z="max")
    rows = [(x, y, channel, 1 + at % 3) for channel in (1, 2) for at, (x, y) in enumerate(POINTS)]
    assert field(read(tmp_path / "r.csv", csv("X,Y,Ch,Slice", rows), source), "x", "y") == {0: POINTS.tolist()}
    with pytest.raises(InputError, match="same objects in several slices"):
        read(tmp_path / "r.csv", csv("X,Y,Slice", [(x + z / 2, y, z) for z in (1, 2) for x, y in POINTS]), source)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X,Y,Slice\n5,7,2", "does not give each object's Frame"),
        ("X,Y,Slice,Frame\n5,7,4,1", "a slice that s.tif does not have"),
        ("x,y,slice,frame\n5,7,1,1", "may count from 0 or from 1"),
    ],
)
def test_an_unclear_place_in_a_stack_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / "r.csv", text, hyperstack(tmp_path, "TZ", z="each"))


# EXIF


def photograph(path, stored, orientation):
    """Save it, and return it as it is shown."""
    exif = Image.Exif()
    exif[274] = orientation
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(stored).save(path, exif=exif)
    return np.asarray(ImageOps.exif_transpose(Image.open(path)))


def write(format, folder, mask):
    """Labels of the one rectangle in `mask`, and its box."""
    rows, columns = np.nonzero(mask)
    box = [int(each) for each in (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)]
    height, width = mask.shape
    if format == "COCO":
        file = coco({"a": [(*box, 0)]})
        file["images"][0] |= {"width": width, "height": height}
        file["annotations"][0]["segmentation"] = [np.ravel(ring(*box)).tolist()]
        put(folder / "c.json", json.dumps(file))
    elif format == "VOC":
        put(folder / "a.xml", voc([(*box, 0)]).replace(">60</width><height>40", f">{width}</width><height>{height}"))
    elif format == "GeoJSON":
        put(folder / "a.geojson", json.dumps([feature("Polygon", [ring(*box)])]))
    elif format == "CSV":
        put(folder / "a.csv", csv("left,top,width,height", [box]))
    else:
        put(folder / "a.png", mask)
    return box


STORED = np.uint8(painted([(44, 1, 15, 9, 0)]) > 0)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("format", ["COCO", "VOC", "GeoJSON", "CSV", "mask"])
def test_labels_from_before_and_after_the_turn_agree(tmp_path, format, orientation):
    # Labels that claim no size show their frame only if they would lie outside in the other.
    frames = ["before", "after"] if orientation in (5, 6) or format in ("COCO", "VOC", "mask") else ["before"]
    shown = photograph(tmp_path / "images" / "a.png", STORED, orientation)
    write(format, tmp_path / "before", STORED)
    box = write(format, tmp_path / "after", shown)
    for frame in frames:
        (item,) = data.read_labels(tmp_path / frame, data.load(tmp_path / "images")).objects[0]
        assert item["box"] == box and (item["x"], item["y"]) == (box[0] + box[2] / 2, box[1] + box[3] / 2)
        assert "mask" not in item or (rle.decode(item["mask"]) == shown).all()


@pytest.mark.parametrize("orientation", [2, 3, 4])
def test_one_image_shows_how_a_tool_treats_the_others(tmp_path, orientation):
    photograph(tmp_path / "images" / "b.png", STORED, 6)
    box = write("CSV", tmp_path / "upright", photograph(tmp_path / "images" / "a.png", STORED, orientation))
    file = coco({name: [(44, 1, 15, 9, 0)] for name in "ab"})
    assert field(read(tmp_path / "c.json", file, data.load(tmp_path / "images")), "box")[0] == [box]


@pytest.mark.parametrize(("format", "orientation"), [("YOLO", 6), ("COCO", 3), ("mask", 3), ("CSV", 8)])
def test_labels_that_do_not_show_their_frame_are_refused(tmp_path, format, orientation):
    photograph(tmp_path / "images" / "a.png", STORED, orientation)
    if format == "YOLO":
        put(tmp_path / "labels" / "a.txt", yolo([(44, 1, 15, 9, 0)]))
    else:
        write(format, tmp_path / "labels", STORED[:, ::-1])
    with pytest.raises(InputError, match=f"a.png is shown rotated by .*EXIF orientation {orientation}.*auto-orient"):
        data.read_labels(tmp_path / "labels", data.load(tmp_path / "images"))


def test_a_mask_beside_a_turned_image_is_turned_too(tmp_path):
    shown = photograph(tmp_path / "a.png", STORED, 6)
    put(tmp_path / "a_mask.png", STORED)
    np.testing.assert_array_equal(data.load(tmp_path).masks, [shown])
