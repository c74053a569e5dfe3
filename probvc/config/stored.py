"""Compare and merge a run's stored settings with new ones."""

import dataclasses
from typing import Any, TypeVar

from probvc.config.base import Checked, flag
from probvc.config.registry import model_name

Config = TypeVar("Config")


def filled_from(config: Config, earlier: Any) -> Config:
    """`config`, with whatever it leaves open taken from an `earlier` config of its kind."""
    if not isinstance(earlier, Checked) or not isinstance(config, type(earlier)):
        return config
    changes = {}
    for item in dataclasses.fields(earlier):
        value = getattr(config, item.name)
        if dataclasses.is_dataclass(value):
            changes[item.name] = filled_from(value, getattr(earlier, item.name))
        elif item.metadata.get("open") and value == item.default:
            changes[item.name] = getattr(earlier, item.name)
    return dataclasses.replace(config, **changes)


def differences(stored: Any, given: Any, prefix: str = "--") -> list[str]:
    """The flags in which two configs differ, with both values."""
    if type(stored) is not type(given):
        return [f"it is a {model_name(stored)} run"]
    found = []
    for item in dataclasses.fields(stored):
        name, before, now = flag(item.name, prefix), getattr(stored, item.name), getattr(given, item.name)
        if dataclasses.is_dataclass(before):
            found += differences(before, now, f"{name}.")
        elif before != now:
            found.append(f"{name} was {before}, not {now}")
    return found


def from_dict(default: Config, values: dict[str, Any]) -> Config:
    """`default` with the nested `values` put in, so that settings which an old run lacks keep their defaults."""
    changes = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
    nested = {name: from_dict(getattr(default, name), each) for name, each in values.items() if isinstance(each, dict)}
    return dataclasses.replace(default, **changes | nested)  # type: ignore[type-var]
