"""Compose cluttered trays from the photographs in scikit-image: coins to count, among scraps, sticks and crumbs.

python benchmarks/real/trays.py data/trays
"""

import json
from pathlib import Path

import numpy as np
import tyro
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage
from skimage import data, feature

SIDE = 256
TINTS = {"copper": (1.0, 0.62, 0.4), "silver": (0.9, 0.92, 0.95)}
SPLITS = {"train": 60, "val": 20, "test": 40}


def cut_coins():
    photo = data.coins()
    regions, _ = ndimage.label(
        ndimage.binary_opening(ndimage.binary_fill_holes(feature.canny(photo / 255)), iterations=3)
    )
    return [photo[box] for box in ndimage.find_objects(regions) if min(photo[box].shape) > 30]


def window(rng, photo, side):
    top, left = rng.integers(np.array(photo.shape[:2]) - side)
    return photo[top : top + side, left : left + side]


def coin(rng, coins):
    kind, side, face = rng.choice(list(TINTS)), int(rng.integers(24, 33)), coins[rng.integers(len(coins))]
    picture = Image.fromarray((face[..., None] * np.array(TINTS[kind])).astype(np.uint8)).resize((4 * side,) * 2)
    ImageDraw.Draw(mask := Image.new("L", picture.size)).ellipse([0, 0, *picture.size], 255)
    return picture, mask, kind


def clutter(rng, photos):
    """A scrap about as large as a coin, a stick, or a crumb."""
    side, thickness = [(rng.integers(24, 44), 1), (rng.integers(40, 70), 0.15), (rng.integers(6, 14), 1)][
        rng.integers(3)
    ]
    picture = Image.fromarray(window(rng, photos[rng.integers(len(photos))], 60)).resize((4 * side,) * 2)
    angles = (np.arange(corners := rng.integers(4, 9)) + rng.uniform(0, 0.7, corners)) * 2 * np.pi / corners
    points = rng.uniform(0.65, 1, (corners, 1)) * np.stack([np.cos(angles), thickness * np.sin(angles)], 1)
    ImageDraw.Draw(mask := Image.new("L", picture.size)).polygon((2 * side * (1 + points)).flatten().tolist(), 255)
    return picture, mask, None


def tray(rng, coins, photos, texture):
    light = rng.uniform(0.8, 1.2) + rng.uniform(-0.3, 0.3) * np.linspace(-0.5, 0.5, SIDE)
    cloth = (0.75 + 0.5 * window(rng, texture, SIDE) / 255) * light
    image, placed, boxes = Image.fromarray((cloth[..., None] * (50, 75, 60)).astype(np.uint8)), [], []
    things = [clutter(rng, photos) for _ in range(rng.integers(8, 25))]
    for picture, mask, kind in things + [coin(rng, coins) for _ in range(rng.integers(3, 22))]:
        side, angle = picture.width // 4, rng.uniform(0, 360)
        corner = rng.integers(0, SIDE - side, 2)
        if kind and any(np.hypot(*corner + side / 2 - other) < 0.9 * side for other in placed):
            continue
        picture, mask = (each.rotate(angle).reduce(4) for each in (picture, mask))
        image.paste(0, tuple(corner + 2), mask.filter(ImageFilter.GaussianBlur(1)).point(lambda value: value // 2))
        image.paste(picture, tuple(corner), mask)
        if kind:
            placed.append(corner + side / 2)
            boxes.append({"bbox": [*corner.tolist(), side, side], "category_id": 1 + list(TINTS).index(kind)})
    return image, boxes


def main(out: Path, /) -> None:
    rng, coins, photos = np.random.default_rng(0), cut_coins(), [data.astronaut(), data.coffee(), data.chelsea()]
    for split, count in SPLITS.items():
        (out / split).mkdir(parents=True)
        coco = {"images": [], "annotations": [], "categories": [{"id": n, "name": k} for n, k in enumerate(TINTS, 1)]}
        for number in range(count):
            image, boxes = tray(rng, coins, photos, data.gravel())
            image.save(out / split / (name := f"{number:03}.jpg"), quality=90)
            coco["images"].append({"id": number, "file_name": name, "width": SIDE, "height": SIDE})
            coco["annotations"] += [box | {"image_id": number} for box in boxes]
        (out / f"{split}.json").write_text(json.dumps(coco))


if __name__ == "__main__":
    tyro.cli(main)
