"""Public sets of objects among clutter: tissue, orchards, pots, wells, nerves, dishes and micrographs."""

import itertools
import zlib
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from layout import array, boxes_of, files, mask_path, picture, split_of, write_labels, write_scenes, yolo_boxes
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.segmentation import watershed

MOST_IMAGES = {"train": 300, "val": 60, "test": 60}
LONGEST_SIDE = 1024


def write_capped(out, category, scenes):
    """Write up to MOST_IMAGES, shrunk to LONGEST_SIDE. `scenes` yields (split, name, image, boxes, labels or None)."""
    counts = Counter()

    def kept():
        for split, name, image, boxes, labels in scenes:
            counts[split] += 1
            if counts[split] > MOST_IMAGES[split]:
                continue
            scale = min(1, LONGEST_SIDE / max(image.size))
            image = image.resize([round(side * scale) for side in image.size], Image.LANCZOS)
            if labels is not None and split != "train":
                shrunk = Image.fromarray(labels.astype(np.uint16)).resize(image.size, Image.NEAREST)
                write_labels(mask_path(out, name), shrunk)
            yield split, name, image, [(*(length * scale for length in box[:4]), category) for box in boxes]

    write_scenes(out, kept())


def painted(size, polygons):
    """The boxes of whole outlines, and a label image in which later outlines cover earlier ones."""
    labels, boxes = Image.new("I", size), []
    for points in (each for each in polygons if len(each) > 2):
        (left, top), (right, bottom) = np.clip([np.min(points, 0), np.max(points, 0)], 0, size)
        if min(right - left, bottom - top) >= 1:
            boxes.append((left, top, right - left, bottom - top))
            ImageDraw.Draw(labels).polygon(points, len(boxes))
    return boxes, np.asarray(labels)


def monuseg(clones, out):
    """MoNuSeg: nuclei in stained tissue. Test is the challenge's 14 images, and val is four of its 30 for training."""
    val = "21-5784-01Z-00-DX1", "A7-A13E-01Z-00-DX1", "B0-5698-01Z-00-DX1", "CH-5767-01Z-00-DX1"
    paths = ["datasets/MoNuSegTestData", "datasets/MoNuSegTrainingData/Tissue_Images"]
    paths += [f"datasets/MoNuSegTrainingData/Annotations/TCGA-{key}.xml" for key in val]
    found = files(clones, "ykrmm/monuseg", "93a696d5b608b963ff7083a059c93d5addbd985a", *paths)
    outlines = {Path(path).stem: content for path, content in found.items() if path.endswith(".xml")}

    def scenes():
        for path in sorted(path for path in found if path.endswith(".tif")):
            image, key = picture(found[path]), Path(path).stem
            split = "test" if "TestData" in path else "val" if key in outlines else "train"
            regions = ElementTree.fromstring(outlines[key]).iter("Vertices") if key in outlines else []
            polygons = [[(float(point.get("X")), float(point.get("Y"))) for point in region] for region in regions]
            yield split, f"{key}.png", image, *painted(image.size, polygons)

    write_capped(out, "nucleus", scenes())


def apples(clones, out):
    """AppleBBCH81: the crops with five apples or more. Crops of one photograph overlap, so they share a split."""
    repo, commit = "ai-agriculture-circuits-and-systems/AppleBBCH81", "982445d15077531a3bff0da27aa1764c64863fca"
    found = files(clones, repo, commit, "data/images", "data/labels")

    def scenes():
        # They are shuffled, so that those which fit under the cap are a fair sample.
        for path in sorted(found, key=lambda path: zlib.crc32(path[::-1].encode())):
            name = Path(path).stem + ".jpg"
            if path.endswith(".txt") and len(found[path].splitlines()) >= 5 and f"data/images/{name}" in found:
                image = picture(found[f"data/images/{name}"])
                yield split_of(name.rsplit("_", 1)[0]), name, image, yolo_boxes(found[path], image, ["apple"]), None

    write_capped(out, "apple", scenes())


def leaves(clones, out):
    """CVPPP A1: one Arabidopsis plant in each image. The objects are its leaves."""
    repo = "joydeba/semantic_instance_segmentation_with_discriminative_loss"
    found = files(clones, repo, "6919dfd0523d06ae236d53a29e38378cc1151cdb", "training/A1")

    def scenes():
        for path in sorted(path for path in found if path.endswith("_rgb.png")):
            name, labels = Path(path).name.replace("_rgb", ""), array(found[path.replace("_rgb", "_label")])
            yield split_of(name), name, picture(found[path]), boxes_of(labels), labels

    write_capped(out, "leaf", scenes())


def worms(clones, out):
    """BBBC010 in bright field, brought from 12 bits to 8. Where worms cross, a mask shows the later one."""
    paths = "BBBC010_v1_images", "BBBC010_v1_foreground_eachworm"
    found = files(clones, "thien/worms", "86f72ee8341da9f2d81896702ccf1ffdfc0f4187", *paths)

    def scenes():
        for path in sorted(path for path in found if "_w2_" in path):
            well, deep = path.split("_w2_")[0][-3:], array(found[path])
            labels, boxes = np.zeros(deep.shape, np.uint16), []
            for worm in sorted(each for each in found if f"eachworm/{well}_" in each):
                mask = np.asarray(picture(found[worm]))[..., 0] > 0
                boxes += boxes_of(mask)
                labels[mask] = len(boxes)
            image = Image.fromarray((deep >> 4).clip(0, 255).astype(np.uint8)).convert("RGB")
            yield split_of(well), f"{well}.png", image, boxes, labels

    write_capped(out, "worm", scenes())


def fibres(clones, out):
    """AxonDeepSeg: ten electron micrographs of nerves, cut into tiles. A fibre is an axon in its sheath of myelin.

    Its publishers drew axons and myelin. Sheaths that touch are divided here, by a watershed. OUT/fibres/parts/ has
    each axon, under its fibre's number.
    """
    found = files(clones, "axondeepseg/data_axondeepseg_sem", "a4d02a1adec4bde04267baab3770e18f441afd73")
    side, smallest_piece = 360, 20

    def scenes():
        for path in sorted(path for path in found if path.endswith("_SEM.png")):
            image, sample = picture(found[path]), path.split("sample-")[1].removesuffix("_SEM.png")
            drawn = np.asarray(picture(found[f"derivatives/labels/{path[:-4]}_seg-axonmyelin-manual.png"]))[..., 0]
            axons = ndimage.label(drawn > 200)[0]  # axons are white, and myelin is grey
            whole = watershed(ndimage.distance_transform_edt(axons == 0), axons, mask=drawn > 60)
            areas = np.bincount(whole.ravel())
            for y, x in itertools.product(*(range(0, length - side + 1, side) for length in whole.shape)):
                name, tile = f"{sample}_{y}_{x}.png", np.s_[y : y + side, x : x + side]
                inside = np.bincount(whole[tile].ravel(), minlength=len(areas))
                kept = inside >= np.minimum(areas, smallest_piece)  # not the slivers that the tile's edge cuts off
                labels = whole[tile] * kept[whole[tile]]
                if split_of(name) != "train":
                    write_labels(out / "parts" / name, labels * (axons[tile] > 0))
                yield split_of(name), name, image.crop((x, y, x + side, y + side)), boxes_of(labels), labels

    write_capped(out, "fibre", scenes())


def colonies(clones, out):
    """AGAR's free sample: whole plates under several kinds of light. Its five species count as one category."""
    repo, commit = "rishitmaurya/Bacteria-Colony-Detection", "1efef57d7bffeb3b2d25fe47966160340a4bf546"
    found = files(clones, repo, commit, "AGAR_YOLO_ready")

    def scenes():
        paths = sorted((path for path in found if path.endswith(".txt")), key=lambda path: int(Path(path).stem))
        for number, path in enumerate(paths):
            name = Path(path).stem + ".jpg"
            image = picture(found[f"AGAR_YOLO_ready/{name}"])
            split = "test" if number % 4 == 1 else "val" if number % 8 == 3 else "train"
            yield split, name, image, yolo_boxes(found[path], image, range(5)), None

    write_capped(out, "colony", scenes())


def particles(clones, out):
    """EMPS: the electron micrographs with ten particles or more. They come from many papers, and vary widely."""
    found = files(clones, "by256/emps", "dd8f86d714894fd08f3db80041893982ce058dd6", "images", "segmaps")

    def scenes():
        for path in sorted(path for path in found if path.startswith("images/")):
            name, labels = Path(path).name, array(found[path.replace("images/", "segmaps/")])
            if len(boxes := boxes_of(labels)) >= 10:
                yield split_of(name), name, picture(found[path]), boxes, labels

    write_capped(out, "particle", scenes())
