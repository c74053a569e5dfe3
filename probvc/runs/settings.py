"""Read the content of `config.json` strictly: a guess at a missing or mistyped setting would give other results."""

import dataclasses
import json
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from probvc.config.base import TrainingConfig
from probvc.config.registry import CUSTOM, configs
from probvc.runs.migrations import FORMAT_VERSION, migrate, migrate_summary

_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}


def stored_config(content: Any) -> TrainingConfig:
    """The settings in a parsed `config.json` of any format so far. A ValueError names the key that is wrong."""
    version = _entry(content, "format_version", int)
    if version > FORMAT_VERSION:
        raise ValueError(f"its format {version} is newer than this probvc's; upgrade probvc")
    if version < 1:
        raise ValueError(f"format_version must be at least 1, not {version}")
    if (name := _entry(content, "model", str)) not in (kinds := configs() | {CUSTOM.name: CUSTOM.config}):
        raise ValueError(f"model must be one of {', '.join(kinds)}, not {name!r}")
    if (images := _entry(content, "images", dict | None)) is not None:
        for key in "count", "checksum":
            _entry(images, key, int, "images.")
    _entry(content, "versions", dict)
    if "own" in content:
        _entry(content, "own", dict)
    settings = _entry(content, "config", dict)
    _entry(settings, "model", dict, "config.")
    return _built(kinds[name], migrate(settings, version, kinds[name]()), "config.")


def stored_summary(content: Any, name: str, kind: type) -> Any:
    """One of a guide's `summaries`, or None if the run has none of this name."""
    stored = migrate_summary(name, content.get(name))
    return None if stored is None else _entry({name: stored}, name, kind)


def _built(kind: Any, values: dict[str, Any], prefix: str) -> Any:
    hints = get_type_hints(kind)
    names = [item.name for item in dataclasses.fields(kind)]
    if unknown := [name for name in values if name not in names]:
        raise ValueError(f"{prefix}{unknown[0]} is not a setting of this model")
    return kind(**{name: _entry(values, name, hints[name], prefix) for name in names})


def _entry(values: Any, key: str, kind: Any, prefix: str = "") -> Any:
    if not isinstance(values, dict) or key not in values:
        raise ValueError(f"{prefix}{key} is missing")
    if not _fits(value := values[key], kind):
        raise ValueError(f"{prefix}{key} must be {_in_words(kind)}, not {json.dumps(value)[:60]}")
    if dataclasses.is_dataclass(kind):
        return _built(kind, value, f"{prefix}{key}.")
    return tuple(value) if isinstance(value, list) else value


def _fits(value: Any, kind: Any) -> bool:
    origin, options = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, option) for option in options)
    if origin is Literal:
        return value in options
    if origin is tuple:
        if not isinstance(value, list):
            return False
        options = options[:1] * len(value) if ... in options else options
        return len(value) == len(options) and all(map(_fits, value, options))
    return type(value) in ((int, float) if kind is float else (dict,) if dataclasses.is_dataclass(kind) else (kind,))


def _in_words(kind: Any) -> str:
    origin, options = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType, Literal):
        return " or ".join(map(json.dumps if origin is Literal else _in_words, options))
    return f"a list such as [{_in_words(options[0])}, ...]" if origin is tuple else _WORDS.get(kind, "an object")
