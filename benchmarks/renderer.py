"""The windowed renderer against the full-canvas one, forward and backward, on parses of real scenes.

python benchmarks/renderer.py
"""

from dataclasses import replace

import torch
from torch.utils.benchmark import Timer

import probvc
from probvc.nn.render import render, render_plainly
from probvc.training.machine import tune_process


def main() -> None:
    tune_process()
    run = probvc.load("rich-shapes2d")
    with torch.no_grad():
        tree = run.guide(probvc.data.load("shapes2d", "test").images(range(12)))
    levels = [replace(nodes, frame=nodes.frame.requires_grad_()) for nodes in tree.values()]
    seconds = []
    for renderer in (render, render_plainly):
        scope = {"render": renderer, "levels": levels, "memory": run.model.memory}
        timer = Timer("render(levels, memory, 128).sum().backward()", globals=scope)
        seconds.append(timer.blocked_autorange(min_run_time=3).median)
        print(f"{renderer.__name__}: {1000 * seconds[-1]:.0f} ms for 12 images on one thread")
    print(f"ratio: {seconds[1] / seconds[0]:.1f}")


if __name__ == "__main__":
    main()
