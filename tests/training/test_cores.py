"""One seed gives one run, however many cores train it."""

import multiprocessing
import os
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import probvc
from probvc.config import RICHConfig, RICHTraining, VAEConfig, VAETraining, VCTConfig, VCTTraining
from probvc.runs.folder import RunFolder
from probvc.training import train
from probvc.training.stepper import Stepper

CONFIGS = {
    "rich": RICHTraining(RICHConfig(tiles=True, width=8), "tetris", steps=4, batch_size=4),
    "vae": VAETraining(VAEConfig(32, width=8, latent_dim=2), "tetris", steps=4, batch_size=8),
    "vct": VCTTraining(VCTConfig(image_size=32, grid=2, width=8, hidden=16, concepts=4), steps=6, batch_size=8),
}
FLAGS = "--data tetris --model.image-size 16 --model.width 4 --model.latent-dim 2 --batch-size 2 --device cpu"
VAE = "train", "vae", *FLAGS.split()


@pytest.fixture(autouse=True)
def restored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "OMP_NUM_THREADS", "MKL_NUM_THREADS":  # the command sets them for its workers
        monkeypatch.setenv(name, "1")
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("name", CONFIGS)
def test_threads_change_a_run_only_by_rounding(name, monkeypatch):
    monkeypatch.setenv("PROBVC_FLOAT32", "1")

    def losses(threads, out):
        torch.set_num_threads(threads)
        train(replace(CONFIGS[name], log_every=1), out)
        return [line["loss"] for line in RunFolder(out).read_metrics()]

    one = pytest.approx(losses(1, "one"), rel=1e-5, abs=2e-4)  # the log has four decimals
    assert losses(3, "three") == one
    seed = Stepper._seed
    monkeypatch.setattr(Stepper, "_seed", lambda self, step, stream: seed(self, step, stream + 1))
    assert losses(1, "other") != one  # the same first weights, with other random numbers in the steps


def test_seeds_train_at_once_and_all_save_when_stopped(cli):
    def stop_once_both_train():
        logs = [Path(f"many/seed-{seed}/metrics.jsonl") for seed in (0, 1)]
        while not all(log.exists() and log.stat().st_size for log in logs):
            if over.is_set():
                return
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)

    torch.set_num_threads(2)
    over, before = threading.Event(), signal.signal(signal.SIGINT, signal.default_int_handler)  # a job may ignore it
    threading.Thread(target=stop_once_both_train).start()
    try:
        assert cli(*VAE, "--seeds", 0, 1, 2, "--steps", 5000, "--save-every", 5000, "--out", "many")[0] == 130
    finally:
        over.set()
        signal.signal(signal.SIGINT, before)
    assert not multiprocessing.active_children() and not Path("many/seed-2").exists()
    assert all(RunFolder(f"many/seed-{seed}").stopped_at() > 0 for seed in (0, 1))


def test_a_seed_ends_beside_others_as_it_would_alone(cli):
    torch.set_num_threads(2)
    status, table, _ = cli(*VAE, "--seeds", 0, 1, 2, "--steps", 2, "--out", "whole")
    assert status == 0 and "std" in table
    torch.set_num_threads(1)
    assert cli(*VAE, "--seed", 2, "--steps", 2, "--out", "alone")[0] == 0
    alone, beside = (probvc.load(run).guide.state_dict() for run in ("alone", "whole/seed-2"))
    torch.testing.assert_close(alone, beside, atol=0, rtol=0)


def test_the_error_of_one_seed_is_reported_and_stops_the_others(cli):
    torch.set_num_threads(2)
    Path("many/seed-1/weights.pt").mkdir(parents=True)
    status, _, message = cli(*VAE, "--seeds", 0, 1, "--steps", 100_000, "--out", "many")
    assert status == 2 and "is a folder, where a file must go" in message and not multiprocessing.active_children()
