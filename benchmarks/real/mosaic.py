"""Parse one large image made of a folder's images, and compare it with the parses of its pieces.

python benchmarks/real/mosaic.py RUN FOLDER [SIDE]

The images must be of one shape. They are drawn at random, and those at the right and the bottom are cut to fit.
"""

import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import probvc
from probvc.metrics import score_centres


def main(name, folder, side=8000):
    images, side, random = probvc.data.load(folder), int(side), np.random.default_rng(0)
    height, width = images.shape(0)
    corners = list(itertools.product(range(0, side, height), range(0, side, width)))
    chosen = random.integers(len(images), size=len(corners)).tolist()
    mosaic = Image.new("RGB", (side, side))
    for (top, left), index in zip(corners, chosen, strict=True):
        mosaic.paste(Image.fromarray(images.pixels(index)), (left, top))
    with tempfile.TemporaryDirectory() as work:
        mosaic.save(file := Path(work, "mosaic.png"), compress_level=1)
        mosaic.close()
        began, flags = time.perf_counter(), ["--masks", "--csv", "--coco", "--out", out := Path(work, "parsed")]
        usage = os.wait4(subprocess.Popen([sys.executable, "-m", "probvc", "parse", name, file, *flags]).pid, 0)[2]
        print(f"{time.perf_counter() - began:.0f} s, {usage.ru_utime:.0f} s of CPU, {usage.ru_maxrss / 2**20:.2f} GiB")
        found = json.loads((out / "scenes.jsonl").read_text())["objects"]

    run = probvc.load(name)

    @functools.cache
    def objects_of(index, rows, columns):
        return probvc.inference.parse(run.guide, images.images([index])[..., :rows, :columns])[0]["objects"]

    apart = [
        {"x": each["x"] + left, "y": each["y"] + top}
        for (top, left), index in zip(corners, chosen, strict=True)
        for each in objects_of(index, min(height, side - top), min(width, side - left))
    ]
    tally = score_centres([found], [apart], run.config.model.object_size / 2)
    print(f"{tally.found} objects in the mosaic, {tally.true} in its pieces, {tally.matched} of them at the same place")


if __name__ == "__main__":
    main(*sys.argv[1:])
