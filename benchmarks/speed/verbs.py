"""Every verb as a whole command: on some images and on ten times as many, and by default beside its run's training."""

import json
import os
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image
from timing import peak_memory

FIELDS, SPRITES, ROOMS = 8, 16, 100  # of each, in the smaller input
COMMANDS = """\
data info fields{n}
data export shapes2d --limit {sprites} --out out
examples fields{n} --out out.html
train rich --data fields{n} --steps 100 --out out
train vct --data rooms{n} --steps 100 --out out
parse rich-nuclei fields{n} --csv --masks --coco --geojson --rois --out out
parse rich-shapes2d sprites{n} --out out
parse vct-tetris tetris --split test --limit {sprites} --out out
score rich-nuclei fields{n} --out out
score rich-shapes2d sprites{n} --out out
evaluate rich-nuclei --data fields{n}
evaluate rich-nuclei --data fields{n} --labels fields{n}.csv
evaluate rich-shapes2d --data sprites{n}
evaluate vct-room --data rooms{n}
report rich-nuclei --data fields{n} --out out.html
report vct-room --data rooms{n} --out out.html
encode vct-room rooms{n} --out out.npz
sample rich-shapes2d --count {sprites} --out out.png
edit vct-room room.png --donor room.png --swap 0 --interpolate {sprites} --out out.png
teach rich-nuclei fields{n} --labels fields{n}.csv --features none --steps 100 --out out"""
DEFAULTS = """\
train rich --data nuclei/train
parse RUN nuclei/train --out out
score RUN nuclei/train --out out
evaluate RUN
report RUN --out out.html
sample RUN --out out.png
edit RUN nucleus.png --object 0 --delete --out out.png
teach RUN nuclei/val --labels five.json --out out

train rich
parse RUN shapes2d-200 --out out
score RUN shapes2d-200 --out out
evaluate RUN
report RUN --out out.html
sample RUN --out out.png
edit RUN shapes2d.png --object 0 --delete --out out.png

train vct
encode RUN room-200 --out out.npz
evaluate RUN
report RUN --out out.html
sample RUN --out out.png
edit RUN room.png --donor room.png --out out.png

train rich --data nuclei/train --model.figure True
parse RUN nuclei/train --out out
score RUN nuclei/train --out out
evaluate RUN
report RUN --out out.html
sample RUN --out out.png
edit RUN nucleus.png --object 0 --delete --out out.png

train vct --data tetris
parse RUN tetris-200 --out out
evaluate RUN
report RUN --out out.html
sample RUN --out out.png
edit RUN tetris.png --object 0 --delete --out out.png

train vct --model.encoder facebook/dinov2-small
encode RUN room-200 --out out.npz
evaluate RUN
report RUN --out out.html
sample RUN --out out.png
edit RUN room.png --donor room.png --out out.png

train vct --teacher vct-room
encode RUN room-200 --out out.npz
evaluate RUN
report RUN --out out.html
sample RUN --text pink --out out.png
edit RUN room.png --text "a blue floor" --out out.png"""


def field(seed, side=256):
    """Bright ellipses under noise, which no setting has seen, and their centres."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:side, :side]
    centres, light = rng.uniform(0, side, (side**2 // 2500, 2)), np.zeros((side, side))
    for across, down in centres:
        radius = np.hypot((x - across) / rng.uniform(7, 10), (y - down) / rng.uniform(7, 10))
        light = np.maximum(light, rng.uniform(50, 110) * np.clip(6 * (1.08 - radius), 0, 1))
    return Image.fromarray(rng.poisson(light + 8).clip(0, 255).astype(np.uint8)).convert("RGB"), centres


def _write_inputs(times):
    (folder := Path(f"fields{times}")).mkdir()
    rows = ["image,x,y"]
    for number in range(FIELDS * times):
        picture, centres = field(number)
        picture.save(folder / f"{number}.png")
        rows += [f"{number}.png,{x},{y}" for x, y in centres]
    folder.with_suffix(".csv").write_text("\n".join(rows))
    for name, source, count in ("sprites", "shapes2d", SPRITES), ("rooms", "room", ROOMS):
        _command(f"data export {source} --split test --limit {count * times} --out {name}{times}")
    shutil.copy(min(Path(f"rooms{times}").glob("*.png")), "room.png")


def _command(line):
    start = sum(os.times()[2:4])
    gb = peak_memory(sys.executable, "-m", "probvc", *shlex.split(line))
    return sum(os.times()[2:4]) - start, gb


def verbs(_):
    with tempfile.TemporaryDirectory() as work, chdir(work), patch.dict(os.environ, PROBVC_CACHE=f"{work}/cache"):
        for times in 1, 10:
            _write_inputs(times)
        for number, line in enumerate(COMMANDS.splitlines()):
            (small, little), (large, much) = (
                _command(line.format(n=n, sprites=SPRITES * n).replace("--out ", f"--out {number}-{n}"))
                for n in (1, 10)
            )
            print(f"{line}: {small:.1f} s and {large:.1f} s; {little:.2f} GB and {much:.2f} GB", flush=True)


def defaults(nuclei):
    """Each default run is trained, and then read by every verb with no further flag."""
    with tempfile.TemporaryDirectory() as work, patch.dict(os.environ, PROBVC_CACHE=f"{work}/cache"):
        Path(work, "nuclei").symlink_to(nuclei.absolute())
        with chdir(work):
            for name in "shapes2d", "room", "tetris":
                _command(f"data export {name} --split test --limit 200 --out {name}-200")
                shutil.copy(min(Path(f"{name}-200").glob("*.png")), f"{name}.png")
            shutil.copy(min(Path("nuclei/test").iterdir()), "nucleus.png")
            coco = json.loads(Path("nuclei/val.json").read_text())
            del coco["images"][5:]
            ids = {each["id"] for each in coco["images"]}
            coco["annotations"] = [each for each in coco["annotations"] if each["image_id"] in ids]
            Path("five.json").write_text(json.dumps(coco))
            for run, (training, *reading) in enumerate(block.splitlines() for block in DEFAULTS.split("\n\n")):
                trained, _ = _command(f"{training} --out run{run}")
                print(f"{training}: {trained:.0f} s", flush=True)
                for number, line in enumerate(reading):
                    seconds, _ = _command(line.replace("RUN", f"run{run}").replace("--out ", f"--out {run}-{number}"))
                    print(f"  {line}: {seconds:.1f} s; {seconds / trained:.2f} of that", flush=True)
