"""Every verb as a whole command, and every public function, on some images and on ten times as many."""

import inspect
import os
import shlex
import shutil
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from timing import peak_memory

import probvc
from probvc import inference, metrics, plots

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


def _calls(n):
    """The arguments of the functions of inference, plots and metrics, for `n` images or 1,000 n codes."""
    tree, vct, masked = (probvc.load(name) for name in ("rich-shapes2d", "vct-room", "vct-tetris"))
    sprites, rooms, pieces = (
        probvc.data.load(name, "test").images(range(n)) for name in ("shapes2d", "room", "tetris")
    )
    rng = np.random.default_rng(0)
    factors, labels = rng.integers(6, size=(1000 * n, 5)), rng.integers(4, size=(100 * n, 64, 64))
    codes, centres = factors + rng.normal(size=factors.shape), rng.uniform(0, 128, (1000 * n, 16, 2))
    of_images = "likeliest masks nll importance parse reconstruct refine surprise to_arviz parse_grid object_grid"
    return {
        **dict.fromkeys(of_images.split(), (tree, sprites)),
        **dict.fromkeys(["generate", "generate_objects", "simulate"], (tree, n)),
        **dict.fromkeys(["betavae", "dci", "factorvae", "mig"], (codes, factors)),
        **dict.fromkeys(["fg_ari", "miou", "msc"], (labels, labels[::-1])),
        **dict.fromkeys(["segment", "token_grid"], (masked, pieces)),
        "mcmc": (tree, sprites, 20),
        "annealed_nll": (tree, sprites, 10),
        "compare": (torch.rand(1000 * n), torch.rand(1000 * n)),
        "swap": (vct, rooms, rooms.flip(0), 0),
        "swap_grid": (vct, rooms, rooms.flip(0)),
        "traverse": (vct, rooms[:1], rooms.repeat(25, 1, 1, 1)),
        "attention_grid": (vct, rooms),
        "image_grid": ([sprites],),
        "template_grid": (tree,),
        "match_centres": (centres, centres[::-1]),
        "principal_components": (rng.normal(size=(1000 * n, 20, 32)),),
    }


def functions(_):
    def seconds(function, arguments):
        start = time.process_time()
        function(*arguments)
        return time.process_time() - start

    small, large = _calls(1), _calls(10)
    public = {name: getattr(module, name) for module in (inference, plots, metrics) for name in module.__all__}
    for name in small:
        _, little, much = (seconds(public[name], calls[name]) for calls in (small, small, large))
        print(f"{name}: {little:.3f} s and {much:.3f} s; ratio {much / little:.1f}", flush=True)
    print("not timed:", *(name for name, each in public.items() if inspect.isfunction(each) and name not in small))
