"""The run folder: what training writes, and what is read back.

config.json     the format version, the model's name, every setting, a checksum of the images, library versions,
                and what was fitted after training: the kinds of objects, and the lesson of `teach`
weights.pt      the model's and guide's weights
state.pt        all that resuming needs, weights included, so that one atomic write is a whole checkpoint
metrics.jsonl   a line per logged step
figures/
tensorboard/    event files, if they were asked for
.probvc-*       the trainer's lock, and the records of what it wrote
"""

import dataclasses
import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from operator import methodcaller
from pathlib import Path
from typing import Any

import pyro
import torch

from probvc import __version__, outputs
from probvc.config.base import TrainingConfig
from probvc.config.registry import model_name
from probvc.errors import InputError
from probvc.outputs import replace_file
from probvc.runs.migrations import FORMAT_VERSION
from probvc.runs.settings import stored_config, stored_finding

_FILES = "weights.pt", "state.pt", "metrics.jsonl", "config.json"
SHIPPED = Path(__file__).parents[1] / "weights"


class RunFolder:
    """Reads and writes one run. Every file but the log is replaced atomically, and none is ever unpickled."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.figures = self.path / "figures"
        self._weights, self._state, self._metrics, self._config = (self.path / name for name in _FILES)

    @classmethod
    def find(cls, run: str | os.PathLike[str]) -> "RunFolder":
        """The run at this path, or else the shipped weights of this name."""
        shipped = {path.parent.name: cls(path.parent) for path in sorted(SHIPPED.glob("*/config.json"))}
        folder = cls(Path(run).expanduser())
        if folder.holds_a_run():
            return folder
        if run in shipped:
            return shipped[os.fspath(run)]
        raise InputError(f"{run} is neither a run folder (it has no config.json) nor one of {', '.join(shipped)}")

    def holds_a_run(self) -> bool:
        return self._config.exists()

    def checksum(self) -> str:
        """Text that changes when the settings, the findings or the weights do."""
        return outputs.checksum(self._config) + outputs.checksum(self._weights)

    def locked(self) -> AbstractContextManager[None]:
        """Create the folder, and keep a second trainer out of it. The lock dies with the process."""
        return outputs.locked(self.path, "trainer", "training")

    @contextmanager
    def beginning(self, overwrite: bool) -> Iterator["RunFolder"]:
        """A folder for a new run's first files. They move here together, and `config.json`, which marks a run, last."""
        with outputs.writing(self.path, "train", overwrite) as output:
            output.claim(_FILES)
            with outputs.writing(self.path, "figures", overwrite) as figures:  # left empty, so that old ones go
                figures.claim([])
                for name in _FILES:
                    output.path(name).touch()
                yield RunFolder(output.staging)

    @contextmanager
    def drawing(self) -> Iterator[Path]:
        """A folder for figures, which then take the place of the last ones."""
        with outputs.writing(self.path, "figures", overwrite=True) as output:  # `beginning` has claimed their names
            (folder := output.staging / self.figures.name).mkdir(parents=True)
            yield folder
            for figure in sorted(folder.iterdir()):
                output.path(f"{folder.name}/{figure.name}")

    def write_config(
        self, config: TrainingConfig, images: dict[str, int] | None = None, own: dict[str, str] | None = None
    ) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "model": model_name(config),
            "config": dataclasses.asdict(config),
            "images": images,
            "versions": {"probvc": __version__, "torch": str(torch.__version__), "pyro": pyro.__version__},
        } | ({"own": own} if own else {})
        replace_file(self._config, lambda file: file.write(json.dumps(content, indent=2).encode() + b"\n"))

    def read_config(self) -> TrainingConfig:
        try:
            return stored_config(json.loads(self._config.read_bytes()))
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(f"cannot read {self._config}: {error}") from error

    def read_images(self) -> Any:
        """The count and checksum of the training images, if the run recorded them."""
        return json.loads(self._config.read_bytes()).get("images")

    def read_own(self) -> dict[str, str]:
        """The names of the model, guide and encoder that trained the run, where they were not probvc's."""
        return json.loads(self._config.read_bytes()).get("own", {})

    def write_findings(self, findings: Mapping[str, Any]) -> None:
        """Add a guide's `findings` to `config.json`. `write_config` drops them, as they suit only these weights."""
        content = json.loads(self._config.read_bytes())
        content |= {name: each and dataclasses.asdict(each) for name, each in findings.items()}
        replace_file(self._config, lambda file: file.write(json.dumps(content, indent=2).encode() + b"\n"))

    def read_findings(self, kinds: Mapping[str, type]) -> dict[str, Any]:
        """Those of them that the run has."""
        content = json.loads(self._config.read_bytes())
        try:
            return {name: each for name, kind in kinds.items() if (each := stored_finding(content, name, kind))}
        except ValueError as error:
            raise InputError(f"cannot read {self._config}: {error}") from error

    def used_labels(self) -> bool:
        """Whether `teach` wrote this run."""
        if not self.holds_a_run():
            return False
        self.read_config()  # which names any damage
        return json.loads(self._config.read_bytes()).get("lesson") is not None

    def write_derived(self, start: "RunFolder", config: TrainingConfig, guide: torch.nn.Module) -> None:
        """Write a run that was made from `start` outside the trainer. It has that one's curves, and no checkpoint."""
        torch.save(guide.state_dict(), packed := io.BytesIO())
        replace_file(self._weights, methodcaller("write", packed.getbuffer()))
        replace_file(self._metrics, methodcaller("writelines", start._whole_lines()))
        self.write_config(config, start.read_images())

    def write_checkpoint(
        self, objective: torch.nn.Module, optimizer: torch.optim.Optimizer, counts: dict[str, int]
    ) -> None:
        state = {"objective": objective.state_dict(), "optimizer": optimizer.state_dict(), "counts": counts}
        for path, content in (self._weights, objective.get_submodule("guide").state_dict()), (self._state, state):
            torch.save(content, packed := io.BytesIO())  # on a full disk, torch's own writer hides the cause
            replace_file(path, methodcaller("write", packed.getbuffer()))

    def read_checkpoint(self) -> Any:
        return _read(self._state)

    def restore(self, checkpoint: Any, objective: torch.nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, int]:
        """Load what `read_checkpoint` read, and return its counts of steps."""
        with _fitting(self._state):
            objective.load_state_dict(checkpoint["objective"])
            optimizer.load_state_dict(checkpoint["optimizer"])
            # Format 1 kept some moments channels-last. The fused step takes them to lie in memory as their weights do.
            for state in optimizer.state.values():
                state.update({name: moment.contiguous() for name, moment in state.items()})
            return {name: int(checkpoint["counts"][name]) for name in ("step", "skipped")}

    def read_weights(self, guide: torch.nn.Module, kept: dict[str, torch.Tensor] | None = None) -> None:
        """Load the weights into `guide`, but for the entries that are `kept`."""
        weights = _read(self._weights)
        with _fitting(self._weights):
            weights.update(kept or {})
            guide.load_state_dict(weights)
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise InputError(f"{self._weights} holds NaN or infinity")

    def log(self, line: dict[str, Any]) -> None:
        with self._metrics.open("a") as file:
            file.write(json.dumps(line) + "\n")

    def read_metrics(self) -> list[dict[str, Any]]:
        try:
            return [{**(line := json.loads(text)), "step": int(line["step"])} for text in self._whole_lines()]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._metrics} is damaged; delete it to go on without the earlier curves") from error

    def truncate_metrics(self, step: int) -> None:
        kept = sum(line["step"] <= step for line in self.read_metrics()) if step else 0
        self._metrics.touch()
        os.truncate(self._metrics, sum(map(len, self._whole_lines()[:kept])))

    def _whole_lines(self) -> list[bytes]:
        """A killed process may have left half a line at the end."""
        log = self._metrics.read_bytes() if self._metrics.exists() else b""
        return [line for line in log.splitlines(keepends=True) if line.endswith(b"\n")]


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} is missing")
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if damaged := archive.testzip():  # torch writes these checksums, but never reads them
                    raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch's reader raises errors of every kind on a damaged file
        raise InputError(f"{path} is damaged, or holds more than tensors") from error


@contextmanager
def _fitting(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"{path} does not fit the settings in config.json beside it") from error
