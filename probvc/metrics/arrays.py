"""Turn the arguments of a score into arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data.source import Source
from probvc.errors import InputError, described


def as_array(values: Any, name: str, *, numbers: bool = True) -> NDArray[Any]:
    """An array, a nested list or a tensor on any device, as an array: of numbers, or else of any labels."""
    if isinstance(values, Source):  # NumPy would read every image
        raise InputError(f"{name} must be an array, not a source of images")
    given = values.detach().cpu() if hasattr(values, "detach") else values
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{name} must be an array, but its rows differ in length") from None
    if not array.ndim or (numbers and array.dtype.kind not in "biuf"):
        found = f"one of {array.dtype}" if array.ndim else described(values)
        raise InputError(f"{name} must be an array{' of numbers' * numbers}, not {found}")
    return array
