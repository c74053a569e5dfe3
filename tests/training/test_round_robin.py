import copy
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest
import torch

import probvc
from probvc import InputError
from probvc.config import RICHConfig, RICHTraining
from probvc.config.registry import row_of
from probvc.training import round_robin, train
from probvc.training.stepper import Stepper

pytestmark = pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="forks")

TILED = RICHTraining(RICHConfig(tiles=True, width=8), "tetris", steps=8, batch_size=2, log_every=1, save_every=5)
MATCHING = RICHTraining(init="rich-shapes2d", steps=6, batch_size=2, dreams=2, log_every=1)


@pytest.fixture(autouse=True)
def short_laps(monkeypatch):
    monkeypatch.setattr(round_robin, "_LAP", 4)


def weights(folder):
    return torch.load(folder / "weights.pt")


def literally(count):
    """One process, which keeps old weights at hand, in the place of `RoundRobin`."""

    def steps(self, steps):
        past, moves = {}, {}
        for step in steps:
            past[step] = copy.deepcopy(self.objective.state_dict())
            began = max(step - step % 4, step - step % self.config.save_every)
            self.objective.load_state_dict(past[max(began, step - count + 1)])
            for name, weight in self.objective.named_parameters():
                weight.data.add_(moves[step - count][name] if step - count >= began else 0, alpha=count - 1)
            terms = self.differentiate(step)
            self.objective.load_state_dict(past[step])
            self.update(step)
            moves[step] = {name: weight.data - past[step][name] for name, weight in self.objective.named_parameters()}
            self.finish(step)
            yield terms

    return steps


@pytest.mark.parametrize(("config", "count"), [(TILED, 2), (TILED, 3), (MATCHING, 2)], ids=["2", "3", "matching"])
def test_each_gradient_is_of_old_weights_moved_on_by_their_last_update(config, count, tmp_path, monkeypatch):
    threads = torch.get_num_threads()
    train(config, tmp_path / "forked", processes=count)
    assert not multiprocessing.active_children() and torch.get_num_threads() == threads
    monkeypatch.setattr(Stepper, "steps", literally(count))
    train(config, tmp_path / "literal")
    torch.testing.assert_close(weights(tmp_path / "forked"), weights(tmp_path / "literal"))
    forked, literal = (
        [json.loads(line)["loss"] for line in (tmp_path / name / "metrics.jsonl").read_text().splitlines()]
        for name in ("forked", "literal")
    )
    assert len(forked) == config.steps and forked == pytest.approx(literal, rel=1e-4)


def in_a_worker(monkeypatch, at, action):
    differentiate, first = Stepper.differentiate, os.getpid()

    def patched(self, step):
        assert step != at or os.getpid() != first
        return action() if step == at else differentiate(self, step)

    monkeypatch.setattr(Stepper, "differentiate", patched)


def test_a_run_that_was_stopped_or_lost_a_worker_resumes_exactly(tmp_path, monkeypatch):
    train(TILED, tmp_path / "whole", processes=2)
    differentiate, out = Stepper.differentiate, tmp_path / "broken"

    def interrupted(self, step):
        if step == 1:
            os.kill(os.getppid(), signal.SIGINT)
        return differentiate(self, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stepper, "differentiate", interrupted)
        train(TILED, out, processes=2)
    assert len((out / "metrics.jsonl").read_text().splitlines()) == 4  # the end of the lap
    with monkeypatch.context() as patch, pytest.raises(InputError, match="was killed"):
        in_a_worker(patch, 6, lambda: os.kill(os.getpid(), signal.SIGKILL))
        train(TILED, out, processes=2, resume=True)
    train(TILED, out, processes=2, resume=True)
    torch.testing.assert_close(weights(out), weights(tmp_path / "whole"), atol=0, rtol=0)


def test_a_workers_error_is_raised_and_its_bad_gradient_skipped(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        in_a_worker(patch, 1, lambda: 1 / 0)
        train(TILED, tmp_path / "failed", processes=3)
    assert not multiprocessing.active_children()
    in_a_worker(monkeypatch, 1, dict)
    train(replace(TILED, steps=3), tmp_path / "skipped", processes=2)
    lines = map(json.loads, (tmp_path / "skipped/metrics.jsonl").read_text().splitlines())
    assert [(line["step"], line["skipped"]) for line in lines] == [(1, 0), (3, 1)]


def test_the_plain_command_takes_two_processes_and_leaves_none_when_killed(tmp_path):
    program = "import sys, torch, probvc.commands; torch.set_num_threads(3); probvc.commands.main(sys.argv[1:])"
    flags = [
        "train",
        "rich",
        "--init",
        "rich-shapes2d",
        "--batch-size",
        "1",
        "--sleep-samples",
        "1",
        "--log-every",
        "1",
    ]
    log = tmp_path / "run/metrics.jsonl"
    with psutil.Popen([sys.executable, "-c", program, *flags, "--out", log.parent], stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and not (log.exists() and log.stat().st_size):
            time.sleep(0.1)
        workers = first.children()
        first.kill()
    assert len(workers) == 1
    for _ in range(600):
        if not (alive := [each for each in workers if running(each)]):
            break
        time.sleep(0.1)
    assert not alive


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_short_run_or_another_model_stays_in_one_process(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)

    def count(config, data="shapes2d"):
        objective, images = row_of(config).objective(config), probvc.data.load(data)
        return round_robin.count_processes(None, objective, images, torch.device("cpu"))

    usual = probvc.load("rich-shapes2d").config
    assert [count(usual), count(replace(usual, steps=99)), count(usual, "shapes3d")] == [2, 1, 1]
    assert count(probvc.config.default_config("vae")) == 1
    assert count(probvc.config.RICHTraining(model=probvc.config.RICHConfig(guide="learned", tiles=False))) == 1
    with monkeypatch.context() as patch:
        patch.setattr(multiprocessing.current_process(), "daemon", True)  # as in a `multiprocessing.Pool`
        assert count(usual) == 1
    for model, number, cause in ("vae", 2, "only for a tiled RICH"), ("vae", 0, "from 1 to 4"):
        status, _, message = cli("train", model, "--processes", number, "--out", tmp_path / "run")
        assert status == 2 and cause in message and not (tmp_path / "run").exists()
