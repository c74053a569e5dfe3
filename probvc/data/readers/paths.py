"""Recognise a file or a folder by what it holds, and open it."""

from pathlib import Path

from probvc.data.formats.containers import kind_of, open_bytes
from probvc.data.formats.pictures import begins_like_an_image, list_file, list_folder
from probvc.data.formats.vendors import is_vendor_file
from probvc.data.readers.arrays import convert_arrays, convert_idx
from probvc.data.readers.cars3d import convert_cars3d, is_cars3d
from probvc.data.readers.clevr import CLEVR, is_clevr
from probvc.data.readers.folder import ImageFolder
from probvc.data.readers.multi_object import convert_tfrecords
from probvc.data.readers.options import Options
from probvc.data.readers.table import Table
from probvc.data.source import Source
from probvc.errors import InputError


def open_path(path: Path, split: str | None, size: int | None, options: Options) -> Source:
    return (_open_folder if path.is_dir() else _open_file)(path, split, size, options)


def _open_file(path: Path, split: str | None, size: int | None, options: Options) -> Source:
    if not path.is_file() or not path.stat().st_size:
        raise InputError(f"{path} is {'empty' if path.is_file() else 'not an ordinary file'}")
    if begins_like_an_image(path) or is_vendor_file(path):
        return ImageFolder(path.parent, list_file(path), split, size, options)
    if (kind := kind_of(path)) is None:
        raise InputError(f"{path} is not an image, nor a .npy, .npz, HDF5, IDX or TFRecord file")
    return Table(convert_tfrecords(path) if kind == "tfrecords" else convert_arrays(path, kind, options), split, size)


def _open_folder(folder: Path, split: str | None, size: int | None, options: Options) -> Source:
    if is_cars3d(folder):
        return Table(convert_cars3d(folder), split, size)
    if (listing := list_folder(folder, options.conventions)).images:
        return (CLEVR if is_clevr(folder) else ImageFolder)(folder, listing, split, size, options)

    # A download is often a folder with one file of arrays in it, or MNIST's four, perhaps both packed and unpacked.
    visible = (path for path in sorted(folder.iterdir()) if path.is_file() and not path.name.startswith("."))
    kinds = {path: kind for path in visible if (kind := kind_of(path))}
    idx = {path.name.removesuffix(".gz"): path for path, kind in kinds.items() if kind == "idx" and _idx_rank(path) > 1}
    if idx and set(kinds.values()) == {"idx"}:
        return Table(convert_idx(folder, list(idx.values()), options), split, size)
    if len(kinds) == 1:
        return _open_file(next(iter(kinds)), split, size, options)
    if listing.outputs and not kinds:
        raise InputError(f"{folder} holds no images but probvc's own results; to read one of those, name the file")
    others = f"; name one of its files of arrays, such as {next(iter(kinds)).name}" if kinds else ""
    raise InputError(f"{folder} holds no images{others}")


def _idx_rank(path: Path) -> int:
    with open_bytes(path) as file:
        return file.read(4)[3]
