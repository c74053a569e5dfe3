"""Train several runs at once, in a process of one thread each."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr
from io import StringIO
from multiprocessing import get_context
from multiprocessing.queues import SimpleQueue

from probvc.errors import InputError

_INTERRUPTED = 130

Jobs = Mapping[str, Callable[[], None]]
"""Functions that can be pickled, by the names under which they log."""


def side_by_side(jobs: Jobs, cores: int) -> None:
    """Share `jobs` out among so many processes. The first error, Ctrl-C or SIGTERM stops them all, and is raised."""
    from torch.multiprocessing.spawn import ProcessExitedException, ProcessRaisedException, spawn

    logging.getLogger(spawn.__module__).setLevel(logging.ERROR)  # it would list the processes that it stops
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"  # the workers read these as they start
    errors: SimpleQueue[Exception] = get_context("spawn").SimpleQueue()
    workers = spawn(_work, (jobs, cores, errors), cores, join=False)
    on_sigterm = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while not workers.join():
            pass
    except ProcessRaisedException as failure:
        if errors.empty():  # that error could not be pickled
            raise
        raise errors.get() from failure  # the cause has the worker's traceback
    except ProcessExitedException as failure:
        if failure.exit_code == _INTERRUPTED:
            raise KeyboardInterrupt from None
        raise InputError(
            "a training process was killed, perhaps for want of memory. Go on with --resume; "
            "with OMP_NUM_THREADS=1 the seeds train one at a time"
        ) from failure
    finally:
        for process in workers.processes:
            process.terminate()  # a trainer first writes a checkpoint
        for process in workers.processes:
            process.join()
        signal.signal(signal.SIGTERM, on_sigterm)


def _work(index: int, jobs: Jobs, cores: int, errors: "SimpleQueue[Exception]") -> None:
    from probvc.machine import tune_process

    tune_process()
    logging.getLogger("probvc").setLevel(logging.INFO)
    for name in list(jobs)[index::cores]:
        logging.basicConfig(format=f"probvc: {name}: %(message)s", force=True)
        try:
            # Progress bars would overwrite each other, so only the first worker's is shown. All of them log.
            with redirect_stderr(StringIO() if index else sys.stderr):
                jobs[name]()
        except KeyboardInterrupt:  # torch would take it for success
            sys.exit(_INTERRUPTED)
        except Exception as error:
            errors.put(error)
            raise
