"""Processes for tests. Each is forked from one server, so that torch is imported only once."""

import multiprocessing
import os
import sys
import time

import budgets
import pytest

from probvc.commands import main

CONTEXT = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
CONTEXT.set_forkserver_preload(["probvc.training", "probvc.evaluation.scores", "sklearn.ensemble", "torch._dynamo"])


def start(function, *args, **options):
    process = CONTEXT.Process(target=_run, args=(dict(os.environ), function, args, options), daemon=True)
    process.start()
    return process


def status(process):
    process.join(300)
    return process.exitcode


def command(*args, output, largest_file=None):
    """The command line. Its streams go to files: `output`, and the same name with .err."""
    sys.stdout, sys.stderr = output.open("w", encoding="utf-8"), output.with_suffix(".err").open("w", encoding="utf-8")
    if largest_file:
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    main([str(each) for each in args])


def _run(environment, function, args, options):
    os.environ.update(environment)
    budgets.cut(monkeypatch := pytest.MonkeyPatch())
    # The pause keeps a tiny run from ending before a test can kill it.
    monkeypatch.setattr("probvc.training.loop._draw", lambda *_: time.sleep(0.1))
    function(*args, **options)
