"""How fast each model trains and infers, where the time goes, and how it scales. Run it on an idle Linux machine.

python benchmarks/speed                  everything, in about half an hour
python benchmarks/speed rich scaling     some sections
"""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import pyro
import torch
from plain_render import render_plainly
from timing import matmul_peak, matrix_work, python_shares, side_by_side
from workloads import late_steps

import probvc
from probvc.config import PRESETS, RICHConfig, RICHTraining, VCTTraining
from probvc.inference import nll, parse
from probvc.machine import tune_process
from probvc.nn.rich.render import render

WORKLOADS = str(Path(__file__).with_name("workloads.py"))


def literally(action):
    """`action`, with a full canvas for every node."""

    def plain():
        with patch("probvc.models.rich.model.render", render_plainly):
            action()

    return plain


def compare(label, fast, literal, images=(1, 1), rounds=5):
    ours, theirs = (
        seconds / count for seconds, count in zip(side_by_side(fast, literal, rounds=rounds), images, strict=True)
    )
    print(f"{label}: {1 / ours:.4g} images/s, literally {1 / theirs:.3g}; ratio {theirs / ours:.1f}")


def breakdown(label, step):
    shares, (share, rate), peak = python_shares(step), matrix_work(step), matmul_peak()
    print(f"{label}: Pyro {shares['pyro']:.1%}, data {shares['data']:.1%}, matrix work {share:.0%};", end=" ")
    print(f"{rate / 1e9:.1f} GFLOP/s, {rate / peak:.0%} of the peak of {peak / 1e9:.0f}")


def rich():
    run, x = probvc.load("rich-shapes2d"), probvc.data.load("shapes2d", "test").images(range(48))
    with torch.no_grad():
        levels = [replace(nodes, frame=nodes.frame.requires_grad_()) for nodes in run.guide(x[:12]).values()]
    renderings = (
        lambda draw=draw: draw(levels, run.model.memory, 128).sum().backward() for draw in (render, render_plainly)
    )
    compare("RICH renderer, forward and backward", *renderings, (12, 12))
    step = late_steps(config := RICHTraining(), "rich-shapes2d")
    compare("RICH step", step, literally(step), (config.batch_size,) * 2)

    def likelihood():
        nll(run.model, run.guide, x[:2], samples=50)

    compare("RICH NLL from 50 samples", likelihood, literally(likelihood), (2, 2), rounds=3)
    print(f"RICH parse, which renders nothing: {len(x) / side_by_side(lambda: parse(run.guide, x))[0]:.0f} images/s")
    breakdown("RICH step", step)


def vct():
    paper = replace(PRESETS["vct"]["paper"], batch_size=2, swaps=2)  # its own batch of 32 needs 9 GB
    step, literal = late_steps(config := VCTTraining(), "vct-room"), late_steps(paper)
    compare("VCT step", lambda: [step() for _ in range(256)], literal, (256 * config.batch_size, 2), rounds=2)
    x = probvc.data.load("room", "test").images(range(64))
    guides = probvc.load("vct-room").guide, probvc.guides.VCTGuide(probvc.models.VCTModel(paper.model))
    with torch.no_grad():
        compare("VCT encode", lambda: guides[0].encode(x), lambda: guides[1].encode(x[:4]), (64, 4))
    breakdown("VCT step", step)
    breakdown("VCT step of pretraining", late_steps(config, first=0))


def scaling():
    wide = replace(RICHConfig.objects, grid=4), replace(RICHConfig.parts, grid=4)
    variants = {
        "256 x 256 (4 times the pixels)": RICHConfig(image_size=256),
        "4 x 4 objects (4 times the nodes)": RICHConfig(objects=wide[0]),
        "4 x 4 objects and parts (13.6 times the nodes)": RICHConfig(objects=wide[0], parts=wide[1]),
    }
    steps = [late_steps(RICHTraining(model=model), "rich-shapes2d") for model in (RICHConfig(), *variants.values())]
    usual, *others = side_by_side(*steps, rounds=8)
    for label, seconds in zip(variants, others, strict=True):
        print(f"RICH step at {label}: {seconds / usual:.2f} times as long")


def workload(*args, threads=1, processes=1):
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"] * (processes > 1)
    command = [sys.executable, *launcher, WORKLOADS, str(threads), *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def cores():
    ways = {"one thread": {}, "two threads": {"threads": 2}, "two ranks": {"processes": 2}}
    for model in ("rich", "vct"):
        rounds = [[float(workload("throughput", model, **way)) for way in ways.values()] for _ in range(3)]
        for column, label in enumerate(ways):
            rate, ratio = median(row[column] for row in rounds), median(row[column] / row[0] for row in rounds)
            print(f"{model}, {label}: {rate:.0f} images/s; ratio {ratio:.2f}")


def memory():
    with tempfile.TemporaryDirectory() as folder, patch.dict("os.environ", PROBVC_CACHE=f"{folder}/cache"):
        scenes = probvc.data.load("shapes2d", "train")
        some = np.stack([scenes.pixels(index) for index in range(2000)])
        for copies in (1, 10):
            np.save(path := f"{folder}/{copies}.npy", np.concatenate([some] * copies))
            probvc.data.load(path)
            for model in ("rich", "vct"):
                print(f"{model} on {copies * len(some):,} images: {workload('memory', model, path)}")


def quality():
    print("rich, one thread:", workload("quality", "rich"))
    print("rich, two ranks:", workload("quality", "rich", processes=2))
    print("vct, one thread:", workload("quality", "vct"))


if __name__ == "__main__":
    tune_process()
    torch.set_num_threads(1)
    pyro.enable_validation(False)
    sections = {section.__name__: section for section in (rich, vct, scaling, cores, memory, quality)}
    for name in sys.argv[1:] or sections:
        sections[name]()
