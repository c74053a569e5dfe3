"""Run probvc's commands as a user would, and keep what each cost and what it warned of."""

import json
import os
import re
import subprocess
import sys

from supervision import draw_labels, label_flags, write_examples

# The command line, but with each line of its log under its level, so that warnings can be told from progress.
PROGRAM = """import logging, probvc.commands
logging.basicConfig(format="%(levelname)s: %(message)s")
probvc.commands.main()"""


def probvc(*args):
    """A command's exit status, its warnings and errors, its seconds of CPU and, on Linux, its peak memory in GB."""
    command = [sys.executable, "-c", PROGRAM, *map(str, args)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    status, warnings = os.waitstatus_to_exitcode(status), re.findall(r"(?:WARNING|ERROR|probvc): (.*)", said)
    if status and (not warnings or "Traceback" in said):
        sys.exit(f"{said}probvc {args[0]} broke down")
    seconds, gb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20
    return {"status": status, "warnings": warnings, "seconds": seconds, "gb": gb}


def trained(folder, method, seed, out, flags):
    """A run's folder, and what `probvc` said of making it. One that is in `out` with these flags is not made again."""
    home = out / f"{folder.name}-{method}-{seed}"
    run, record = home / "run", home / "record.json"
    earlier = json.loads(record.read_text()) if record.exists() else {}
    if earlier.get("flags") != flags or earlier["status"]:
        if method == "teach":
            labels = draw_labels(folder / "val.json", 1, seed, False, home / "labels")
            command = ["teach", trained(folder, "no-flag", 0, out, flags)[0], folder / "val", *label_flags(labels)]
        elif method == "examples":
            images, table = write_examples(folder, seed, home)
            command = ["train", "rich", "--data", images, "--examples", table, *flags]
        else:
            command = ["train", "rich", "--data", folder / "train", *flags]
        home.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(probvc(*command, "--seed", seed, "--out", run, "--overwrite") | {"flags": flags}))
    return run, json.loads(record.read_text())
