"""The one exception that means "the input is wrong", as opposed to "probvc is wrong"."""

import math
import operator
import re
import reprlib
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
        raise InputError(f"{what}, not {described(thing)}")


def described(thing: object) -> str:
    """What kind of thing this is, for a message."""
    if isinstance(thing, type):
        return f"the class {thing.__name__} itself"
    return "None" if thing is None else f"a {type(thing).__name__}"


def whole_number(value: Any, name: str, least: float = 1, most: float = math.inf) -> int:
    """`value` as an `int`, if it is an integer of Python, NumPy or torch, and lies in [least, most]."""
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise InputError(f"{name} must be a whole number, not {_shown(value)}")
    if not least <= number <= most:
        bound = f"at least {least}" if number < least else f"at most {most:,}"
        raise InputError(f"{name} must be {bound}, not {number}")
    return number


def finite_numbers(values: Any, count: int, what: str) -> list[float]:
    """`values` as `count` finite floats. `what` is "a shift is two numbers"."""
    try:
        numbers = [] if isinstance(values, str | type) else [float(each) for each in values]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise InputError(f"{what}, not {_shown(values)}")
    return numbers


def finite_number(value: Any, name: str) -> float:
    """`value` as a `float`, if it is one finite number."""
    try:
        number = math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} must be a finite number, not {_shown(value)}")
    return number


def _shown(value: object) -> str:
    return reprlib.repr(value) if isinstance(value, int | float | str | tuple | list) else described(value)
