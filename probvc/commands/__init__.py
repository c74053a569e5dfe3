"""The command line. Each verb is a module with a function of its name, or a `main` that reads the flags itself.

They import torch only once they run. `rich` and `vct` are no verbs: they hold what a model's row lends to one. Nor is
`seeds`, which `train` and `evaluate` share, or `workers`.
"""

import atexit
import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence

import tyro

from probvc import __version__
from probvc.errors import InputError
from probvc.exhaustion import address_limit, is_out_of_memory, start_libraries

VERBS = {
    "train": "train a model: rich or vct, or the baselines vae and spair",
    "evaluate": "score runs, or stored codes, on held-out or labelled images",
    "parse": "find the objects and parts in images",
    "examples": "write one HTML page on which to box a few of the things that are wanted",
    "teach": "make a run count and name objects as a few labelled images do",
    "score": "rank images by how wrongly assembled their objects are",
    "encode": "turn images into concept tokens",
    "sample": "draw new scenes or objects from a run's prior",
    "edit": "change an object or a part, swap or traverse concepts, or follow a text",
    "report": "write one HTML page of what a run has learned",
    "data": "describe a source of images (info), or write it out as PNGs (export)",
}
_LIST = "\n".join(f"  {verb:10}{summary}" for verb, summary in VERBS.items())
USAGE = f"usage: probvc VERB ...    (probvc VERB --help for more)\n\n{_LIST}"


def main(args: Sequence[str] | None = None) -> None:
    verb, *rest = (sys.argv[1:] if args is None else args) or ["--help"]
    if verb in ("-h", "--help", "--version"):
        print(__version__ if verb == "--version" else USAGE)
        return
    # Read when torch loads. By default an idle thread spins for so long that, on a busy machine, training crawls.
    # Under 1,000 it sleeps between operations, and waking it costs more than it gives.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    atexit.register(gc.freeze)  # or Python would spend a second on collecting all that was imported
    logging.basicConfig(format="probvc: %(message)s")
    logging.getLogger("probvc").setLevel(logging.INFO)
    try:
        if verb not in VERBS:
            raise InputError(f"there is no verb {verb!r}; choose from {', '.join(VERBS)}")
        start_libraries(with_torch=verb != "data")
        if hasattr(module := importlib.import_module(f"probvc.commands.{verb}"), "main"):
            return module.main(rest)
        tyro.cli(getattr(module, verb), args=rest, prog=f"probvc {verb}", config=(tyro.conf.FlagCreatePairsOff,))
    except Exception as error:
        if (message := _explanation(error, verb)) is None:
            raise
        print(f"probvc: {message}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def _explanation(error: Exception, verb: str) -> str | None:
    """What to tell the user of an error; None if it is a fault of probvc's, which needs its traceback."""
    message, limit = str(error), address_limit()
    if isinstance(error, RuntimeError) and message.startswith("DataLoader worker (pid"):  # see probvc.cores
        return "a process was killed, perhaps for want of memory; with OMP_NUM_THREADS=1 there is only one"
    # Short of address space, compiled libraries also fail without saying why.
    if is_out_of_memory(error) or (limit and isinstance(error, SystemError)):
        message = message if message.startswith("not enough memory") else f"not enough memory for {verb}"
        return message + (f" (ulimit -v allows {limit / 2**30:.2f} GiB)" if limit else "")
    return message if isinstance(error, InputError | OSError) else None
