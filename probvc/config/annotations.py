"""Check a config's values against its fields' annotations, since Python callers have no parser to do so."""

import dataclasses
import functools
import numbers
import os
import reprlib
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from probvc.errors import InputError

_PLAIN: dict[Any, tuple[Any, str]] = {
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    bool: (bool, "True or False"),
    str: (str | os.PathLike, "a string"),
    type(None): (type(None), "None"),
}
_annotations = functools.cache(get_type_hints)


def check_annotations(config: Any) -> None:
    """Refuse a value of the wrong type. NumPy's numbers become Python's, which `config.json` can hold."""
    kind: Any = type(config)
    for item in dataclasses.fields(config):
        value, annotation = getattr(config, item.name), _annotations(kind)[item.name]
        if type(value).__module__ == "numpy" and value.ndim == 0:
            object.__setattr__(config, item.name, value := value.item())
        if not _fits(value, annotation):
            raise InputError(f"{item.name} must be {_in_words(annotation)}, not {reprlib.repr(value)}")


def _fits(value: object, annotation: Any) -> bool:
    origin, choices = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_fits(value, choice) for choice in choices)
    if origin is Literal:
        return isinstance(value, str | int) and value in choices
    if origin is tuple and ... not in choices:
        return isinstance(value, tuple | list) and len(value) == len(choices) and all(map(_fits, value, choices))
    if annotation in _PLAIN:
        return isinstance(value, _PLAIN[annotation][0]) and (annotation is bool or not isinstance(value, bool))
    return not dataclasses.is_dataclass(annotation) or isinstance(value, annotation)  # type: ignore[arg-type]


def _in_words(annotation: Any) -> str:
    origin, choices = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return " or ".join(map(_in_words, choices))
    if origin is Literal:
        return f"one of {', '.join(map(str, choices))}"
    if origin is tuple:
        return f"({', '.join(map(_in_words, choices))})"
    return _PLAIN[annotation][1] if annotation in _PLAIN else f"a {annotation.__name__}"
