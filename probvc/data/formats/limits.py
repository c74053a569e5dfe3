"""The largest things that probvc reads. Each is far above real use, and is checked before anything is allocated."""

from probvc.errors import InputError

PIXELS = 178_956_970
"""In one image. It is also where Pillow stops."""
ARRAY_BYTES = 2**38
"""In one array of images or masks, as its file declares it."""
WHOLE_BYTES = 2**30
"""In anything that must be read at once: labels, an HDF5 chunk, a column-major array in a zip."""
RECORD_BYTES = 2**26
"""In one TFRecord."""


def check(what: str, amount: int, limit: int, unit: str = "bytes") -> None:
    if amount > limit:
        raise InputError(f"{what} declares {amount:,} {unit}, past probvc's limit of {limit:,}")
