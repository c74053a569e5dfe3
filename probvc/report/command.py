"""The `parse` command that a report shows, in words that are ready to paste into this system's shell."""

import os
import shlex
import subprocess
from collections.abc import Iterable


def quoted(words: Iterable[object]) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(list(map(str, words)))


def as_value(text: str) -> str:
    """A leading hyphen would make a flag of a kind's or a channel's name. Names match whatever their spacing."""
    return f" {text}" if text.startswith("-") else text
