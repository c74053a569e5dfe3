"""What reading a source made of it, for `data info` to say."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

log = logging.getLogger(__name__)


@dataclass
class Notes:
    understood: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    files: set[str] = field(default_factory=set)
    """The files, other than images, that something was read from."""

    def read_from(self, file: str, what: str) -> None:
        self.files.add(file)
        self.understood.append(f"{what} from {file}")

    def leave_out(self, what: str) -> None:
        """Note something that changes a result, and so is worth a warning too."""
        self.left_out.append(what)
        log.warning("left out: %s", what)


class Unsaid(Notes):
    """For a second look at files, whose faults are told elsewhere."""

    def leave_out(self, what: str) -> None:
        self.left_out.append(what)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def examples(names: Sequence[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + ", ..." * (len(names) > shown)
