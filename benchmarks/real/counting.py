"""Kinds, counts and `teach`, for a trained run and a set that sets.py or atari.py laid out.

OMP_NUM_THREADS=1 python benchmarks/real/counting.py runs/real/blood-0 data/blood --images 0 5 1
"""

import json
import sys
import time
from collections import Counter, defaultdict
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import tyro
from centres import score
from supervision import draw_labels, label_flags

import probvc
from probvc import commands
from probvc.metrics import match_centres


def scores(run, folder, split, limit):
    """Of all of the split's images but those that the run was taught with."""
    run, coco = probvc.load(run), json.loads((truth := folder / f"{split}.json").read_text())
    source, taught = probvc.data.load_for(run.config, str(folder / split), None), run.guide.lesson
    labels = probvc.data.read_labels(truth, source, ignore={"display"} & {each["name"] for each in coco["categories"]})
    indices = [at for at in labels.objects if not (taught and split == "val" and source.name(at) in taught.images)]
    centres, counts, table = {}, [], defaultdict(Counter)
    for index in np.random.default_rng(0).permutation(indices)[:limit].tolist():
        (scene,) = probvc.inference.parse(run.guide, source.images([index]))
        true = [each for each in labels.objects[index] if not each["crowd"]]
        centres[source.name(index)] = found = [(each["x"], each["y"]) for each in scene["objects"]]
        counts.append([len(true), *scene["count"].values()])
        nearest = match_centres(found, [(each["x"], each["y"]) for each in true], np.inf)
        for ours, theirs in ((scene["objects"][row], true[at]) for row, at in enumerate(nearest) if at >= 0):
            if np.hypot(ours["x"] - theirs["x"], ours["y"] - theirs["y"]) <= np.hypot(*theirs["box"][2:]) / 2:
                table[theirs["kind"]][ours["kind"]] += 1

    kinds = {kind for row in table.values() for kind in row}
    called = {kind: kind if taught else max(table, key=lambda name: table[name][kind]) for kind in kinds}
    recalls = [sum(n for kind, n in row.items() if called[kind] == name) / row.total() for name, row in table.items()]
    true, mean, low, high = np.array(counts, float).T  # None, as for an image that is refused, becomes NaN
    figures = {"count_error": np.nanmean(abs(mean - true)), "refused": np.isnan(mean).sum()}
    if taught:
        figures |= {"coverage": np.mean((low <= true) & (true <= high)), "width": np.nanmean(high - low)}
    return score(centres, truth) | figures | {"kinds": len(kinds), "balanced_accuracy": np.mean(recalls)}


def main(
    run: str,
    folder: Path,
    /,
    images: tuple[int, ...] = (0, 5, 1),
    draws: tuple[int, ...] = (0, 1, 2),
    points: bool = False,
    split: str = "test",
    limit: int | None = None,
    out: Path = Path("runs/counting"),
) -> None:
    """Print a line of JSON for each draw of so many labelled validation `images`. 0 is the run as it is."""
    for count in images:
        for draw in draws if count else [None]:
            scored, figures = run, {}
            if count:
                scored = out / f"{folder.name}-{count}-{'points' if points else 'boxes'}-{draw}"
                labels = draw_labels(folder / "val.json", count, draw, points, scored)
                flags = [*label_flags(labels), "--out", scored, "--overwrite"]
                began = time.process_time()
                with redirect_stdout(sys.stderr):
                    commands.main([str(each) for each in ("teach", run, folder / "val", *flags)])
                figures["cpu_seconds"] = time.process_time() - began
            figures = {name: round(float(v), 3) for name, v in (scores(scored, folder, split, limit) | figures).items()}
            print(json.dumps({"set": folder.name, "labelled": count, "draw": draw} | figures), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
