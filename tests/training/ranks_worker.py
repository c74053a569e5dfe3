"""One rank of `test_ranks.py`: it trains each config, and saves what this rank saw and ended with."""

import os
import signal
from dataclasses import replace

import torch

from probvc import InputError, fit
from probvc.config import RICHConfig, RICHTraining, VAEConfig, VAETraining, VCTConfig, VCTTraining
from probvc.data import load
from probvc.guides import VAEGuide
from probvc.models import VAEModel
from probvc.training import ranks, train
from probvc.training.rich.pixels.crops import Crops
from probvc.training.stepper import Stepper

VCT = VCTTraining(
    model=VCTConfig(image_size=32, tokenizer="ae", grid=2, width=8, hidden=16, concepts=4, codes=16),
    steps=8,
    pretraining=0.5,
    batch_size=4,
    pretraining_batch_size=3,
    log_every=1,
)
OWN = VAETraining(VAEConfig(16, width=4, latent_dim=2), steps=2)
CONFIGS = {
    "rich": RICHTraining(init="rich-shapes2d", steps=4, batch_size=2, log_every=1),
    "scratch": RICHTraining(steps=14, batch_size=1, log_every=1),
    "learned": RICHTraining(RICHConfig(tiles=True, width=8), "tetris", steps=3, batch_size=2, log_every=1),
    "ae": VCT,
    "vq": replace(VCT, model=replace(VCT.model, tokenizer="vq")),
}


def train_all(folder):
    step, fetch, draw, seen = Stepper.step, Stepper.fetch, Crops.draw, {}

    def watched_fetch(self, number, size):
        seen.setdefault("noise", torch.randn(4, generator=torch.Generator().set_state(torch.get_rng_state())))
        seen.setdefault("images", []).append(images := fetch(self, number, size))
        return images

    def watched_draw(self, count):
        seen.setdefault("noise", torch.randn(4, generator=torch.Generator().set_state(torch.get_rng_state())))
        seen.setdefault("images", []).append(crops := draw(self, count))
        return crops

    def watched_step(self, number):
        if number == seen.get("interrupt_at") and ranks.index() == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        terms = step(self, number)
        seen["state"] = self.objective.state_dict()
        return terms

    Stepper.step, Stepper.fetch, Crops.draw = watched_step, watched_fetch, watched_draw
    for name, config in CONFIGS.items():
        seen.clear()
        train(config, folder / name)
        torch.save(seen, folder / f"{name}-{ranks.index()}.pt")

    seen.clear()
    torch.manual_seed(ranks.index())  # each rank makes other weights
    model, data = VAEModel(OWN.model), load("tetris", "validation")
    fit(model, VAEGuide(model), data, steps=OWN.steps, batch_size=2, log_every=1, out=folder / "fit")
    torch.save(seen, folder / f"fit-{ranks.index()}.pt")

    seen["interrupt_at"] = 1
    try:
        train(CONFIGS["rich"], folder / "resumed")
    except KeyboardInterrupt:
        train(CONFIGS["rich"], folder / "resumed", resume=True)
        (folder / f"stopped-{ranks.index()}").touch()
    try:
        train(VCT, folder / "ae")
    except InputError as error:
        (folder / f"refused-{ranks.index()}").write_text(str(error))


def main(folder, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", (folder / "rendezvous").as_uri(), rank=rank, world_size=2)
    train_all(folder)
    torch.distributed.barrier()
