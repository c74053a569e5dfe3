"""Ways to time a function, in seconds of CPU, on a noisy machine."""

import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median
from traceback import walk_stack

import psutil
import pyro
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

import probvc.data


def side_by_side(*actions, rounds=5):
    """Each action's median seconds. They take turns, so that a slow spell of the machine falls on all alike."""

    def seconds(action):
        start = time.process_time()
        action()
        return time.process_time() - start

    times = [[seconds(action) for action in actions] for _ in range(1 + rounds)][1:]
    return [median(column) for column in zip(*times, strict=True)]


class _Flops(TorchDispatchMode):
    """torch's FlopCounterMode without its hooks on modules, which fail in the learned tree."""

    total = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if count := flop_registry.get(function.overloadpacket):
            self.total += count(*args, **kwargs or {}, out_val=result)
        return result


def share_of_peak(action, rounds=16):
    """`action`'s seconds, its FLOPs a second in products and convolutions, and those of a large float32 product."""
    action()  # a first step may do more, such as to refit something
    with _Flops() as counter:
        for _ in range(4):
            action()
    matrix = torch.randn(1024, 1024)
    seconds, product = side_by_side(action, lambda: matrix @ matrix, rounds=rounds)
    return seconds, counter.total / 4 / seconds, 2 * 1024**3 / product


def python_shares(action, seconds=3):
    """The shares of `action`'s time in Pyro's own code, and in making batches, from samples of the stack."""
    spent, last = Counter(), time.process_time()
    pyro_folder, data_folder = (str(Path(module.__file__).parent) for module in (pyro, probvc.data))

    def sample(_, frame):
        nonlocal last
        files = [each.f_code.co_filename for each, _ in walk_stack(frame)]
        kind = "data" if any(file.startswith(data_folder) or file.endswith("crops.py") for file in files) else "other"
        now = time.process_time()  # a signal waits for a long operation to end, so each sample has its own weight
        spent["pyro" if files[0].startswith(pyro_folder) else kind] += now - last
        last = time.process_time()

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    while spent.total() < seconds:
        action()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return {kind: spent[kind] / spent.total() for kind in ("pyro", "data")}


def peak_memory(*command):
    """The most GB that a command holds at once, file cache aside."""
    peak = 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, (now := process.memory_info()).rss - now.shared)
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak / 2**30
