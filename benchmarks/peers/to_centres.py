"""`parse` against scikit-image's watershed and SAM, from files on disk to centres."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import sam
import watershed as classical
from centres import score
from turns import show

import probvc
from probvc.inference.rich.finding import find
from probvc.inference.rich.selection import Selection

_SCRIPT = """import pathlib, pickle, sys, watershed
watershed.centres_in(pathlib.Path(sys.argv[1]), *pickle.load(sys.stdin.buffer))"""


def rich_centres(guide, folder):
    """What `probvc parse --no-overlays` does once it has loaded the run. That includes checking every file first."""
    images = probvc.data.load(folder)
    scenes = (found.scene for found in find(guide, images, range(len(images)), Selection(), masks=False))
    return {images.name(at): [(each["x"], each["y"]) for each in scene["objects"]] for at, scene in enumerate(scenes)}


def watershed(folder: Path, /, run: str = "rich-nuclei", rounds: int = 5) -> None:
    """`parse` against the watershed and SAM within one process, and then against the watershed as whole commands.

    Args:
        folder: A set that benchmarks/real has laid out.
        run: A run that was trained on it.
        rounds: The methods take so many turns, and each figure is a median.
    """
    test, guide, settings = folder.absolute() / "test", probvc.load(run).guide, classical.tune(folder)
    show("watershed", settings=settings[1:])

    methods = {"watershed": lambda: classical.centres_in(test, *settings), "RICH": lambda: rich_centres(guide, test)}
    for name, (found, seconds, ratio) in _in_turns(methods, rounds).items():
        f1 = float(score(found, folder / "test.json")["f1"])
        show(name, f1=f1, images_per_second=len(found) / seconds, times_the_watershed=ratio)
    sam.model()
    ((_, sams, _),) = _in_turns({"SAM": lambda: sam.proposals(min(test.iterdir()))}, 1).values()
    show("SAM", images_per_second=1 / sams, rich_is=sams * len(found) / seconds)

    def command(*args, **options):
        return lambda: subprocess.run([sys.executable, *args], check=True, capture_output=True, **options)

    with tempfile.TemporaryDirectory() as out:
        parse = "-m", "probvc", "parse", run, test, "--out", out, "--overwrite"
        commands = {
            "watershed": command(
                "-c", _SCRIPT, test, input=pickle.dumps(settings), cwd=Path(classical.__file__).parent
            ),
            "probvc parse": command(*parse),
            "probvc parse --no-overlays": command(*parse, "--no-overlays"),
            "probvc parse --limit 1": command(*parse, "--limit", "1"),
        }
        for name, (_, seconds, _) in _in_turns(commands, min(rounds, 3)).items():
            show(name, seconds_of_the_command=seconds)


def _in_turns(methods, rounds):
    """For each: its result, its seconds of CPU with its children's, and its speed as a multiple of the first's."""
    results, times = {}, {name: [] for name in methods}
    for _ in range(rounds):
        for name, method in methods.items():
            start = time.process_time() + sum(os.times()[2:4])
            results[name] = method()
            times[name].append(time.process_time() + sum(os.times()[2:4]) - start)
    first = next(iter(times.values()))
    return {
        name: (results[name], median(own), median(a / b for a, b in zip(first, own, strict=True)))
        for name, own in times.items()
    }
