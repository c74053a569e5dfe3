"""From a microscope's files to measurements, within a region and limits, through the command line."""

import json
import os

import numpy as np
import pytest
import tifffile
from PIL import Image
from roifile import ImagejRoi
from skimage.measure import regionprops
from wells import camera, discs, table

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

LIGHT, CENTRES = discs(count=8, shape=(128, 128))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def parse(cli, folder):
    def tables(*flags, run="rich-nuclei"):
        out = folder.with_name("out")
        status, _, message = cli("parse", run, folder, "--csv", "--out", out, "--overwrite", *flags)
        assert status == 0, message
        return table(out / "counts.csv"), table(out / "objects.csv")

    return tables


def test_nuclei_are_found_in_one_channel_and_measured_in_all_as_scikit_image_does(cli, parse, folder):
    # The nuclei of the left half lie in the first slice, and the rest in the second.
    in_slices = [LIGHT * (np.arange(128) < 64), LIGHT * (np.arange(128) >= 64)]
    stack = np.array([[camera(each, 200, gain, 9, np.uint16) for gain in (50, 3000)] for each in in_slices])
    metadata = {"axes": "ZCYX", "Channel": {"Name": ["GFP", "DAPI"]}, "PhysicalSizeX": 650, "PhysicalSizeY": 650}
    metadata |= {"PhysicalSizeXUnit": "nm", "PhysicalSizeYUnit": "nm"}
    tifffile.imwrite(folder / "a.ome.tif", stack, metadata=metadata)
    for flags, request in ([], "--channel NAME_OR_NUMBER"), (["--channel", 2], "--z max"):
        status, _, message = cli("parse", "rich-nuclei", folder, "--out", folder.with_name("out"), *flags)
        assert status == 2 and request in message
    counts, _ = parse("--channel", 2, "--z", "each")
    assert [row["image"] for row in counts] == ["a.ome.tif#1", "a.ome.tif#2"]

    counts, objects = parse("--channel", "dapi", "--z", "max", "--masks", "--geojson", "--rois")
    assert [row["count"] for row in counts] == ["8"]
    mask = np.asarray(Image.open(folder.with_name("out") / "masks/objects/a.ome.tif.png"))
    projected = stack.max(0).transpose(1, 2, 0)
    for row, region in zip(objects, regionprops(mask, projected), strict=True):
        expected = {"area": region.area, "area_um2": region.area * 0.65**2, "eccentricity": region.eccentricity}
        expected |= {"perimeter": region.perimeter_crofton, "perimeter_um": 0.65 * region.perimeter_crofton}
        expected |= {"major_axis": region.axis_major_length, "minor_axis_um": 0.65 * region.axis_minor_length}
        expected |= {"mean_intensity_GFP": region.intensity_mean[0], "mean_intensity": region.intensity_mean[1]}
        expected |= {"sum_intensity_DAPI": projected[mask == region.label, 1].sum()}
        assert {key: float(row[key]) for key in expected} == pytest.approx(expected, rel=1e-6)
        assert float(row["background_intensity_GFP"]) == pytest.approx(200, rel=0.03)
    for labels in "geojson", "rois", "objects.csv":
        flags = "--channel", 2, "--z", "max", "--json", "--labels", folder.with_name("out") / labels
        scores = json.loads(cli("evaluate", "rich-nuclei", "--data", folder, *flags)[1])
        assert scores["f1"] == 1 and scores.get("mask_ap", 1) == 1 and ("mask_ap" in scores) == ("." not in labels)


def test_intensities_keep_their_ratio_across_exposures_and_colours_their_names(parse, folder):
    for name, gain in ("dim.tif", 10), ("lit.tif", 19):
        tifffile.imwrite(folder / name, gain * camera(LIGHT, 0, 100, dtype=np.uint16))
    Image.fromarray(np.dstack([camera(LIGHT, 40, 0, 0), camera(LIGHT), camera(LIGHT, 7, 0, 0)])).save(
        folder / "rgb.png"
    )
    _, objects = parse("--channel", "green")
    dim, lit, rgb = objects[:8], objects[8:16], objects[16:]
    total = [sum(float(row["sum_intensity_1"]) for row in rows) for rows in (dim, lit)]
    assert total[1] / total[0] == pytest.approx(1.9, rel=0.03) and total[0] == pytest.approx(
        1000 * LIGHT.sum(), rel=0.1
    )
    assert {(row["mean_intensity_red"], row["mean_intensity_blue"], row["mean_intensity_1"]) for row in rgb} == {
        ("40", "7", "")
    }
    assert "area_um2" not in rgb[0] and rgb[0]["mean_intensity"] == rgb[0]["mean_intensity_green"]


def test_limits_drop_objects_and_change_none_that_stay(cli, parse, folder, tmp_path):
    left = round(min(x for x, _ in CENTRES)) - 4
    Image.fromarray(camera(LIGHT[:, left:])).save(folder / "a.png")
    _, everything = parse()
    inner = [row for row in everything if row["touches_edge"] == "False"]
    assert (len(inner), len(everything)) == (7, 8)  # the leftmost disc is cut

    def measured(rows):
        return [{key: row[key] for key in row if key not in ("object", "parts")} for row in rows]

    assert measured(parse("--exclude-edge")[1]) == measured(inner)
    _, low, *_, high, _ = sorted(int(row["area"]) for row in everything)
    counts, sized = parse("--min-area", low, "--max-area", high)
    assert measured(sized) == measured(row for row in everything if low <= int(row["area"]) <= high)
    assert int(counts[0]["count"]) == len(sized) < len(everything)

    (labels := tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{x - left},{y}\n" for x, y in CENTRES))
    evaluate = "evaluate", "rich-nuclei", "--data", folder, "--labels", labels, "--json"
    scores = json.loads(cli(*evaluate, "--exclude-edge")[1])
    assert (scores["f1"], scores["true_objects"]) == (1, len(inner))
    assert json.loads(cli(*evaluate, "--min-area", low, "--max-area", high)[1])["found_objects"] == len(sized)


def test_a_region_is_a_mask_a_roi_or_a_polygon_for_all_images_or_for_each(cli, parse, folder, tmp_path):
    for name in "a.png", "b.png":
        Image.fromarray(camera(LIGHT)).save(folder / name)
    top, corners = sum(y < 64 for _, y in CENTRES), [(0, 0), (128, 0), (128, 64), (0, 64)]
    (each := tmp_path / "regions").mkdir()
    ImagejRoi.frompoints(corners).tofile(each / "a.roi")
    Image.fromarray(np.mgrid[:128, :128][0] >= 64).save(each / "b_mask.png")
    (polygon := tmp_path / "dish.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [corners]}))
    for region, expected in (each, [top, 8 - top]), (polygon, [top, top]), (each / "b_mask.png", [8 - top] * 2):
        assert [int(row["count"]) for row in parse("--region", region)[0]] == expected

    (labels := tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in CENTRES))
    flags = "--data", folder, "--labels", labels, "--region", polygon, "--json"
    scores = json.loads(cli("evaluate", "rich-nuclei", *flags)[1])
    assert (scores["f1"], scores["true_objects"]) == (1, top) and 0 < top < 8


def test_the_rim_of_a_dish_is_no_reason_to_refuse_what_lies_inside(parse, folder, tmp_path):
    away = np.hypot(*(np.mgrid[:240, :240] - 120))
    Image.fromarray(camera(np.pad(LIGHT, 56) + 1.5 * (away > 100))).save(folder / "a.png")
    Image.fromarray(away < 95).save(tmp_path / "dish.png")
    assert parse()[0][0]["problem"] and parse("--region", tmp_path / "dish.png")[0][0]["count"] == "8"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--region", "nowhere"], "neither a file nor a folder"),
        (["--region", "small.png"], "is for an image of 9 x 9"),
        (["--region", "black.png"], "covers no pixel"),
        (["--region", "in/a.png"], "looks like a photograph"),
        (["--region", "point.json"], "no closed outline"),
        (["--region", "empty"], "no region for 1 image: a.png"),
        (["--min-area", 50, "--max-area", 20], "at least --min-area"),
        (["--min-area", "nan"], "finite"),
    ],
)
def test_a_wrong_region_or_limit_is_named(cli, folder, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    os.mkdir("empty")
    Image.fromarray(camera(LIGHT)).save("in/a.png")
    Image.new("L", (9, 9), 255).save("small.png")
    Image.new("L", (128, 128)).save("black.png")
    (tmp_path / "point.json").write_text('{"type": "Point", "coordinates": [1, 2]}')
    status, _, said = cli("parse", "rich-nuclei", "in", "--out", "out", *flags)
    assert status == 2 and message in said and not os.path.exists("out")


def test_images_without_a_count_get_rows_and_never_pass_for_empty_ones(cli, parse, folder):
    Image.fromarray(camera(LIGHT)).save(folder / "a.png")
    Image.fromarray(255 - camera(LIGHT)).save(folder / "inverted.png")
    (folder / "torn.png").write_bytes((folder / "a.png").read_bytes()[:300])
    counts, objects = parse("--coco", "--rois")
    assert [(row["image"], row["count"]) for row in counts] == [("a.png", "8"), ("inverted.png", ""), ("torn.png", "")]
    assert "inverted" in counts[1]["problem"] and "cannot read" in counts[2]["problem"] and len(objects) == 8
    out = folder.with_name("out")
    assert ["problem" in each for each in json.loads((out / "coco.json").read_text())["images"]] == [False, True]
    for labels in "scenes.jsonl", "coco.json", "rois":
        scores = json.loads(cli("evaluate", "rich-nuclei", "--data", folder, "--labels", out / labels, "--json")[1])
        assert (scores["images"], scores["unlabelled_images"]) == (1, 1)


def test_names_that_are_not_utf8_stay_apart(parse, folder):
    for name in b"\xe4.png", b"\xf6.png":
        Image.fromarray(camera(LIGHT)).save(folder / os.fsdecode(name))
    for rows in parse("--geojson"):
        assert {row["image"] for row in rows} == {r"\udce4.png", r"\udcf6.png"}


def test_each_part_names_its_object(cli, parse, folder):
    assert cli("data", "export", "shapes2d@3", "--limit", 1, "--out", folder)[0] == 0
    _, objects = parse("--masks", run="rich-shapes2d")
    out = folder.with_name("out")
    parts = table(out / "parts.csv")
    of_objects, of_parts = (
        np.asarray(Image.open(out / "masks" / each / parts[0]["image"])) for each in ("objects", "parts")
    )
    assert len(parts) == of_parts.max() > len(objects)
    for row in parts:
        shown = of_parts == int(row["part"]) + 1
        assert int(row["area"]) == shown.sum() and set(of_objects[shown]) == {int(row["object"]) + 1}
        assert row["part"] in objects[int(row["object"])]["parts"].split()
