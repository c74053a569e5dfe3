"""Ways to time a function on a noisy machine."""

import signal
import time
from collections import Counter
from pathlib import Path
from statistics import median
from traceback import walk_stack

import pyro
import torch
from torch.utils.flop_counter import FlopCounterMode

import probvc.data

_MATRIX_OPS = ("mm", "bmm", "addmm", "baddbmm", "mkldnn_convolution", "_slow_conv2d_forward", "convolution_backward")


def side_by_side(*actions, rounds=5):
    """Each action's median seconds. They take turns, so that a slow spell of the machine falls on all alike."""

    def seconds(action):
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    times = [[seconds(action) for action in actions] for _ in range(1 + rounds)][1:]
    return [median(column) for column in zip(*times, strict=True)]


def matmul_peak():
    """FLOPs a second in a large float32 product, at best."""
    matrix = torch.randn(1024, 1024)
    return 2 * 1024**3 / min(side_by_side(*[lambda: matrix @ matrix] * 5))


def matrix_work(action):
    """The share of `action`'s time that goes on products and convolutions, and its FLOPs a second over all of it."""
    with FlopCounterMode(display=False) as counter:
        action()
    with torch.profiler.profile() as profile:
        action()
    events = (event for event in profile.key_averages() if event.key.removeprefix("aten::") in _MATRIX_OPS)
    busy, (whole,) = sum(event.self_cpu_time_total for event in events) / 1e6, side_by_side(action)
    return busy / whole, counter.get_total_flops() / whole


def python_shares(action, seconds=15):
    """The shares of `action`'s time in Pyro's own code, and in making batches, from samples of the stack."""
    spent, last = Counter(), time.perf_counter()
    pyro_folder, data_folder = (str(Path(module.__file__).parent) for module in (pyro, probvc.data))

    def sample(_, frame):
        nonlocal last
        files = [each.f_code.co_filename for each, _ in walk_stack(frame)]
        kind = "data" if any(file.startswith(data_folder) for file in files) else "other"
        now = time.perf_counter()  # a signal waits for a long operation to end, so each sample has its own weight
        spent["pyro" if files[0].startswith(pyro_folder) else kind] += now - last
        last = time.perf_counter()

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    while spent.total() < seconds:
        action()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return {kind: spent[kind] / spent.total() for kind in ("pyro", "data")}
