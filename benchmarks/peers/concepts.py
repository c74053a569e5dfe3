"""VCT against a β-TCVAE and against its authors' code: the seconds of CPU until the DCI reaches a bar."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from turns import Ours, Peer, show

import probvc
from probvc import metrics
from probvc.config import default_config
from probvc.inference.batching import spread

_TRAINING_IMAGES, _SCORED_IMAGES = 20_000, 2000
_EVERY = 15  # seconds


def concepts(
    clones: Path, python: Path, data: str = "room", bar: float = 0.8, patience: float = 150, authors_seconds: float = 25
) -> None:
    """VCT against pythae's β-TCVAE, and against its authors' code.

    Args:
        clones: Holds the folder VCT.
        python: The interpreter of the peers' environment.
        data: A source with factors.
        bar: The DCI to reach, on validation images.
        patience: The β-TCVAE may take so many seconds, or as long as our VCT.
        authors_seconds: For how long the authors' steps are timed.
    """
    train, held_out = (probvc.data.load(data, split, 64) for split in ("train", "validation"))
    scored = spread(len(held_out), _SCORED_IMAGES)
    x, factors = held_out.images(scored), held_out.factors[scored]
    ours, reached = Ours(replace(default_config("vct", data), data=data)), {}

    def record(method, seconds, steps, codes):
        show(method, seconds=seconds, steps=steps, dci=(dci := float(metrics.dci(codes, factors)[0])))
        if dci >= bar:
            reached.setdefault(method, seconds)

    with tempfile.TemporaryDirectory() as scratch:
        np.save(
            images := Path(scratch, "train.npy"), [train.resized(at) for at in spread(len(train), _TRAINING_IMAGES)]
        )
        np.save(file := f"{scratch}/scored.npy", [held_out.resized(at) for at in scored])
        with Peer("tcvae", python, clones, images, 64) as tcvae, Peer("vct", python, clones / "VCT", images, 4) as vct:

            def tcvae_until(seconds):
                if "beta-TCVAE" not in reached:
                    state = tcvae.train_until(seconds)
                    record("beta-TCVAE", state["seconds"], state["steps"], tcvae.ask(file=file)["answer"])

            @torch.no_grad()
            def turn(run):
                training = {module: module.training for module in run.guide.modules()}
                tokens = torch.cat([run.guide.eval().encode(batch) for batch in x.split(100)])
                for module, was in training.items():
                    module.training = was
                record("VCT", ours.seconds, ours.steps, metrics.principal_components(tokens.numpy()))
                tcvae_until(ours.seconds)
                vct.train_until(min(ours.seconds / 3, authors_seconds))
                return "VCT" in reached

            run = ours.train(turn, _EVERY)
            for seconds in np.linspace(ours.seconds, patience, 4)[1:] if patience > ours.seconds else ():
                tcvae_until(seconds)
            rate = ours.rate * run.config.batch_size
            show("VCT", seconds_to_bar=reached.get("VCT"), images_per_second=rate)
            for method, state in ("beta-TCVAE", tcvae.train_until(0)), ("authors", vct.train_until(authors_seconds)):
                rate = state["images"] / state["seconds"]
                show(method, seconds_to_bar=reached.get(method), images_per_second=rate, **state)
