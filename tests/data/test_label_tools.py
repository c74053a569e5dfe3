"""Labels as ImageJ, QuPath, labelme, CVAT, Label Studio, Roboflow and Ultralytics write them."""

import base64
import io
import json
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as rle
from roifile import ROI_TYPE, ImagejRoi, roiwrite
from test_annotations import BOXES, HEIGHT, TRUTH, WIDTH, coco, field, images_in, kinds, put, voc, yolo

from probvc import InputError, data, metrics
from probvc.data.labels.annotations.geometry import from_patch
from probvc.tables.coco import Coco

ROWS, COLUMNS = np.mgrid[:HEIGHT, :WIDTH] + 0.5
PATCH = np.array([[0, 1, 1], [1, 1, 0]], bool)
PATCHED = np.pad(PATCH, ((7, HEIGHT - 9), (20, WIDTH - 23)))


@pytest.fixture
def source(tmp_path):
    return images_in(tmp_path / "images")


def ring(x, y, width, height):
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]]


def filled(x, y, width, height):
    return (abs(COLUMNS - x - width / 2) < width / 2) & (abs(ROWS - y - height / 2) < height / 2)


def assert_mask(item, expected, wrong_pixels=0):
    assert (rle.decode(item["mask"]) != expected).sum() <= wrong_pixels


def read(path, content, source):
    return data.read_labels(put(path, content if isinstance(content, str | bytes) else json.dumps(content)), source)


@given(arrays(bool, (4, 3)), st.integers(-5, 6), st.integers(-5, 5))
def test_a_patch_s_runs_are_those_of_pycocotools(patch, left, top):
    whole = np.zeros((20, 20), np.uint8)
    whole[5 + top : 9 + top, 5 + left : 8 + left] = patch
    expected = rle.encode(np.asfortranarray(whole[5:9, 5:10]))["counts"].decode()
    assert from_patch(patch, left, top, (4, 5))["mask"]["counts"] == expected


# ImageJ


def boxed(kind, x, y, width, height, **more):
    return ImagejRoi(roitype=kind, left=x, top=y, right=x + width, bottom=y + height, **more)


def drawn(kind, points):
    roi = ImagejRoi.frompoints(np.array(points))
    roi.roitype = kind
    return roi


def composite(*rings):
    path = [each for corners in rings for each in (*np.c_[[0, 1, 1, 1], corners[:4]].ravel(), 4)]
    return boxed(ROI_TYPE.RECT, 0, 0, 1, 1, shape_roi_size=len(path), multi_coordinates=np.float32(path))


def rois(path, *each):
    path.parent.mkdir(parents=True, exist_ok=True)
    roiwrite(path, each, name=[f"r{at}" for at in range(len(each))])
    return path


def test_imagej_shapes(tmp_path, source):
    path = rois(
        tmp_path / "a.zip",
        boxed(ROI_TYPE.RECT, 0, 4, 10, 6, group=2),
        boxed(ROI_TYPE.OVAL, 30, 20, 20, 10),
        drawn(ROI_TYPE.POLYGON, ring(12, 1, 5, 4)),
        drawn(ROI_TYPE.FREEHAND, ring(20.25, 1.25, 5, 4)),
        composite(ring(2, 20, 12, 12), ring(5, 23, 4, 4)),
        drawn(ROI_TYPE.POINT, [[55, 3], [57, 8]]),
        ImagejRoi(roitype=ROI_TYPE.LINE, x1=1, y1=38, x2=20, y2=38),
    )
    labels = data.read_labels(path, source)
    rectangle, oval, polygon, freehand, holed, *points = labels.objects[0]
    assert (rectangle["box"], rectangle["kind"], oval["box"]) == ([0, 4, 10, 6], "2", [30, 20, 20, 10])
    assert_mask(oval, np.hypot((COLUMNS - 40) / 10, (ROWS - 25) / 5) < 1, wrong_pixels=6)
    assert_mask(polygon, filled(12, 1, 5, 4))
    assert_mask(holed, filled(2, 20, 12, 12) & ~filled(5, 23, 4, 4))
    assert freehand["box"] == [20.25, 1.25, 5, 4] and [(p["x"], p["y"]) for p in points] == [(55.5, 3.5), (57.5, 8.5)]
    assert "1 line" in labels.notes[0] and labels.format == "ImageJ ROIs"
    json.dumps(labels.objects)


@pytest.mark.parametrize(
    "name",
    ["{}.zip", "{}_rois.zip", "{}.png.zip", "RoiSet_{}.zip", "{}/RoiSet.zip", "{}_rois/00{}-0010.roi", "{}/cell{}.roi"],
)
def test_imagej_sets_find_their_images(tmp_path, source, name):
    for image in "ab":
        for at, (*box, _) in enumerate(TRUTH[image]):
            path = tmp_path / "labels" / name.format(image, 10 + at)
            path.parent.mkdir(parents=True, exist_ok=True)
            boxed(ROI_TYPE.RECT, *box).tofile(path, name=f"r{at}")
    assert field(data.read_labels(tmp_path / "labels", source), "box") | {2: []} == BOXES


def test_a_nameless_set_is_for_the_only_image(tmp_path, source):
    path = rois(tmp_path / "RoiSet.zip", composite(*(ring(x, 5, 4, 4) for x in (1, 11, 21))))
    with pytest.raises(InputError, match="does not say which image"):
        data.read_labels(path, source)
    # Create Selection makes one ROI of all the objects in a mask.
    labels = data.read_labels(path, data.load(tmp_path / "images" / "b.png"))
    assert field(labels, "box") == {0: [[x, 5, 4, 4] for x in (1, 11, 21)]}


# QuPath


def feature(kind, coordinates, **properties):
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


@pytest.mark.parametrize("name", ["a.geojson", "a.png - detections.json"])
def test_qupath_shapes(tmp_path, source, name):
    features = [
        feature("Polygon", [ring(2, 20, 12, 12), ring(5, 23, 4, 4)], classification={"name": "Tumor"}),
        feature("MultiPolygon", [[ring(20, 2, 4, 4)], [ring(26, 2, 4, 4)]], classification={"names": ["CD3", "CD8"]}),
        feature("MultiPoint", [[50, 3], [52, 9]]),
        feature("Polygon", [ring(36, 16, 16, 16)], objectType="cell")
        | {"nucleusGeometry": {"type": "Polygon", "coordinates": [ring(40, 20, 6, 6)]}},
        feature("Polygon", [ring(0, 0, 9, 9)], classification={"name": "Ignore*"}),
    ]
    content = {"type": "FeatureCollection", "features": features} if "geo" in name else features
    labels = read(tmp_path / name, content, source)
    holed, pair, *_ = labels.objects[0]
    assert_mask(holed, filled(2, 20, 12, 12) & ~filled(5, 23, 4, 4))
    assert_mask(pair, filled(20, 2, 4, 4) | filled(26, 2, 4, 4))
    assert field(labels, "x", "y") == {0: [[8, 26], [25, 4], [50, 3], [52, 9], [43, 23], [4.5, 4.5]]}
    assert labels.kinds == ["CD3: CD8", "Tumor"] and field(labels, "crowd")[0] == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("form", ["flat", "nested", "annotations"])
def test_only_what_lies_in_a_parent_annotation_is_scored(tmp_path, source, form):
    role = "annotation" if form == "annotations" else "detection"
    cells = [feature("Polygon", [ring(x, 6, 4, 4)], objectType=role) for x in (6, 16, 26)]
    children = {"childObjects": cells} if form == "nested" else {}
    parent = feature("Polygon", [[[4, 4], [50, 4], [4, 38], [4, 4]]], objectType="annotation", **children)
    true = read(tmp_path / "a.geojson", [parent] + cells * (not children), source).objects[0]
    # Two of the cells; a mistake in the triangle; and two objects outside it, of which one is in its box.
    found = [{"x": x, "y": y} for x, y in [(8, 8), (18, 8), (9, 25), (45, 33), (57, 20)]]
    assert metrics.score_centres([found], [true], radius=3) == metrics.Detection(1, 3, 3, 2, 0)
    boxes = [{"box": [x, y, 4, 4], "probability": y / 40} for x, y in [(6, 6), (16, 6), (26, 6), (43, 31), (55, 18)]]
    assert metrics.average_precision([boxes], [true]).mean == pytest.approx(1)


# labelme, CVAT and Label Studio


def test_labelme_shapes(tmp_path, source):
    Image.fromarray(np.uint8(PATCH)).save(png := io.BytesIO(), "PNG")
    shapes = [
        {"shape_type": "rectangle", "points": [[10, 10], [0, 4]]},
        {"shape_type": "circle", "points": [[40, 20], [43, 24]]},
        {"shape_type": "polygon", "points": ring(2, 20, 4, 4), "group_id": 0},
        {"shape_type": "polygon", "points": ring(8, 20, 4, 4), "group_id": 0},
        {"shape_type": "point", "points": [[3, 21]], "group_id": 0},
        {"shape_type": "mask", "points": [[20, 7], [22, 8]], "mask": base64.b64encode(png.getvalue()).decode()},
        {"shape_type": "point", "points": [[50, 3]], "label": "__ignore__"},
    ]
    size = {"imageHeight": HEIGHT, "imageWidth": WIDTH}
    shapes = [{"label": "cell", "group_id": None} | each for each in shapes]
    put(tmp_path / "x" / "1.json", json.dumps({"shapes": shapes, "imagePath": "..\\images\\a.png"} | size))
    put(tmp_path / "x" / "c.json", json.dumps({"shapes": [], "imagePath": "old.png"} | size))
    labels = data.read_labels(tmp_path / "x", source)
    box, circle, pair, mask, ignored = labels.objects[0]
    assert [each["box"] for each in (box, circle, pair)] == [[0, 4, 10, 6], [35, 15, 10, 10], [2, 20, 10, 4]]
    assert_mask(pair, filled(2, 20, 4, 4) | filled(8, 20, 4, 4))
    assert_mask(mask, PATCHED)
    assert ignored["crowd"] and labels.kinds == ["cell"] and labels.objects[2] == []


def test_cvat_s_xml(tmp_path, source):
    text = """<?xml version="1.0" encoding="utf-8"?><annotations><version>1.1</version><meta/>
      <image id="0" name="a.png" width="60" height="40"><tag label="good"/>
        <box label="cell" xtl="0.00" ytl="4.00" xbr="10.00" ybr="10.00"/>
        <box label="cell" xtl="30" ytl="20" xbr="40" ybr="24" rotation="90.00"/>
        <ellipse label="cell" cx="50" cy="20" rx="6" ry="3"/>
        <polygon label="dust" points="2.00,20.00;6.00,20.00;6.00,24.00;2.00,24.00"/>
        <mask label="cell" rle="1, 4, 1" left="20" top="7" width="3" height="2"/>
        <points label="cell" points="50.00,3.00;52.00,9.00"/>
      </image><image id="1" name="c.png" width="60" height="40"/></annotations>"""
    labels = read(tmp_path / "annotations.xml", text, source)
    boxes = [[0, 4, 10, 6], [33, 17, 4, 10], [44, 17, 12, 6], [2, 20, 4, 4], [20, 7, 3, 2], None, None]
    assert [each.get("box") for each in labels.objects[0]] == boxes and labels.objects[2] == []
    assert_mask(labels.objects[0][4], PATCHED)


def test_cvat_s_masks_are_objects_and_real_crowds_are_not(tmp_path, source):
    mask = {"image_id": 0, "category_id": 1, "iscrowd": 1}
    mask["segmentation"] = {"size": [HEIGHT, WIDTH], "counts": [45, 3, HEIGHT * WIDTH - 48]}
    attributes = {"attributes": {"occluded": False}}, {}, {"attributes": {"occluded": False, "is_crowd": True}}
    labels = read(tmp_path / "c.json", coco() | {"annotations": [mask | each for each in attributes]}, source)
    assert field(labels, "crowd")[0] == [0, 1, 1]


@pytest.mark.parametrize(
    "signature",
    [
        "<source><database>Unknown</database><annotation>Unknown</annotation><image>Unknown</image></source>",
        "<owner><flickrid>NULL</flickrid><name>Label Studio</name></owner>",
    ],
)
def test_the_voc_of_cvat_and_label_studio_counts_from_zero(tmp_path, source, signature):
    text = voc(TRUTH["b"], first=0).replace("<size>", signature + "<size>")
    assert field(read(tmp_path / "b.xml", text, source), "box") == {1: BOXES[1]}


def brush(mask):
    """Label Studio's bits: a header, a first run of separate values, and then a repeated value for each pixel."""
    first, *rest = 255 * mask.ravel()
    bits = f"{4 * mask.size:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}" + f"000{3:03b}" + f"{first:08b}" * 4
    bits += "".join(f"100{3:03b}{value:08b}" for value in rest)
    return [int(bits[at : at + 8].ljust(8, "0"), 2) for at in range(0, len(bits), 8)]


@pytest.mark.parametrize("minimal", [False, True])
def test_label_studio_s_json(tmp_path, source, minimal):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    values = [
        {"x": 0, "y": 10, "width": 25, "height": 15, "rotation": 0, "rectanglelabels": ["cell"]},
        {"x": 50, "y": 50, "width": 10, "height": 10, "rotation": 90, "rectanglelabels": ["cell"]},
        {"x": 75, "y": 50, "radiusX": 10, "radiusY": 5, "rotation": 0, "ellipselabels": ["cell"]},
        {"points": [[5, 50], [10, 50], [10, 60]], "polygonlabels": ["dust"]},
        {"format": "rle", "rle": brush(PATCHED), "brushlabels": ["cell"]},
        {"x": 90, "y": 5, "width": 0.3, "keypointlabels": ["cell"]},
    ]
    images = "/data/upload/1/3fa9c1d2-a.png", "/data/local-files/?d=my%20images/c.png", "https://x.test/d.png?key=1"
    if minimal:
        rows = {"annotation_id": 1, "label": [each | size for each in values]}, {"annotation_id": 2}, {}
        tasks = [row | {"image": image} for row, image in zip(rows, images, strict=True)]
    else:
        results = [{"id": f"r{at}", "value": each} | size for at, each in enumerate(values)]
        done = [{"result": []}, {"result": results, "ground_truth": True}], [{"result": []}]
        done += ([{"result": [], "was_cancelled": True}],)
        tasks = [{"data": {"image": image}, "annotations": each} for image, each in zip(images, done, strict=True)]
    labels = read(tmp_path / "project-1.json", tasks, source)
    boxes = [[0, 4, 15, 6], [26, 20, 4, 6], [39, 18, 12, 4], [3, 20, 3, 4], [20, 7, 3, 2], None]
    assert [each.get("box") for each in labels.objects[0]] == boxes and labels.kinds == ["cell", "dust"]
    assert_mask(labels.objects[0][4], PATCHED)
    assert list(labels.objects) == [0, 2] and labels.objects[0][5]["x"] == 54


@pytest.mark.parametrize(
    "stem", ["3fa9c1d2-well_1", "3fa9c1d2__well%20%281%29", "well_1_png.rf.0123456789abcdef0123456789abcdef"]
)
def test_names_that_web_tools_have_changed(tmp_path, stem):
    source = images_in(tmp_path / "images", ["20240101-x", "well (1)"])
    put(tmp_path / "yolo" / f"{stem}.txt", yolo(TRUTH["b"]))
    put(tmp_path / "yolo" / "20240102-x.txt", yolo(TRUTH["a"]))  # a date is no prefix
    put(tmp_path / "voc" / f"{stem}.xml", voc(TRUTH["b"]))
    put(tmp_path / "coco" / "result.json", json.dumps(coco({f"images/{stem}": TRUTH["b"]})))
    for folder in "yolo", "voc", "coco":
        assert field(data.read_labels(tmp_path / folder, source), "box") == {1: BOXES[1]}


# Ultralytics and Roboflow


@pytest.mark.parametrize("tail", ["", "0.93", "1", "{id}", "0.93 {id}", "0.93 1"])
@pytest.mark.parametrize("form", ["box", "outline", "triangle", "1 point", "3 points", "flags", "scores"])
def test_what_ultralytics_appends_is_no_part_of_the_shape(tmp_path, source, form, tail):
    for name in "ab":
        lines = []
        for at, (x, y, w, h, _) in enumerate(TRUTH[name], start=1):
            box = [(x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT]
            corners = np.divide(ring(x, y, w, h)[:4], (WIDTH, HEIGHT))
            points = (corners[:3] + box[:2]) / 2
            shares = {
                "box": box,
                "outline": corners.ravel(),
                "triangle": corners[:3].ravel(),
                "1 point": [*box, *points[0]],
                "3 points": [*box, *points.ravel()],
                "flags": [*box, *points[0], 2, 0, 0, 0, *points[2], 1],
                "scores": [*box, *np.c_[points, [0.9, 0.8, 0.3]].ravel()],
            }[form]
            lines.append(" ".join(["0", *(f"{each:.7g}" for each in shares), tail.format(id=at)]))
        put(tmp_path / "labels" / f"{name}.txt", "\n".join(lines))
    assert field(data.read_labels(tmp_path / "labels", source), "box") | {2: []} == BOXES


@pytest.mark.parametrize(("classes", "expected"), [([1], [1, 1]), ([1, 2], [1, 2])])
def test_results_never_get_roboflow_s_unused_category(tmp_path, source, classes, expected):
    file = coco({"a": [(1, 1, 5, 5, each - 1) for each in classes]})
    names = {1: "cells", 2: "dust"}
    file["categories"] = [{"id": each, "name": names[each]} for each in classes] + [{"id": 0, "name": "cells"}]
    results = Coco(False, False, read(tmp_path / "_annotations.coco.json", file, source))
    objects = [{"box": [1, 1, 5, 5], "probability": 1, "kind": kind} for kind in names.values()]
    results.add(0, {"image": "a.png", "width": WIDTH, "height": HEIGHT, "objects": objects}, np.zeros((1, 1), int))
    results.write(tmp_path / "out.json", list(names.values()))
    assert [each["category_id"] for each in json.loads((tmp_path / "out.json").read_text())["annotations"]] == expected


# What is not scored


def test_ignored_points_void_areas_and_objects_outside_do_not_count(tmp_path, source):
    rows = "file,x,y,class\n" + "".join(f"a,{x},5,cell\n" for x in (5, 15, 25, 35, 75)) + "a,30,30,dust"
    true = data.read_labels(put(tmp_path / "p.csv", rows), source, ignore=["dust"]).objects[0]
    found = [{"x": x, "y": y} for x, y in [(5, 5), (32, 32), (50, 30)]]
    assert metrics.score_centres([found], [true], radius=4) == metrics.Detection(1, 2, 4, 1, 2)

    mask = np.uint8(255 * (filled(25, 25, 12, 12) | filled(0, 0, 10, 10)))
    mask[2:8, 2:8] = 1
    labels = data.read_labels(put(tmp_path / "a_mask.png", mask), source)
    assert metrics.score_centres([found], [labels.objects[0]], radius=4) == metrics.Detection(1, 2, 1, 1, 1)
    assert kinds(labels) == ["", ""]


def zipped(name, content, declared=None):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
        archive.infolist()[0].file_size = declared or len(content)
    return file.getvalue()


OVAL = boxed(ROI_TYPE.OVAL, 1, 1, 5, 5).tobytes()
ENTITIES = "".join(f'<!ENTITY e{at + 1} "{f"&e{at};" * 10}">' for at in range(9))
IMAGE = '<annotations><image name="a.png" width="60" height="40">{}</image></annotations>'
TASK = {"data": {"image": "a.png"}, "annotations": [{"result": []}]}
POINT = {"original_width": WIDTH, "original_height": HEIGHT, "value": {"x": 5, "y": 5}}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.zip", b"PK nothing", "not a zip file"),
        ("a.zip", zipped("annotations.xml", b"<a/>"), "unpack it first"),
        ("a.zip", zipped("1.roi", OVAL, declared=2**31 - 9), "past probvc's limit"),
        ("a.zip", zipped("1.roi", bytes(10**6), declared=64), "cannot read the labels"),
        ("a.roi", OVAL[:20], "too short"),
        ("a.roi", OVAL[:6] + struct.pack(">Bx4hH", 0, 1, 1, 5, 5, 60000) + OVAL[18:], "cannot read the labels"),
        ("a.roi", ImagejRoi(roitype=ROI_TYPE.LINE, x2=5).tobytes(), "has 1 line; mark the objects with"),
        ("a.geojson", "[" * 10**5, "cannot read the labels"),
        ("a.geojson", [feature("Polygon", [[[0, 0], [None, 1], [2, 2]]])], "not a number"),
        ("a.geojson", [feature("Polygon", [ring(9e8, 9e8, 5, 5), ring(0, 0, 1e12, 1e12)])], "outside the images"),
        ("t.xml", f'<!DOCTYPE a [<!ENTITY e0 "ha">{ENTITIES}]><annotations>&e9;</annotations>', "amplification"),
        ("t.xml", '<!DOCTYPE a [<!ENTITY e SYSTEM "b.txt">]><annotations>&e;</annotations>', "undefined entity"),
        ("t.xml", "<annotations><track/></annotations>", "CVAT for images"),
        ("t.xml", IMAGE.format('<mask rle="0, 1000000000000" left="0" top="0" width="1e6" height="1e6"/>'), "limit"),
        ("t.json", [TASK | {"annotations": [{"result": []}, {"result": [POINT]}]}], "several annotations that differ"),
        ("t.json", [TASK | {"annotations": [{"result": [POINT | {"value": {"rle": [255] * 9}}]}]}], "not of 60 x 40"),
        ("a.json", {"imagePath": "a", "shapes": [{"label": "c", "points": [[1]]}]}, "cannot read the labels"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_bad_files_get_one_clear_message(tmp_path, source, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, content, source)
