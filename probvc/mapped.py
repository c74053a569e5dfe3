"""Keep what grows with the number of images in a nameless file, mapped, so the system may have its memory back."""

import tempfile
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from probvc.errors import InputError


def on_disk(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The tensors, which are of one type, on the CPU. Each is written as soon as it is computed."""
    shapes = []
    try:
        with tempfile.TemporaryFile() as file:
            for each in tensors:
                shapes.append(each.shape)
                file.write((array := each.cpu().numpy()).tobytes())
            file.flush()
            numbers = torch.from_numpy(np.memmap(file, array.dtype, "c"))
    except OSError as error:
        raise InputError(
            f"cannot keep the images in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to another folder"
        ) from error
    pieces = numbers.split([shape.numel() for shape in shapes])
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]
