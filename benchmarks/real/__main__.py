"""RICH beside a watershed and SAM, on sets that sets.py or atari.py laid out.

OMP_NUM_THREADS=1 python benchmarks/real data/nuclei data/apples --methods no-flag examples --seeds 0
"""

import json
import shlex
import time
from pathlib import Path
from typing import Literal, get_args

import centres
import numpy as np
import tyro
import watershed
from crops import write_crops
from layout import boxes_of, mask_path
from overlaps import score_boxes, score_masks
from PIL import Image
from running import probvc, trained
from truth import has_only_centres, true_boxes

# SAM comes last, since a command's peak memory is never less than that of the process which starts it.
Method = Literal["no-flag", "examples", "teach", "watershed", "sam"]


def scores(folder, scored, split, boxes, labels_of):
    """Score the `boxes` of each image of `scored`, which is the set `folder` or its crops, and its `labels_of`."""
    if not (truth := scored / f"{split}.json").exists():
        return {"found": sum(map(len, boxes.values()))}
    if has_only_centres(folder):
        figures = centres.score({name: centres.of_boxes(own) for name, own in boxes.items()}, truth)
        return figures | {"count_error": figures["count_error"] / figures["true_count"]}
    true = true_boxes(scored, split)
    figures = score_boxes((boxes.get(name, []), own) for name, own in true.items())
    if (scored / "masks").exists():
        figures |= score_masks((labels_of(name), Image.open(mask_path(scored, name))) for name in true)
    return figures


def rich_figures(folder, scored, split, run, training):
    """A run has `said_it_failed` if making it gave a warning, or if it refuses to count most of the images."""
    if training["status"]:
        return training | {"said_it_failed": True}
    parsed = run.with_name(f"parsed-{scored.name}-{split}")
    flags = ["--out", parsed, "--overwrite", "--no-overlays", *["--masks"] * (scored / "masks").exists()]
    parsing = probvc("parse", run, scored / split, *flags)
    record = training | {f"parse_{name}": value for name, value in parsing.items()}
    if parsing["status"]:
        return record | {"said_it_failed": True}
    scenes = [json.loads(line) for line in (parsed / "scenes.jsonl").read_text().splitlines()]
    boxes = {scene["image"]: [each["box"] for each in scene["objects"]] for scene in scenes}
    figures = scores(folder, scored, split, boxes, lambda name: Image.open(parsed / "masks" / "objects" / name))
    if any(scene["count"]["low"] is not None for scene in scenes):
        true = true_boxes(scored, split)
        counts = [(scene["count"], len(true[scene["image"]])) for scene in scenes if "problem" not in scene]
        figures["coverage"] = float(np.mean([each["low"] <= count <= each["high"] for each, count in counts]))
    refused = sum("problem" in scene for scene in scenes)
    said_it_failed = bool(training["warnings"]) or refused > len(scenes) / 2
    return figures | {"said_it_failed": said_it_failed, "refused": refused} | record


def peer_figures(folder, scored, split, method, seed):
    began, paths = time.process_time(), sorted((scored / split).iterdir())
    if method == "sam":
        import sam

        wanted, record = sam.wanted(folder, seed), {}
        labels = {path.name: sam.labels_in(path, *wanted) for path in paths}
    else:
        settings = watershed.tune(folder)
        record = {"settings": [settings.contrast, settings.threshold, settings.radius]}
        labels = {path.name: watershed.labels_in(path, settings) for path in paths}
    record["seconds"] = time.process_time() - began
    return scores(folder, scored, split, {name: boxes_of(own) for name, own in labels.items()}, labels.get) | record


def show(line):
    print(json.dumps({name: round(v, 3) if isinstance(v, float) else v for name, v in line.items()}), flush=True)


def main(
    sets: list[Path],
    /,
    methods: tuple[Method, ...] = ("no-flag", "examples", "teach", "watershed"),
    seeds: tuple[int, ...] = (0, 1, 2),
    out: Path = Path("runs/real"),
    split: Literal["test", "val"] = "test",
    crops: bool = False,
    flags: str = "",
) -> None:
    """Print a line of JSON for each run, and then each method's mean box F1.

    Args:
        sets: Their folders.
        methods: RICH with no flag, with three examples, or taught with one labelled image; or a peer.
        seeds: Each seeds a run, and draws its examples or its labelled image.
        out: Where the runs go. Those that are there with the same flags are scored, and not trained again.
        split: The images to score. Examples and labels come from val, so scores on it flatter.
        crops: Score only two crops of each test split, which is what SAM has time for.
        flags: More flags for `train rich`, as in --flags="--steps 100".
    """
    if missing := [str(folder) for folder in sets if not (folder / split).is_dir()]:
        raise SystemExit(f"there is no folder {split} in {', '.join(missing)}; sets.py lays out the sets")
    if crops and split != "test":
        raise SystemExit("--crops are cut from the test split, so it cannot go with --split val")
    for method in (each for each in get_args(Method) if each in methods):
        box_f1 = {}
        for folder in sets:
            if method != "no-flag" and not (folder / "val.json").exists():
                continue
            scored = write_crops(folder, out / "crops" / f"{folder.name}-crops") if crops else folder
            for seed in [None] if method == "watershed" else seeds:
                if method in ("watershed", "sam"):
                    figures = peer_figures(folder, scored, split, method, seed)
                else:
                    run, training = trained(folder, method, seed, out, shlex.split(flags))
                    figures = rich_figures(folder, scored, split, run, training)
                show({"set": folder.name, "method": method, "seed": seed} | figures)
                if (folder / "val.json").exists() and not has_only_centres(folder):
                    box_f1.setdefault(folder.name, []).append(figures.get("box_f1", 0))
        if means := {name: round(np.mean(own), 3) for name, own in box_f1.items()}:
            show({"method": method, "mean_box_f1": np.mean([*box_f1.values()]), **means})


if __name__ == "__main__":
    tyro.cli(main)
