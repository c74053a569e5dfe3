"""Two processes on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from processes import start, status
from ranks_worker import CONFIGS, OWN, main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


def torchrun(*args):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command = [*launcher, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", *map(str, args)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    assert [*map(status, [start(main, folder, rank) for rank in (0, 1)])] == [0, 0]
    return folder


@pytest.mark.parametrize("name", [*CONFIGS, "fit"])
def test_ranks_see_other_images_and_noise_but_keep_one_state(folder, name):
    first, second = (torch.load(folder / f"{name}-{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first["state"], second["state"], atol=0, rtol=0)
    assert not torch.equal(first["noise"], second["noise"])
    ours, theirs = (
        {image.numpy().tobytes() for batch in each["images"] for image in batch} for each in (first, second)
    )
    assert ours and not ours & theirs
    lines = (folder / name / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == list(range(1, CONFIGS.get(name, OWN).steps + 1))


def test_a_signal_to_one_rank_stops_both_and_they_resume_exactly(folder):
    assert (folder / "stopped-0").exists() and (folder / "stopped-1").exists()
    resumed, whole = (torch.load(folder / name / "weights.pt") for name in ("resumed", "rich"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def test_the_writers_error_reaches_the_other_rank(folder):
    assert all("already holds a run" in (folder / f"refused-{rank}").read_text() for rank in (0, 1))


def test_the_command_reports_once_and_leaves_no_thread_to_end_later(tmp_path):
    flags = ["--steps", 3, "--model.image-size", 32, "--model.width", 8, "--batch-size", 2, "--out", tmp_path]
    result = torchrun(Path(__file__).with_name("ranks_command.py"), "vae", *flags)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.count("Quick scores") == 1
    assert result.stdout.count("gloo threads: some before, none after") == 2
    assert "deprecated" not in result.stderr
