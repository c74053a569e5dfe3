"""The command that a page shows, in words that are ready to paste into this system's shell."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Mapping

from probvc.config.base import flag


def quoted(words: Iterable[object]) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(list(map(str, words)))


def as_value(text: str) -> str:
    """A leading hyphen would make a flag of a kind's or a channel's name. Names match whatever their spacing."""
    return f" {text}" if text.startswith("-") else text


def as_flags(values: Mapping[str, object]) -> list[object]:
    """The words that set each of these values, unless it is None.

    >>> as_flags({"min_area": 9, "split": None, "range": (0, 4095)})
    ['--min-area', '9', '--range', 0, 4095]
    """
    words: list[object] = []
    for name, value in values.items():
        if value is not None:
            words += [flag(name), *(value if isinstance(value, tuple) else [as_value(str(value))])]
    return words
