"""RICH against its unsupervised peers: the F1 of centres that each reaches in a given time, and how fast it parses."""

import tempfile
import time
from pathlib import Path
from typing import Literal

import numpy as np
from centres import score
from PIL import Image
from to_centres import rich_centres
from truth import usual_width
from turns import Ours, Peer, show
from watershed import TUNING_IMAGES

from probvc.config import RICHTraining

PEERS = {"pyramids": ("routing-pyramids", 24, 2), "space": ("SPACE", 16, 4), "gnm": ("GNM", 28, 4)}
"""Each one's clone, the width of the objects that its settings are for, and its batch."""


def objects(
    folder: Path,
    /,
    clones: Path,
    python: Path,
    peers: tuple[Literal["pyramids", "space", "gnm"], ...] = ("pyramids", "space", "gnm"),
    minutes: float = 30,
    checks: int = 2,
    steps: tuple[int, ...] = (100, RICHTraining.steps),
) -> None:
    """RICH against Routing Pyramids, SPACE and GNM. Labels give the peers their zoom and their threshold.

    Args:
        folder: A set that benchmarks/real has laid out, whose images are of one size.
        clones: Holds the folders routing-pyramids, SPACE and GNM.
        python: The interpreter of the peers' environment.
        peers: Which of them to train.
        minutes: Of CPU, for each.
        checks: Each is scored so many times, off the clock.
        steps: RICH has a whole run for each.
    """
    for count in steps:
        ours = Ours(RICHTraining(data=str(folder / "train"), steps=count))
        guide, start = ours.train(lambda _: False, every=np.inf).guide, time.process_time()
        found = rich_centres(guide, folder / "test")
        rate = len(found) / (time.process_time() - start)
        f1 = score(found, folder / "test.json")["f1"]
        show("RICH", steps=ours.steps, seconds=ours.seconds, gb=ours.gb, f1=f1, parsed_per_second=rate)

    for name in peers:
        clone, width, batch_size = PEERS[name]
        zoom = width / usual_width(folder)
        with tempfile.TemporaryDirectory() as scratch:
            pictures = (Image.open(file).convert("RGB") for file in sorted((folder / "train").iterdir()))
            zoomed = [each.resize([round(zoom * side) for side in each.size], Image.BILINEAR) for each in pictures]
            np.save(images := Path(scratch, "images.npy"), zoomed)
            with Peer(name, python, clones / clone, images, batch_size, 60 * minutes) as peer:
                for check in range(1, checks + 1):
                    show(name, **peer.train_until(60 * minutes * check / checks), **_scores(peer, folder, zoom))


def _scores(peer, folder, zoom):
    """A peer this young is badly calibrated, so the labels of validation images choose its threshold."""
    files = {split: sorted((folder / split).absolute().iterdir()) for split in ("val", "test")}
    del files["val"][TUNING_IMAGES:]
    replies = {split: peer.ask(files=list(map(str, own)), zoom=zoom) for split, own in files.items()}

    def f1(split, threshold):
        kept = ([(x, y) for x, y, rank in each if rank >= threshold] for each in replies[split]["answer"])
        return score(dict(zip((file.name for file in files[split]), kept, strict=True)), folder / f"{split}.json")["f1"]

    ranks = [rank for each in replies["val"]["answer"] for *_, rank in each] or [0]
    best = max(np.quantile(ranks, np.linspace(0, 0.98, 20)), key=lambda threshold: f1("val", threshold))
    return {"f1": f1("test", best), "parsed_per_second": len(files["test"]) / replies["test"]["seconds"]}
