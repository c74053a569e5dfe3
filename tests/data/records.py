"""Write TFRecords from the format's description, without probvc's reader."""

import struct

import numpy as np


def field(number, content):
    length, prefix = len(content), [number << 3 | 2]
    while length >= 128:
        length, low = divmod(length, 128)
        prefix.append(low + 128)
    return bytes([*prefix, length]) + content


def example(**arrays):
    def feature(array):
        if array.dtype != np.uint8:
            return field(2, field(1, array.astype("<f4").tobytes()))
        return field(1, np.stack(np.broadcast_arrays(10, 1, array.ravel()), 1).astype(np.uint8).tobytes())

    return field(
        1, b"".join(field(1, field(1, name.encode()) + field(2, feature(each))) for name, each in arrays.items())
    )


def masked_crc(content):
    crc = 2**32 - 1
    for bit in np.unpackbits(np.frombuffer(content, np.uint8), bitorder="little").tolist():
        crc = (crc >> 1) ^ (0x82F63B78 if (crc ^ bit) & 1 else 0)
    crc ^= 2**32 - 1
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def tfrecords(records, declared=None):
    """The checksum after each record is left as zeros, since it would take minutes here."""
    headers = ((struct.pack("<Q", declared or len(record)), record) for record in records)
    return b"".join(length + masked_crc(length) + record + bytes(4) for length, record in headers)
