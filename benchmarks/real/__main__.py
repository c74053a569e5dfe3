"""RICH with its default flags, beside a watershed tuned with labels, on sets that sets.py or atari.py laid out.

OMP_NUM_THREADS=1 python benchmarks/real data/nuclei data/Boxing --seeds 0 1 2
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tyro
from centres import score
from PIL import Image
from watershed import tuned_scores

from probvc.metrics import miou


def probvc(*args):
    """Run a command as a user would. Returns its seconds of CPU and, on Linux, its peak memory in GB."""
    process = subprocess.Popen([sys.executable, "-m", "probvc", *map(str, args)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"probvc {args[0]} failed")
    return round(usage.ru_utime + usage.ru_stime), round(usage.ru_maxrss / 2**20, 2)


def rich_scores(folder, run, seed, split):
    figures = {}
    if not run.exists():
        figures["seconds"], figures["gb"] = probvc(
            "train", "rich", "--data", folder / "train", "--seed", seed, "--out", run
        )
    masked, parsed = (folder / "masks").exists(), run / f"parsed-{split}"
    probvc("parse", run, folder / split, "--out", parsed, *["--masks"] * masked)
    scenes = map(json.loads, (parsed / "scenes.jsonl").read_text().splitlines())
    centres = {scene["image"]: [(each["x"], each["y"]) for each in scene["objects"]] for scene in scenes}
    if not (truth := folder / f"{split}.json").exists():
        return figures | {"count": sum(map(len, centres.values()))}
    if masked:
        homes = parsed / "masks" / "objects", folder / "masks"
        pairs = ([np.array(Image.open(home / name), int)[None] for home in homes] for name in centres)
        figures["miou"] = np.mean([miou(*pair) for pair in pairs if pair[1].any()])
    return score(centres, truth) | figures


def main(
    sets: list[Path],
    /,
    seeds: tuple[int, ...] = (0, 1, 2),
    out: Path = Path("runs/real"),
    split: str = "test",
    watershed: bool = True,
) -> None:
    """Print a line of JSON for each run. Runs that are in `out` already are scored, not trained again."""

    def show(folder, method, figures):
        rounded = {name: round(float(value), 3) for name, value in figures.items()}
        print(json.dumps({"set": folder.name, "method": method} | rounded), flush=True)

    for folder in sets:
        for seed in seeds:
            show(folder, f"seed {seed}", rich_scores(folder, out / f"{folder.name}-{seed}", seed, split))
        if watershed and split == "test" and (folder / "test.json").exists():
            show(folder, "watershed", tuned_scores(folder))


if __name__ == "__main__":
    tyro.cli(main)
