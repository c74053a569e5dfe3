"""How well surprise tells sound real images from the same images with one planted fault.

python benchmarks/real/faults.py RUN FOLDER [IMAGES]
"""

import sys

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from sklearn.metrics import roc_auc_score

import probvc


def with_fault(picture, fault, objects, size, random):
    """The picture with a fault, and where that is."""
    picture, host = picture.copy(), objects[random.integers(len(objects))]
    x, y = random.uniform(size, np.subtract(picture.size, size))
    colour = tuple(round(255 * channel) for channel in host["parts"][0]["color"])
    if fault == "scratch":  # thin, in an object's colour
        dx, dy = 1.5 * size * np.cos(random.uniform(0, np.pi) - np.array([0, np.pi / 2]))
        ImageDraw.Draw(picture).line([x - dx, y - dy, x + dx, y + dy], colour, max(1, round(size / 6)))
    elif fault == "foreign":  # an object of a colour that none has
        ImageDraw.Draw(picture).ellipse([x - size / 2, y - size / 2, x + size / 2, y + size / 2], (40, 140, 40))
    elif fault == "giant":  # one of the image's objects, three times as wide
        left, top, width, height = host["box"]
        giant = ImageOps.scale(picture.crop((left, top, left + max(width, 1), top + max(height, 1))), 3)
        ImageDraw.Draw(oval := Image.new("L", giant.size)).ellipse([0, 0, *giant.size], 255)
        picture.paste(giant, (round(x - giant.width / 2), round(y - giant.height / 2)), oval)
    return picture, (x, y)


def main(name, folder, count=40):
    run, images, random = probvc.load(name), probvc.data.load(folder), np.random.default_rng(0)
    size, scores, near = run.config.model.object_size, {}, {}
    for index in range(min(int(count), len(images))):
        objects = probvc.inference.parse(run.guide, images.images([index]))[0]["objects"]
        for fault in ("sound", "scratch", "foreign", "giant") if objects else ():
            picture, place = with_fault(Image.fromarray(images.pixels(index)), fault, objects, size, random)
            (score,) = probvc.inference.surprise(
                run.guide, torch.tensor(np.array(picture)).permute(2, 0, 1)[None] / 255
            )
            scores.setdefault(fault, []).append(score["surprise"])
            near.setdefault(fault, []).append(np.hypot(score["blame"]["x"] - place[0], score["blame"]["y"] - place[1]))
    sound = scores.pop("sound")
    for fault, own in scores.items():
        auc = roc_auc_score([0] * len(sound) + [1] * len(own), sound + own)
        print(f"{fault:8} AUROC {auc:.2f}  blamed within two widths {np.mean(np.less(near[fault], 2 * size)):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
