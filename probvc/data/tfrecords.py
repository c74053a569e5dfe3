"""DeepMind's multi-object sets (Kabra et al., 2019) as they are published: gzipped TFRecords of `tf.Example`s."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probvc.data import cache, limits
from probvc.data.containers import open_bytes, reading
from probvc.data.labels.masks import as_planes, from_planes
from probvc.data.source import progress
from probvc.errors import InputError


class _Layout(NamedTuple):
    image: tuple[int, int, int]
    mask: tuple[int, int, int]
    backgrounds: int


def is_header(start: bytes) -> bool:
    """Whether these bytes begin a record: a length, and its masked CRC-32C."""
    crc = 0xFFFFFFFF
    for byte in start[:8]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return start[8:12] == ((crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF).to_bytes(4, "little")


def convert_tfrecords(path: Path) -> cache.Converted:
    def conversion(writer: cache.Writer) -> dict[str, Any]:
        with progress("converting", None) as bar:
            for arrays in _scenes(path):
                for name, array in arrays.items():
                    writer.append(name, array[None])
                bar.update()
        return {}

    # The count is stored nowhere, and these images pack about twentyfold.
    return cache.convert(path, [path], None, min(64 * path.stat().st_size, 2**30), conversion)


def _scenes(path: Path) -> Iterator[dict[str, NDArray[Any]]]:
    first = None
    with reading(path), open_bytes(path) as file:
        for number, record in enumerate(_records(file, path)):
            features = parse_example(record)
            sizes = {name: (len(values), values.dtype) for name, values in features.items()}
            if sizes != (first := first or sizes):
                raise InputError(f"record {number} of {path} differs from the first in its features or their sizes")
            layout = _recognise(features, path)
            image, mask = features.pop("image").reshape(layout.image), features.pop("mask").reshape(1, *layout.mask)
            entities = mask.size // (layout.image[0] * layout.image[1])
            yield {
                "images": image,
                "masks": from_planes(as_planes(mask, *layout.image[:2]), layout.backgrounds)[0],
                **{
                    f"object/{name}": values if len(values) == entities else values.reshape(entities, -1)
                    for name, values in sorted(features.items())
                    if len(values) and len(values) % entities == 0
                },
            }


def _recognise(features: dict[str, NDArray[Any]], path: Path) -> _Layout:
    """Shapes are not stored, so a set is known by its keys and the number of its elements."""
    image, mask = (
        len(features[key]) if key in features and features[key].dtype == np.uint8 else 0 for key in ("image", "mask")
    )
    if (image, mask) == (35 * 35 * 3, 4 * 35 * 35):  # Tetrominoes
        return _Layout((35, 35, 3), (4, 35, 35), 1)
    if (image, mask) == (240 * 320 * 3, 11 * 240 * 320):  # CLEVR with masks
        return _Layout((240, 320, 3), (11, 240, 320), 1)
    entities, rest = divmod(mask, 64 * 64)
    if image in (64 * 64, 64 * 64 * 3) and 2 <= entities <= 16 and not rest:
        if len(features) == 2:  # Objects Room has no other features
            return _Layout((64, 64, image // 64**2), (entities, 64, 64), 4)
        return _Layout((64, 64, image // 64**2), (64, 64, entities), 1)  # Multi-dSprites
    raise InputError(
        f"{path} holds TFRecords, but not those of Tetrominoes, Multi-dSprites, Objects Room or CLEVR with masks: "
        f"its features are {', '.join(map(repr, features)) or 'none'}"
    )


def _records(file: IO[bytes], path: Path) -> Iterator[bytes]:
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
