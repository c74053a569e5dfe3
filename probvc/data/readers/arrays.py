"""Find the images, factors and masks among a file's arrays, and convert them."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probvc.data import cache
from probvc.data.formats import limits
from probvc.data.formats.containers import Kind, Stored, kind_of, open_arrays, reading
from probvc.data.formats.ranges import BYTES, Extent, Range
from probvc.data.labels import factors
from probvc.data.labels.masks import read_masks
from probvc.data.readers import pixels
from probvc.data.readers.options import Options
from probvc.data.source import progress
from probvc.errors import InputError

_IMAGE_KEYS, _MASK_KEYS = ("images", "imgs", "image"), ("masks", "mask")
_SPLITS = {"train": "train", "val": "validation", "valid": "validation", "validation": "validation", "test": "test"}
_SPLITS |= {"t10k": "test"}  # MNIST's name


@dataclass(frozen=True)
class _Part:
    """One array of images with the arrays beside it: a whole file, or one of its publisher's splits."""

    images: Stored
    beside: dict[str, Stored]
    layout: str

    def length(self, axis: str) -> int:
        return self.images.shape[self.layout.index(axis)] if axis in self.layout else 1

    def blocks(self, label: str) -> Iterator[NDArray[Any]]:
        with progress(label, self.length("N")) as bar:
            for block in pixels.image_blocks(self.images, self.layout):
                yield block
                bar.update(len(block))

    def find(self, keys: tuple[str, ...]) -> tuple[str, Stored] | None:
        key = next((key for key in keys if key in self.beside and self.beside[key].shape), None)
        if key is not None and (rows := self.beside[key].shape[0]) != self.length("N"):
            raise InputError(f"{self.beside[key].label} has {rows} rows, but there are {self.length('N')} images")
        return None if key is None else (key, self.beside[key])


def convert_arrays(path: Path, kind: Kind, options: Options) -> cache.Converted:
    """Convert one .npy, .npz, HDF5 or IDX file."""
    if kind == "idx":
        return convert_idx(path, [path], options)
    with ExitStack() as closing:
        arrays = open_arrays(path, kind, closing)
        groups = {} if options.key else _published_groups(arrays)
        parts = {split: _part(group, options, path) for split, group in (groups or {"": arrays}).items()}
        return _convert(path, [path], parts, options)


def convert_idx(source: Path, paths: list[Path], options: Options) -> cache.Converted:
    """Convert IDX files of images, each with the labels that lie beside it."""
    with ExitStack() as closing:
        parts, files = {}, list(paths)
        for path in paths:
            arrays = open_arrays(path, "idx", closing)
            labels = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz"))
            for each in (labels.with_name(f"{labels.name}.gz"), labels):
                if "images" in path.name and each.is_file() and kind_of(each) == "idx":
                    arrays["labels"] = open_arrays(each, "idx", closing)["images"]
                    files.append(each)
            parts[_SPLITS.get(path.name.partition("-")[0], path.name)] = _part(arrays, options, path)
        return _convert(source, files, parts, options)


def _published_groups(arrays: dict[str, Stored]) -> dict[str, dict[str, Stored]]:
    """The arrays under train/, val/ and test/, if the images are kept that way."""
    groups: dict[str, dict[str, Stored]] = {}
    for name, array in arrays.items():
        group, _, rest = name.partition("/")
        if rest and group.lower() in _SPLITS:
            groups.setdefault(_SPLITS[group.lower()], {})[rest] = array
    order = sorted(groups, key=list(_SPLITS.values()).index)
    return {} if any(key in arrays for key in _IMAGE_KEYS) else {split: groups[split] for split in order}


def _part(arrays: dict[str, Stored], options: Options, path: Path) -> _Part:
    listed = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "no arrays"
    if options.key is not None:
        if (key := options.key.strip("/")) not in arrays:
            raise InputError(f"{path} has no array named by --key {options.key!r}; it holds {listed}")
    else:
        keys = [name for name in arrays if name.lower() in _IMAGE_KEYS]
        keys = keys or [name for name, array in arrays.items() if len(array.shape) >= 3 and name not in _MASK_KEYS]
        keys = keys or (list(arrays) if len(arrays) == 1 else [])
        if not keys:
            raise InputError(f"{path} holds no array of images; it holds {listed}")
        if len(keys) > 1:
            raise InputError(f"{path} is ambiguous: name its images with --key. It holds {listed}")
        key = keys[0]
    group, layout = key[: key.rfind("/") + 1], pixels.choose_layout(arrays[key], options.layout)
    beside = {name[len(group) :].lower(): arrays[name] for name in arrays if name.startswith(group) and name != key}
    part = _Part(arrays[key], beside, layout)
    if options.key is None:
        return part
    # The labels of a file with several arrays of images may belong to another of them.
    fitting = {name: each for name, each in beside.items() if each.shape[:1] == (part.length("N"),)}
    return _Part(arrays[key], fitting, layout)


def _convert(source: Path, files: list[Path], parts: dict[str, _Part], options: Options) -> cache.Converted:
    for part in parts.values():
        limits.check(part.images.label, part.images.bytes, limits.ARRAY_BYTES)
    if len(shapes := {tuple(map(part.length, "HWC")) for part in parts.values()}) > 1:
        raise InputError(
            f"the images in {source} differ in shape ({', '.join(map(str, shapes))}); name some with --key"
        )

    size = sum(part.images.bytes // part.images.dtype.itemsize for part in parts.values())
    settings, span = [options.key, options.layout, options.conventions], options.range
    first, counts = next(iter(parts.values())), False

    def measurement(_: cache.Writer) -> dict[str, Any]:
        extents = (
            pixels.extent_of(each.blocks("checking"), each.images.label, options.conventions) for each in parts.values()
        )
        return {"extent": Extent.spanning(extents)}

    # Bytes need no look ahead: if they turn out to be only 0 and 1, they are multiplied as they are read.
    if any(part.images.dtype != np.uint8 or part.length("C") == 4 for part in parts.values()):
        facts = cache.convert(source, files, [*settings, "extent"], min(size, cache.SMALL_BYTES), measurement).facts
        counts = pixels.holds_counts(extent := Extent(*facts["extent"]), options)
        span = None if counts else span or pixels.choose_range(first.images, extent, options)

    def conversion(writer: cache.Writer) -> dict[str, Any]:
        facts = _write_images(writer, list(parts.values()), span, counts, options.conventions)
        facts |= _write_labels(writer, list(parts.values()))
        ends = np.cumsum([0, *(part.length("N") for part in parts.values())]).tolist()
        return facts | {"splits": {split: ends[at : at + 2] for at, split in enumerate(parts)}}

    converted = cache.convert(source, files, [*settings, span and tuple(map(float, span))], size, conversion)
    noted = span if first.images.dtype.itemsize > 1 else options.range
    return cache.Converted(converted.arrays, converted.facts | {"range": noted})


def _write_images(
    writer: cache.Writer, parts: list[_Part], span: Range | None, counts: bool, conventions: int
) -> dict[str, Any]:
    """A camera's `counts` are kept too, for measuring."""
    brightest = 0
    for part in parts:
        for block in part.blocks("converting"):
            converted = pixels.each_by_itself(block) if counts else pixels.to_bytes(block, span or BYTES, conventions)
            writer.append("images", converted)
            if counts:
                writer.append("values", block[..., :3].astype(np.uint16))
            brightest = max(brightest, int(converted.max()))
    return {"gain": 255 if span is None and not counts and brightest == 1 else 1}


def _write_labels(writer: cache.Writer, parts: list[_Part]) -> dict[str, Any]:
    """Labels are kept only if every part has them."""
    height, width = (parts[0].length(axis) for axis in "HW")
    masks, tables = ([each for part in parts if (each := part.find(keys))] for keys in (_MASK_KEYS, factors.KEYS))
    if len(masks) == len(parts):
        for labels in read_masks([stored for _, stored in masks], height, width):
            writer.append("masks", labels)

    found = None
    if len(tables) == len(parts):
        key, first = tables[0]
        with reading(first.label):
            values = np.concatenate([stored.whole() for _, stored in tables])
        if values.ndim > 2:  # a row for each object
            writer.append(f"object/{key}", values)
        elif values.size:
            found = factors.from_array(key, values, first.label)
    found = found or factors.of_mpi3d(sum(part.length("N") for part in parts), height, width)
    if found is None:
        return {}
    writer.append("factors", found[0])
    return {"factor_names": found[1]}
