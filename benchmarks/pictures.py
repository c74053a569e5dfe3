"""Draw the pictures of the manual's how-to pages, each from a real run: mostly of the ways in which a run fails.

python benchmarks/pictures.py data/nuclei/test    # from real/sets.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import skimage.data
import tyro
from PIL import Image, ImageDraw, ImageOps

import probvc
from probvc import commands

DOCS = Path(__file__).parents[1] / "docs"
SHORT = "--steps", 300


def run(*words):
    commands.main([str(word) for word in words])


def folder_of(folder, image):
    folder.mkdir(parents=True, exist_ok=True)
    image.save(folder / "image.png")
    return folder


def trained(out, model, *flags):
    if not out.exists():
        run("train", model, *flags, "--out", out)
    return out


def parsed(weights, image):
    """The overlay that `probvc parse` draws, and how many objects it lists."""
    with tempfile.TemporaryDirectory() as work:
        run("parse", weights, folder_of(Path(work, "in"), image), "--out", out := Path(work, "out"))
        count = len(json.loads((out / "scenes.jsonl").read_text())["objects"])
        return Image.open(out / "image.png").convert("RGB"), count


def save(name, panels, width=300):
    """Panels side by side, each under its title and, if it has one, its count."""
    height = max(round(width * picture.height / picture.width) for picture, _ in panels.values())
    sheet = Image.new("RGB", ((width + 6) * len(panels) - 6, height + 26), "white")
    for at, (title, (picture, count)) in enumerate(panels.items()):
        sheet.paste(ImageOps.contain(picture.convert("RGB"), (width, height)), (at * (width + 6), 26))
        caption = title if count is None else f"{title}: {count} found"
        ImageDraw.Draw(sheet).text((at * (width + 6) + 2, 3), caption, "black", font_size=16)
    sheet.save(DOCS / "failures" / f"{name}.jpg", quality=85, subsampling=0)


def size(work, **_):
    coins = Image.fromarray(skimage.data.coins())
    photos = folder_of(work / "coins", coins)
    flags = {"--object-size 12": ("--object-size", 12), "estimated": (), "--object-size 130": ("--object-size", 130)}
    runs = {
        title: trained(work / f"size-{at}", "rich", "--data", photos, *SHORT, *own)
        for at, (title, own) in enumerate(flags.items())
    }
    save("size", {title: parsed(each, coins) for title, each in runs.items()})


def nuclei(nuclei, **_):
    """The fullest test image, brightened: as it is, where its nuclei touch, and unlike the training images."""
    labels = json.loads(nuclei.with_suffix(".json").read_text())
    boxes = {each["file_name"]: [] for each in labels["images"]}
    names = {each["id"]: each["file_name"] for each in labels["images"]}
    for each in labels["annotations"]:
        boxes[names[each["image_id"]]].append(each["bbox"])
    name = max(boxes, key=lambda name: len(boxes[name]))
    image = ImageOps.autocontrast(Image.open(nuclei / Path(name).name).convert("RGB"))
    pen = ImageDraw.Draw(marked := image.resize((2 * image.width, 2 * image.height)))
    for x, y, width, height in boxes[name]:
        pen.circle((2 * x + width, 2 * y + height), 3, "red")
    save("touching", {f"{len(boxes[name])} labelled": (marked, None), "rich-nuclei": parsed("rich-nuclei", image)}, 384)
    corner = image.crop((0, 0, 96, 96)).resize((384, 384), Image.Resampling.BICUBIC)
    unlike = {"as trained": image, "inverted": ImageOps.invert(image), "a corner, 4 times as large": corner}
    save("unlike", {title: parsed("rich-nuclei", each) for title, each in unlike.items()})


def slots(**_):
    panels = {}
    for name, weights, title in ("shapes2d@4", "rich-shapes2d", "8 objects"), ("tetris", "vct-tetris", "6 pieces"):
        source = probvc.data.load(name, "test")
        first = source.pixels(0)
        others = [source.pixels(index) for index in range(1, 300)]
        second = min(others, key=lambda other: np.count_nonzero(first.any(-1) & other.any(-1)))
        image = Image.fromarray(np.maximum(first, second))
        panels |= {title: (image, None), weights: parsed(weights, image)}
    save("slots", panels, 225)


def mixed(work, **_):
    x = probvc.data.load("room", "test").images(range(10))
    runs = {"600 steps": trained(work / "vct", "vct", "--steps", 600), "vct-room": "vct-room"}
    grids = {title: probvc.plots.swap_grid(probvc.load(each).guide, x[:5], x[5:]) for title, each in runs.items()}
    save("mixed", {title: (grid, None) for title, grid in grids.items()}, 400)


def traversals(work, **_):
    run("data", "export", "room", "--split", "test", "--limit", 2, "--out", work / "rooms")
    run("edit", "vct-room", work / "rooms" / "070273.png", "--traverse", "--out", work / "traversals.png")
    shutil.copy(work / "traversals.png", DOCS)


def swaps(**_):
    x = probvc.data.load("room", "test").images(range(16))
    probvc.plots.swap_grid(probvc.load("vct-room").guide, x[:8], x[8:]).save(DOCS / "swaps.png")


PICTURES = {each.__name__: each for each in (size, nuclei, slots, mixed, traversals, swaps)}


def main(nuclei: Path, /, only: tuple[str, ...] = (), work: Path = Path("runs/pictures")) -> None:
    """Runs are kept in `work`, and used again."""
    (DOCS / "failures").mkdir(exist_ok=True)
    for name in only or PICTURES:
        PICTURES[name](work=work, nuclei=nuclei)


if __name__ == "__main__":
    tyro.cli(main)
