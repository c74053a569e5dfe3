"""The one exception that means "the input is wrong", as opposed to "probvc is wrong"."""

import re
from typing import Any


class InputError(ValueError):
    """A mistake in what was given, whose message names the cause.

    The command line prints that message, without a traceback, and exits 2.
    """

    def __init__(self, message: str = "") -> None:
        # `poutine.trace` raises any ValueError anew, with a table of its sites' shapes.
        super().__init__(re.sub(r"\n *Trace Shapes:.*", "", str(message), flags=re.DOTALL))


def need(thing: object, kind: Any, what: str) -> None:
    """Refuse a thing of the wrong kind by name, before it fails somewhere deep inside. `what` is "f needs a ..."."""
    if not isinstance(thing, kind):
        raise InputError(f"{what}, not a {type(thing).__name__}")
