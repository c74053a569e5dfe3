"""Those who follow a run from outside: callbacks, and TensorBoard."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from probvc.errors import InputError
from probvc.runs.run import Run

Callback = Callable[[int, dict[str, float], Run[Any, Any]], object]
"""callback(steps done, the step's loss and other terms, the run). A skipped step has no terms."""


def need_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs the tensorboard package: pip install 'probvc[tensorboard]'")


class Board:
    """Event files in a run's folder. TensorBoard hides whatever earlier ones say of the steps after `step`."""

    def __init__(self, run: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(run / "tensorboard"), purge_step=step + 1, flush_secs=10)

    def curves(self, step: int, terms: dict[str, float]) -> None:
        for name, value in terms.items():
            self._writer.add_scalar(name, value, step)

    def figures(self, step: int, folder: Path) -> None:
        for path in sorted(folder.glob("*.png")):
            with Image.open(path) as picture:
                self._writer.add_image(path.stem, np.asarray(picture.convert("RGB")), step, dataformats="HWC")

    def close(self) -> None:
        self._writer.close()
