"""TFRecord files of `tf.Example`s, read without TensorFlow."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from probvc.data.formats import limits


def is_header(start: bytes) -> bool:
    """Whether these bytes begin a record: a length, and its masked CRC-32C."""
    crc = 0xFFFFFFFF
    for byte in start[:8]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return start[8:12] == ((crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF).to_bytes(4, "little")


def read_records(file: IO[bytes], path: Path) -> Iterator[bytes]:
    """The records' own checksums are skipped: they are slow in Python, and gzip's covers the same bytes."""
    for number in itertools.count():
        if not (header := file.read(12)):
            return
        if not is_header(header):
            raise ValueError(f"record {number} has no valid header")
        length = int.from_bytes(header[:8], "little")
        limits.check(f"record {number} of {path}", length, limits.RECORD_BYTES)
        record = file.read(length + 4)
        if len(record) < length + 4:
            raise EOFError(f"it ends inside record {number}")
        yield record[:-4]


def parse_example(record: bytes) -> dict[str, NDArray[Any]]:
    """The byte lists and float lists of a `tf.Example`, by name. Bytes must be stored one to an element."""
    features: dict[str, NDArray[Any]] = {}
    for _, entry in _fields(dict(_fields(record)).get(1, b"")):
        fields = dict(_fields(entry))
        name = fields.get(1, b"").decode()
        for kind, values in _fields(fields.get(2, b"")):
            # Each element is three bytes: its field's tag, the length 1, and itself.
            if kind == 1 and len(values) % 3 == 0 and not values[::3].strip(b"\n") and not values[1::3].strip(b"\1"):
                features[name] = np.frombuffer(values[2::3], np.uint8)
            elif kind == 2:
                features[name] = np.frombuffer(b"".join(value for _, value in _fields(values)), "<f4")
    return features


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The numbers and contents of a protocol buffer's fields, but for its whole numbers."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 == 0:
            _, at = _varint(message, at)
            continue
        if tag & 7 not in (1, 2, 5):
            raise ValueError("a record is not a tf.Example")
        length, at = _varint(message, at) if tag & 7 == 2 else (8 if tag & 7 == 1 else 4, at)
        if at + length > len(message):
            raise ValueError("a record ends inside one of its fields")
        yield tag >> 3, message[at : at + length]
        at += length


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise ValueError("a record ends inside a number")
