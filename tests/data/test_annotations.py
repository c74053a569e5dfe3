"""`read_labels`: the same objects in every format, and in files as people really save them."""

import json

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as rle

from probvc import InputError, data, metrics
from probvc.data.labels.annotations.geometry import from_label_image

HEIGHT, WIDTH = 40, 60
KINDS = ["red cell", "Plättchen"]
# Each object's box and class. c.png is labelled as empty, and d.png is not labelled.
TRUTH = {"a": [(0, 4, 10, 6, 0), (30, 20, 7, 15, 1)], "b": [(45, 1, 15, 9, 0)], "c": []}
BOXES = {0: [[0, 4, 10, 6], [30, 20, 7, 15]], 1: [[45, 1, 15, 9]], 2: []}
CENTRES = {0: [[5, 7], [33.5, 27.5]], 1: [[52.5, 5.5]], 2: []}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def images_in(folder, names="abcd"):
    for name in names:
        put(folder / f"{name}.png", np.full((HEIGHT, WIDTH), 9, np.uint8))
    return data.load(folder)


@pytest.fixture
def source(tmp_path):
    return images_in(tmp_path / "images")


def coco(truth=TRUTH):
    return {
        "images": [{"id": at, "file_name": f"{n}.png", "width": WIDTH, "height": HEIGHT} for at, n in enumerate(truth)],
        "categories": [{"id": at + 1, "name": kind} for at, kind in enumerate(KINDS)],
        "annotations": [
            {"image_id": at, "category_id": kind + 1, "bbox": box}
            for at, objects in enumerate(truth.values())
            for *box, kind in objects
        ],
    }


def voc(objects, first=1, filename="", more=""):
    boxes = (
        f"<object><name>{KINDS[kind]}</name>{more}<bndbox><xmin>{x + first}</xmin><ymin>{y + first}</ymin>"
        f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
        for x, y, w, h, kind in objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f'<?xml version="1.0"?>\n<annotation><filename>{filename}</filename>{size}{"".join(boxes)}</annotation>'


def yolo(objects):
    shares = ((kind, np.divide([x + w / 2, y + h / 2, w, h], [WIDTH, HEIGHT] * 2)) for x, y, w, h, kind in objects)
    return "".join(f"{kind} {' '.join(f'{share:.6f}' for share in each)}\n" for kind, each in shares)


def painted(objects):
    labels = np.zeros((HEIGHT, WIDTH), np.uint16)
    for number, (x, y, w, h, _) in enumerate(objects, start=300):
        labels[y : y + h, x : x + w] = number
    return labels


def table(header, row):
    lines = [row(f"{name}.png", *each[:4], KINDS[each[4]]) for name in TRUTH for each in TRUTH[name]]
    return "\n".join([header, *(",".join(map(str, line)) for line in lines), "c.png"]) + "\n"


def write(format, folder, encode=str.encode):
    """Write TRUTH, and return the path to pass."""
    if format == "COCO":
        return put(folder / "truth.json", encode(json.dumps(coco(), ensure_ascii=False, indent=1)))
    if format == "CSV":
        text = table("file,xmin,ymin,xmax,ymax,class", lambda n, x, y, w, h, kind: (n, x, y, x + w, y + h, kind))
        return put(folder / "boxes.csv", encode(text))
    if format == "points":
        text = table("image,x,y,label", lambda n, x, y, w, h, kind: (n, x + w / 2, y + h / 2, kind))
        return put(folder / "points.csv", encode(text))
    for name, objects in TRUTH.items():
        if format == "Pascal VOC":
            put(folder / f"{name}.xml", encode(voc(objects)))
        elif format == "YOLO":
            put(folder / f"{name}.txt", encode(yolo(objects)))
            put(folder / "classes.txt", encode("\n".join(KINDS)))
        else:
            put(folder / f"{name}_mask.png", painted(objects))
    return folder


def field(labels, *keys):
    pick = (lambda each: each[keys[0]]) if len(keys) == 1 else lambda each: [each[key] for key in keys]
    return {at: np.array([*map(pick, objects)], float).round(3).tolist() for at, objects in labels.objects.items()}


def kinds(labels):
    return [each["kind"] for objects in labels.objects.values() for each in objects]


FORMATS = ["COCO", "Pascal VOC", "YOLO", "CSV", "label images"]
ENCODINGS = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize(("folder", "encoding"), [("labels", "plain"), ("images", "windows"), ("labels", "utf-16")])
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_same_objects(tmp_path, source, format, folder, encoding):
    path = write(format, tmp_path / folder, ENCODINGS[encoding])
    labels = data.read_labels(path, data.load(tmp_path / "images"))
    assert (labels.format, labels.unmatched) == (format, [])
    assert field(labels, "box") == BOXES and field(labels, "x", "y") == CENTRES
    assert kinds(labels) == ([""] * 3 if format == "label images" else [KINDS[0], KINDS[1], KINDS[0]])
    json.dumps(labels.objects)


def test_every_format_gives_the_same_scores(tmp_path, source):
    # At exactly the radius from a centre; just beyond it; a double; and one in the empty image.
    points = [[(5, 13), (33.5, 33.6)], [(52, 5), (53, 6)], [(9, 9)]]
    found = [[{"x": x, "y": y} for x, y in each] for each in points]
    for format in *FORMATS, "points":
        true = list(data.read_labels(write(format, tmp_path / format), source).objects.values())
        assert metrics.score_centres(found, true, radius=6) == metrics.Detection(3, 5, 3, 2, 2), format
        if format != "points":  # the first box's half diagonal is 5.8, and the second's 8.3
            assert metrics.score_centres(found[:1], true[:1]) == metrics.Detection(1, 2, 2, 1, 0), format


@pytest.mark.parametrize("format", FORMATS)
def test_labels_of_no_image_are_named(tmp_path, format, caplog):
    path = write(format, tmp_path / "labels")
    labels = data.read_labels(path, images_in(tmp_path / "some", "acd"))
    assert list(labels.objects) == [0, 1] and [name[0] for name in labels.unmatched] == ["b"]
    assert "1 name matching no image, or several: b" in caplog.text
    with pytest.raises(InputError, match=r"fit none of these images \(x.png, y.png\). They name a"):
        data.read_labels(path, images_in(tmp_path / "others", "xy"))


@pytest.mark.parametrize("layout", ["{role}/{split}", "{split}/{role}"])
@pytest.mark.parametrize("format", FORMATS)
def test_splits_that_name_their_images_alike_keep_their_own_labels(tmp_path, format, layout):
    for split in "train", "val":
        images_in(tmp_path / "set" / layout.format(role="images", split=split))
    path = write(format, tmp_path / "set" / layout.format(role="labels", split="val"))
    for each in path, tmp_path / "set":
        assert field(data.read_labels(each, data.load(tmp_path / "set", "validation")), "box") == BOXES
    with pytest.raises(InputError, match="fit none"):
        data.read_labels(path, data.load(tmp_path / "set" / layout.format(role="images", split="train")))


def test_a_file_named_after_a_split_is_for_that_split(tmp_path):
    for split in "train", "val":
        images_in(tmp_path / split)
    path = put(tmp_path / "annotations" / "instances_val2017.json", json.dumps(coco()))
    assert list(data.read_labels(path, data.load(tmp_path)).objects) == [4, 5, 6]


def test_coco_outlines_runs_and_crowds(tmp_path, source):
    mask = np.asfortranarray(painted(TRUTH["b"]) > 0, np.uint8)
    packed = rle.encode(mask) | {"counts": rle.encode(mask)["counts"].decode()}
    runs = {"size": [HEIGHT, WIDTH], "counts": [45 * 40 + 1, *[9, 31] * 14, 9, 30]}
    outlines = [[45, 1, 60, 1, 60, 10, 45, 10]], [45, 1, 60, 1, 60, 10, 45, 10], packed, runs
    file = coco()
    file["annotations"] = [{"image_id": "1", "category_id": 1.0, "segmentation": each} for each in outlines]
    file["annotations"][-1]["iscrowd"] = 1
    file["annotations"] += [{"image_id": 1, "category_id": 1, "bbox": []}, {"image_id": 9, "bbox": [1, 1, 1, 1]}]
    labels = data.read_labels(put(tmp_path / "c.json", json.dumps(file)), source)
    assert field(labels, "box")[1] == BOXES[1] * 4 and field(labels, "crowd")[1] == [0, 0, 0, 1]
    assert [each["mask"] for each in labels.objects[1]] == [packed] * 4
    assert labels.unmatched == ["image_id 9"] and "1 annotation with no box" in labels.notes[0]


def test_ignored_classes_are_crowds_and_classes_have_one_spelling(tmp_path, source):
    path = put(tmp_path / "p.csv", "file,x,y,class\na,1,2,Cell\na,3,4,cell \nb,5,6,Dust\nb,7,8,'=A1\n")
    labels = data.read_labels(path, source, ignore=["dust"])
    assert kinds(labels) == ["Cell", "Cell", "Dust", "=A1"] and labels.kinds == ["=A1", "Cell"]


def test_voc_from_zero_with_stale_names_and_difficult_objects(tmp_path, source):
    put(tmp_path / "x" / "a.xml", voc(TRUTH["a"], first=0, filename="b.png"))
    put(tmp_path / "x" / "0001.xml", voc(TRUTH["b"], first=0, filename="B.JPG", more="<difficult>1</difficult>"))
    put(tmp_path / "x" / "c.xml", voc([]))
    labels = data.read_labels(tmp_path / "x", source)
    assert field(labels, "box") == BOXES and field(labels, "crowd") == {0: [0, 0], 1: [1], 2: []}


@pytest.mark.parametrize("names", ["names: [no, '007']", "nc: 2\nnames:\n  0: no\n  1: 007\n"])
def test_yolo_outlines_scores_and_yaml(tmp_path, source, names):
    put(tmp_path / "data.yaml", names)
    put(tmp_path / "labels" / "README.txt", "Made on Monday")
    put(tmp_path / "labels" / "a.txt", "1 0.75 0.025 1 0.025 1 0.25 0.75 0.25\n\n0.0\t0,5 0,5 0,1 0,1 0,93")
    labels = data.read_labels(tmp_path / "labels", source)
    assert field(labels, "box") == {0: [[45, 1, 15, 9], [27, 18, 6, 4]]} and kinds(labels) == ["007", "no"]
    assert rle.area(labels.objects[0][0]["mask"]) == 15 * 9 and not labels.unmatched


def corners(n, x, y, w, h, kind):
    return n, x, y, x + w, y + h, kind


def sized(n, x, y, w, h, kind):
    return n, x, y, w, h, kind


def centred(n, x, y, w, h, kind):
    return n, x + w / 2, y + h / 2, w, h, kind


def point(n, x, y, w, h, kind):
    return n, x + w / 2, y + h / 2, kind


TABLES = {
    "x1": table("path,x1,y1,x2,y2,label", lambda n, *rest: corners(f"C:\\My data\\{n.upper()}", *rest)),
    "tensorflow": table(
        "filename,width,height,xmin,ymin,xmax,ymax,class", lambda n, *rest: (n, 60, 40, *corners(n, *rest)[1:])
    ),
    "makesense": table("image_name,bbox_x,bbox_y,bbox_width,bbox_height,label_name", sized),
    "corner": table("image,x,y,w,h,type", sized),
    "centre": table("image,x,y,width,height,type", centred),
    "cx": table("Image ID,x_center,y_center,width,height,species", lambda n, *rest: centred(n[0], *rest)),
    "image size": table("image,x,y,width,height,kind", lambda *row: (*point(*row)[:3], 60, 40, row[-1])),
    "imagej": table("Label,BX,BY,Width,Height,Type", lambda n, *rest: sized(f"{n}:0007-0005", *rest)),
    "qupath": table("Image,Centroid X px,Centroid Y px,Classification", point).replace(",", "\t"),
    "skimage": table("file,bbox-0,bbox-1,bbox-2,bbox-3,class", lambda n, x, y, w, h, k: (n, y, x, y + h, x + w, k)),
    "german": table("Datei,X (px),Y (px),Class", point).replace(",", ";").replace(".5", ",5").replace(".0", ",0"),
    "titles": "Counts of May\n\n" + table("file,x,y,class\n,px,px,", point) + ",,,\n",
    "dashes": table("file,x,y,class\n,-,-,", point).replace("red cell", "red cell\0").replace("ä", "a\u0308"),
    "r": table('"file","x","y","class"', lambda *row: (7, *point(*row))).replace("\nc.png", "\n8,c.png,NA,NA,NA"),
}


@pytest.mark.parametrize("tool", TABLES)
def test_tables_as_tools_write_them(tmp_path, source, tool):
    labels = data.read_labels(put(tmp_path / "t.csv", TABLES[tool]), source)
    assert field(labels, "x", "y") == CENTRES and kinds(labels) == [KINDS[0], KINDS[1], KINDS[0]]


def test_a_table_for_each_image_and_pages_of_a_stack(tmp_path, source):
    put(tmp_path / "p" / "a.csv", "index,axis-0,axis-1\n0,6.5,4.5\n1,27,33\n")  # napari: rows first, centres at 0
    put(tmp_path / "p" / "b.csv", " ,Area,X,Y\n1,0,52.5,5.5\n")
    put(tmp_path / "p" / "c.csv", "x,y\n")
    assert field(data.read_labels(tmp_path / "p", source), "x", "y") == CENTRES

    tifffile.imwrite(tmp_path / "s.tif", np.zeros((3, HEIGHT, WIDTH), np.uint8), photometric="minisblack")
    tifffile.imwrite(tmp_path / "m.tif", np.stack([*map(painted, TRUTH.values())]), photometric="minisblack")
    stack = data.load(tmp_path / "s.tif")
    assert field(data.read_labels(tmp_path / "m.tif", stack), "box") == BOXES
    for text in "X,Y,Slice\n5,7,2\n", "index,axis-0,axis-1,axis-2\n0,1.0,6.5,4.5\n":
        assert field(data.read_labels(put(tmp_path / "Results.csv", text), stack), "x", "y") == {1: [[5, 7]]}


def test_a_file_for_each_object_and_maps_of_classes(tmp_path, source):
    for name in "ab":
        images_in(tmp_path / "bowl" / name / "images", name)
        for number, each in enumerate(TRUTH[name]):
            put(tmp_path / "bowl" / name / "masks" / f"m{number}.png", 255 * (painted([each]) > 0).astype(np.uint8))
    assert field(data.read_labels(tmp_path / "bowl", data.load(tmp_path / "bowl")), "box") | {2: []} == BOXES

    classes = np.zeros((HEIGHT, WIDTH), np.uint8)
    classes[2, 2:10:2], classes[9, 2:8:2] = 1, 2
    assert kinds(data.read_labels(put(tmp_path / "m" / "a.png", classes).parent, source)) == [*"1111222"]


def test_an_export_s_own_labels(tmp_path, cli):
    assert cli("data", "export", "shapes2d", "--split", "test", "--limit", 2, "--out", tmp_path)[0] == 0
    scenes = data.load("shapes2d", "test")
    labels = data.read_labels(tmp_path / "labels.jsonl", data.load(tmp_path))
    assert field(labels, "x", "y")[1] == [[each["x"], each["y"]] for each in scenes.objects(1)]


@given(arrays(np.int8, (4, 5), elements={"min_value": -1, "max_value": 3}))
def test_a_label_image_s_runs_are_those_of_pycocotools(labels):
    found = from_label_image(labels)
    assert list(found) == np.unique(labels[labels > 0]).tolist()
    for number, each in found.items():
        assert each["mask"]["counts"] == rle.encode(np.asfortranarray(labels == number, np.uint8))["counts"].decode()
        rows, columns = np.nonzero(labels == number)
        assert each["box"] == [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]


def changed(**fields):
    file = coco()
    file["annotations"][1] |= fields
    return json.dumps(file)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", json.dumps(coco())[:-9], "cannot read the labels in .*t.json"),
        ("t.json", json.dumps(coco()).replace(": 60", ": 30"), "for an image of 30 x 40, but a.png is 60 x 40"),
        ("t.json", json.dumps(coco()["annotations"]), 'needs both "images" and "annotations"'),
        ("t.json", changed(bbox=[1, 2, 3]), "annotation 2: the box"),
        ("t.json", changed(bbox=[1, 2, None, 4]), "annotation 2: None is not a number"),
        ("t.json", changed(segmentation={"size": [40, 60], "counts": [5, 5]}), "runs do not add up"),
        ("t.json", '{"shapes": []}', "holds no labels that probvc knows"),
        ("a.xml", voc(TRUTH["a"])[:-5], "cannot read the labels in .*a.xml"),
        ("a.xml", voc(TRUTH["a"]).replace("ymax", "bottom"), "no bndbox with ymax"),
        ("a.txt", "0 .5 .5 .1 .1\n0 30 20 5 5", "line 2: 30 is not a share"),
        ("a.txt", "0 .5 .5 .1", "line 1: a line must hold"),
        ("a_mask.png", np.ones((4, 6), np.uint8), "mask of 6 x 4, but a.png is 60 x 40"),
        ("t.csv", "file,x,y\na.png,0.5,0.25", "between 0 and 1"),
        ("t.csv", "file,x,y\na.png,500,250", r"outside the images, such as \(500, 250\)"),
        ("t.csv", "file,x,y\na.png,5,\n", "line 2: a part of its position is blank"),
        ("t.csv", "file,x,y\na.png,5,6\nb.png,1O,3", "line 3, has '1o' for 'x'"),
        ("t.csv", "file,x,y\na.png,5,5,6,5", "line 2, has more cells"),
        ("t.csv", "file,x,y\na.png,5,6\n,7,8", "line 3, names no image"),
        ("t.csv", "Image,Centroid X µm,Centroid Y µm\na.png,5,6", "must be in pixels"),
        ("t.csv", "file,x,y\n,mm,mm\na.png,5,6", "gives 'x' in mm, but a.png has no scale"),
        ("t.csv", "file,x,y,width,height\na.png,20,20,6,6", "top left corner or its centre"),
        ("t.csv", "Label,Area,X,Y\na.png,0.37,5,6", "measured with a scale that a.png does not store"),
        ("t.csv", "file,x,y\n", "a header, but no rows"),
        ("t.csv", "x,y\n5,6", "needs a column that names each row's image"),
        ("t.csv", "a.png,5,6", "a CSV with a header"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_bad_labels_get_one_clear_message(tmp_path, source, name, content, message):
    with pytest.raises(InputError, match=message):
        data.read_labels(put(tmp_path / "labels" / name, content), source)


def test_data_info_describes_labels(tmp_path, cli):
    images_in(tmp_path / "images", "acd")
    args = "data", "info", tmp_path / "images", "--labels", write("COCO", tmp_path)
    labels = json.loads(cli(*args, "--json")[1])["labels"]
    assert (labels["empty"], labels["unlabelled"], labels["unmatched"]) == (["c.png"], ["d.png"], ["b.png"])
    assert (labels["images"], labels["objects"], labels["kinds"]) == (2, 2, dict.fromkeys(KINDS, 1))
    assert "unlabelled          1: d.png" in cli(*args)[1]
