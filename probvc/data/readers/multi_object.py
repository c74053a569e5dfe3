"""DeepMind's multi-object sets (Kabra et al., 2019) as they are published: gzipped TFRecords of `tf.Example`s."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probvc.data import cache
from probvc.data.formats.containers import open_bytes, reading
from probvc.data.formats.tfrecords import parse_example, read_records
from probvc.data.labels.masks import as_planes, from_planes
from probvc.data.source import progress
from probvc.errors import InputError


class _Layout(NamedTuple):
    image: tuple[int, int, int]
    mask: tuple[int, int, int]
    backgrounds: int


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
        for number, record in enumerate(read_records(file, path)):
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
