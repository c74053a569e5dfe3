"""RICH against SPACE and GNM: each trains for as long as RICH's default run takes, and then parses the test images."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np
from centres import score
from PIL import Image
from to_centres import rich_centres
from turns import Ours, Peer, show

from probvc.config import RICHTraining

SIDE, CROP = 128, 64  # of the peers' images, and of RICH's crops


def objects(folder: Path, /, clones: Path, python: Path, batch_size: int = 4, steps: int = RICHTraining.steps) -> None:
    """RICH against SPACE and GNM.

    Args:
        folder: A set that benchmarks/real has laid out. The peers see its images whole, at 128 x 128.
        clones: Holds the folders SPACE and GNM.
        python: The interpreter of the peers' environment.
        batch_size: The peers'. A small one gives them more updates in the time.
        steps: RICH's.
    """
    files = {split: sorted((folder / split).absolute().iterdir()) for split in ("train", "val", "test")}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        squares = [Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.BILINEAR) for file in files["train"]]
        np.save(images := Path(scratch, "images.npy"), np.stack(squares))
        del squares
        peers = {
            name: running.enter_context(Peer(name.lower(), python, clones / name, images, batch_size))
            for name in ("SPACE", "GNM")
        }
        ours = Ours(RICHTraining(data=str(folder / "train"), steps=steps))

        def catch_up(_):
            for peer in peers.values():
                peer.train_until(ours.seconds)

        run = ours.train(catch_up, every=15)
        catch_up(run)
        trained, gb = {name: peer.train_until(0) for name, peer in peers.items()}, ours.gb

        times, cells = {name: [] for name in ("RICH", *peers)}, {}
        for _ in range(3):
            start = time.process_time()
            found = rich_centres(run.guide, folder / "test")
            times["RICH"].append(time.process_time() - start)
            for name, peer in peers.items():
                reply = peer.ask(files=list(map(str, files["test"])))
                cells[name] = reply["answer"]
                times[name].append(reply["seconds"])
        parsed = {name: len(files["test"]) / median(each) for name, each in times.items()}

        def f1(cells, split, threshold):
            kept = ([(x, y) for x, y, chance in each if chance >= threshold] for each in cells)
            return score(dict(zip((file.name for file in files[split]), kept, strict=True)), folder / f"{split}.json")[
                "f1"
            ]

        pixels = ours.rate * run.config.batch_size * CROP**2
        figures = {"f1": score(found, folder / "test.json")["f1"], "parsed_per_second": parsed["RICH"], "gb": gb}
        show("RICH", steps=ours.steps, seconds=ours.seconds, pixels_per_second=pixels, **figures)
        for name, peer in peers.items():
            # A peer this young is badly calibrated, so labels of validation images choose its threshold.
            val = peer.ask(files=list(map(str, files["val"])))["answer"]
            thresholds = [0.5, *np.quantile(np.array(val)[..., 2], np.linspace(0, 0.98, 50)).tolist()]
            best = max(thresholds, key=lambda threshold: f1(val, "val", threshold))  # noqa: B023
            theirs = trained[name].pop("images") * SIDE**2 / trained[name]["seconds"]
            figures = {"f1": f1(cells[name], "test", 0.5), "tuned_f1": f1(cells[name], "test", best)}
            figures |= {"parsed_per_second": parsed[name], "pixels_per_second": theirs, "rich_is": pixels / theirs}
            show(name, **trained[name], **figures)
