"""Work that is shared out among processes gives what one process gives."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import probvc
from probvc.cores import shared_out
from probvc.data.readers.held import Held
from probvc.training.rich.kinds import find_kinds
from probvc.training.rich.typical import typical_fit

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(sys.platform != "linux" or torch.accelerator.is_available(), reason="it never forks")


@pytest.fixture
def two_cores():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def noisy(job):
    return job, os.getpid(), torch.rand(()).item()


def test_the_processes_outlive_a_sigterm_that_their_parent_handles(two_cores):
    def signalled(job):
        os.kill(os.getpid(), signal.SIGTERM)
        return job, os.getpid()

    before = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        jobs, processes = zip(*shared_out(signalled, range(4), CPU), strict=True)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert jobs == (0, 1, 2, 3) and os.getpid() not in processes


def test_results_come_in_order_with_the_same_random_numbers(two_cores):
    jobs, processes, noise = zip(*shared_out(noisy, range(9), CPU), strict=True)
    assert jobs == tuple(range(9)) and len({*processes} - {os.getpid()}) == 2 and len({*noise}) == 9
    torch.set_num_threads(1)
    assert list(shared_out(noisy, range(9), CPU)) == [(job, os.getpid(), noise[job]) for job in jobs]
    torch.manual_seed(1)
    assert not {each[2] for each in shared_out(noisy, range(9), CPU)} & {*noise}


def test_a_script_and_a_single_job_stay_in_their_process(two_cores, monkeypatch):
    assert [each[1] for each in shared_out(noisy, [0], CPU)] == [os.getpid()]
    monkeypatch.setattr("probvc.machine.is_tuned", False)
    assert {each[1] for each in shared_out(noisy, range(3), CPU)} == {os.getpid()}


def test_an_error_keeps_its_type_and_its_message(two_cores):
    def refuse(job):
        raise probvc.InputError(f"job {job} is wrong")

    with pytest.raises(probvc.InputError) as caught:
        list(shared_out(refuse, range(3), CPU))
    assert str(caught.value) == "job 0 is wrong"


def test_a_killed_process_ends_the_command_with_a_message(cli, two_cores, tmp_path, monkeypatch):
    def killed(*_, parent=os.getpid()):  # noqa: B008
        assert os.getpid() != parent
        os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr("probvc.commands.vct.segment", killed)
    status, _, message = cli("parse", "vct-tetris", "tetris", "--limit", 40, "--out", tmp_path / "out")
    assert status == 2 and "OMP_NUM_THREADS=1" in message and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "command",
    [
        "parse rich-shapes2d shapes2d --limit 5 --masks --csv --out OUT",
        "parse rich-nuclei fields --masks --csv --out OUT",
        "parse vct-tetris tetris --limit 5 --masks --out OUT",
        "score rich-shapes2d shapes2d --limit 5 --out OUT",
        "score rich-nuclei fields --limit 3 --out OUT",
        "evaluate rich-shapes2d --limit 3 --samples 2 --json",
        "evaluate rich-nuclei --data fields --limit 3 --samples 2 --json",
        "evaluate vct-tetris --limit 5 --json",
    ],
)
def test_a_command_gives_the_same_on_two_cores_as_on_one(command, cli, two_cores, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(probvc.inference.batching.batches, "__defaults__", (2,))
    monkeypatch.setattr("probvc.inference.rich.tiled.mosaic._PIXELS_AT_ONCE", 1)
    os.mkdir("fields")
    for number, width in enumerate([60, 60, 70, 1400]):  # the last is parsed in tiles
        Image.fromarray(discs(number, width)).save(f"fields/{number}.png")
    forks, results = [], []
    monkeypatch.setattr(os, "fork", lambda fork=os.fork: forks.append(torch.get_num_threads()) or fork())
    for cores in 2, 1:
        torch.set_num_threads(cores)
        status, printed, message = cli(*command.replace("OUT", f"out{cores}").split())
        assert status == 0, message
        files = {file.parts[1:]: file.read_bytes() for file in Path(f"out{cores}").rglob("*.*")}
        results.append((printed.replace(f"out{cores}", ""), files))
    assert results[0] == results[1] and {*forks} == {2}


def test_a_runs_typical_fit_and_kinds_are_those_of_its_images_taken_one_by_one(two_cores, monkeypatch):
    guide, forks, results = probvc.load("rich-nuclei").guide, [], []
    images = Held([discs(seed, 120)[..., None].repeat(3, 2) for seed in range(4)], None)
    monkeypatch.setenv("PROBVC_FLOAT32", "1")
    monkeypatch.setattr(os, "fork", lambda fork=os.fork: forks.append(torch.get_num_threads()) or fork())
    for cores, pixels in (2, 2 * 60 * 120), (1, 1):
        torch.set_num_threads(cores)
        monkeypatch.setattr("probvc.inference.rich.tiled.mosaic._PIXELS_AT_ONCE", pixels)
        results.append([*typical_fit(guide, images).usual, *np.ravel(find_kinds(guide, images).weights)])
    assert forks == [2] * 4 and results[0] == pytest.approx(results[1], rel=0.01, abs=0.002)


def discs(seed, width):
    random, (y, x) = np.random.default_rng(seed), np.mgrid[:60, :width]
    light = sum(np.clip(9 - np.hypot(x - left, y - random.uniform(20, 40)), 0, 1) for left in range(15, width, 30))
    return random.poisson(8 + 80 * light).astype(np.uint8)
