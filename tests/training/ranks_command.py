"""Run by `test_ranks.py` under torchrun: the training command, saying whether leaving the group ended its threads."""

import runpy
from pathlib import Path

import budgets
import pytest
import torch.distributed as distributed

destroy = distributed.destroy_process_group


def threads():
    return "some" if any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")) else "none"


def watched_destroy():
    before = threads()
    destroy()
    print(f"gloo threads: {before} before, {threads()} after")


if __name__ == "__main__":
    budgets.cut(pytest.MonkeyPatch())
    distributed.destroy_process_group = watched_destroy
    runpy.run_module("probvc.train", run_name="__main__")
