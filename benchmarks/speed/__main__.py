"""How fast each model trains and infers, and how that scales. For Linux; `cores`, `sharing` and `command` need it idle.

python benchmarks/speed data/nuclei                   everything, on the set that benchmarks/real/sets.py laid out
python benchmarks/speed data/nuclei steps pixels      some sections
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, median
from unittest.mock import patch

import numpy as np
import pyro
import torch
from functions import functions
from PIL import Image
from plain_render import render_plainly
from timing import peak_memory, python_shares, share_of_peak, side_by_side
from verbs import defaults, verbs
from workloads import late_steps, workload

import probvc
from probvc.inference.rich.parsing import parse_pixels
from probvc.machine import tune_process
from probvc.nn.rich.render import render

WORKLOADS = Path(__file__).with_name("workloads.py")


def steps(nuclei):
    for name in "tiled", "tree", "vct":
        config, weights = workload(name, str(nuclei / "train") if name == "tiled" else None)
        step = late_steps(config, weights)
        (seconds, rate, peak), shares = share_of_peak(step), python_shares(step)
        print(
            f"{name}: {1000 * seconds:.0f} ms a step, {config.batch_size / seconds:.0f} images/s; {rate / 1e9:.1f} "
            f"GFLOP/s, {rate / peak:.0%} of {peak / 1e9:.0f}; Pyro {shares['pyro']:.0%}, batches {shares['data']:.0%}"
        )


def inference(_):
    def compare(label, fast, literal, images, rounds):
        ours, theirs = side_by_side(fast, literal, rounds=rounds)
        print(f"{label}: {images / ours:.3g} images/s, literally {images / theirs:.3g}; ratio {theirs / ours:.1f}")

    run, x = probvc.load("rich-shapes2d"), probvc.data.load("shapes2d", "test").images(range(48))
    with torch.no_grad():
        levels = [replace(nodes, frame=nodes.frame.requires_grad_()) for nodes in run.guide(x[:12]).values()]
    renderings = (
        lambda draw=draw: draw(levels, run.model.memory, 128).sum().backward() for draw in (render, render_plainly)
    )
    compare("RICH renderer, forward and backward", *renderings, images=12, rounds=3)


def nodes(_):
    config, weights = workload("tree")
    objects = replace(config.model.objects, grid=4)
    variants = {
        "128 x 128": {},
        "256 x 256 (4 times the pixels)": {"image_size": 256},
        "4 x 4 objects (4 times the nodes)": {"objects": objects},
    }
    models = (replace(config.model, **changes) for changes in variants.values())
    times = side_by_side(*(late_steps(replace(config, model=model), weights) for model in models))
    for label, seconds in zip(variants, times, strict=True):
        print(f"tree step at {label}: {seconds / times[0]:.2f} times as long")


def pixels(nuclei):
    """A sparse and a fuller test image, mirrored at their edges to any size, so that there is no join to cut at."""
    guide, images = probvc.load("rich-nuclei").guide, probvc.data.load(nuclei / "test")
    config = guide.model.config
    for index, zoom in (0, 1), (3, 1), (3, 3):
        image = images.pixels(index).repeat(zoom, 0).repeat(zoom, 1)
        guide.model.config = replace(config, object_size=zoom * config.object_size, image_shape=image.shape[:2])
        for times in 1, 2, 3, 4:  # the third is the largest that is parsed whole
            sides = times * len(image), round(times * len(image) * 10**0.5)
            pair = [np.pad(image, [(0, each - len(image))] * 2 + [(0, 0)], "symmetric") for each in sides]
            small, large = side_by_side(*(partial(parse_pixels, guide, each) for each in pair))
            print(f"image {index} at {zoom}x, sides {sides}: {small:.3f} and {large:.2f} s; ratio {large / small:.1f}")


def memory(nuclei):
    """On the quarters of the nuclei, over and over."""
    source = probvc.data.load(nuclei / "train")
    quarters = [source.pixels(at)[y : y + 128, x : x + 128] for at in range(50) for y in (0, 128) for x in (0, 128)]
    with (
        tempfile.TemporaryDirectory() as work,
        patch.dict(os.environ, PROBVC_CACHE=f"{work}/cache", OMP_NUM_THREADS="1"),
    ):
        for copies in 1, 10:
            (folder := Path(work, str(copies))).mkdir()
            for number, each in enumerate(quarters * copies):
                Image.fromarray(each).save(folder / f"{number}.png", compress_level=1)
            flags = "--csv", "--coco", "--no-overlays", "--out", f"{work}/parsed"
            gb = peak_memory(sys.executable, "-m", "probvc", "parse", "rich-nuclei", folder, *flags)
            print(f"parse of {copies * len(quarters):,} files: {gb:.3f} GB")
        for copies in 1, 10, 100:
            np.save(path := f"{work}/{copies}.npy", quarters * copies)
            for name in "rich", "vct":
                flags = "--data", path, "--steps", 200, "--out", f"{work}/{name}-{copies}", "--device", "cpu"
                gb = peak_memory(sys.executable, "-m", "probvc.train", name, *flags)
                print(f"{name} training on {copies * len(quarters):,} images: {gb:.3f} GB")


def cores(nuclei):
    def rate(args, threads=1, processes=1):
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"] * (processes > 1)
        command = [sys.executable, *launcher, WORKLOADS, str(threads), *args]
        return float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)

    for args in ["tiled", nuclei / "train"], ["tree"], ["vct"]:
        rounds = [(rate(args), rate(args, threads=2), rate(args, processes=2)) for _ in range(3)]
        threads, processes = (median(each[column] / each[0] for each in rounds) for column in (1, 2))
        print(f"{args[0]}: two threads are {threads:.2f} times as fast as one, and two processes {processes:.2f}")


def sharing(nuclei):
    """The verbs that share their work out, by the clock and with their start-up, on one core and on two."""

    def seconds(line, threads):
        with tempfile.TemporaryDirectory() as out:
            command, start = [sys.executable, "-m", "probvc", *line.format(out=out).split()], time.perf_counter()
            subprocess.run(command, check=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": threads})
            return time.perf_counter() - start

    for line in (
        f"parse rich-nuclei {nuclei}/train --csv --out {{out}}",
        "parse rich-shapes2d shapes2d --limit 600 --out {out}",
        f"score rich-nuclei {nuclei}/train --out {{out}}",
        "evaluate rich-shapes2d --limit 300 --likelihood-limit 30",
        "evaluate vct-room --limit 3000 --quick",
    ):
        one, two = seconds(line, "1"), seconds(line, "2")
        print(f"{line}: {one:.1f} s on one core, {two:.1f} s on two; ratio {one / two:.2f}", flush=True)


def command(nuclei):
    """Default runs from start to end, by the clock, confined to one core and to two.

    Two unrelated runs at once, on a core each, show the most that this machine's second core can give.
    """
    (first, second, *_), environment = sorted(os.sched_getaffinity(0)), dict(os.environ)
    environment.pop("OMP_NUM_THREADS", None)

    def seconds(flags, cpus):
        with tempfile.TemporaryDirectory() as out:
            confined = ["taskset", "-c", str(cpus), sys.executable, "-m", "probvc.train", *flags, "--device", "cpu"]
            start = time.perf_counter()
            subprocess.run([*confined, "--out", out], check=True, capture_output=True, env=environment)
            return time.perf_counter() - start

    for flags, rounds in (["rich", "--data", str(nuclei / "train")], 3), (["rich"], 2), (["vct"], 3):
        for _ in range(rounds):
            one, two = seconds(flags, first), seconds(flags, f"{first},{second}")
            with ThreadPoolExecutor(2) as pool:
                together = mean(pool.map(partial(seconds, flags), (first, second)))
            print(
                f"{' '.join(flags)}: {one:.0f} s on one core, {two:.0f} s on two; ratio {one / two:.2f}, "
                f"and {2 * one / together:.2f} for unrelated runs",
                flush=True,
            )


if __name__ == "__main__":
    sections = {
        each.__name__: each
        for each in (verbs, defaults, functions, steps, inference, nodes, pixels, memory, cores, sharing, command)
    }
    if len(sys.argv) < 2 or not Path(sys.argv[1], "train").is_dir() or not set(sys.argv[2:]) <= sections.keys():
        sys.exit(f"{__doc__}\nThe sections are {', '.join(sections)}.")
    tune_process()
    torch.set_num_threads(1)
    pyro.enable_validation(False)
    for name in sys.argv[2:] or sections:
        sections[name](Path(sys.argv[1]))
