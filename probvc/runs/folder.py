"""The run folder: what training writes, and what is read back.

config.json     the format version, the model's name, every setting, a checksum of the images, library versions,
                how far training has come, and what was fitted after it, such as the kinds of objects
weights.pt      the model's and guide's weights
state.pt        all that resuming needs, weights included, so that one atomic write is a whole checkpoint
metrics.jsonl   a line per logged step
figures/
tensorboard/    event files, if they were asked for
replacement/    a run that is still training, and will then take this one's place
.probvc-*       the trainer's lock, and the records of what it wrote
"""

import dataclasses
import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from operator import methodcaller
from pathlib import Path
from typing import Any, Literal

import pyro
import torch

from probvc import __version__, outputs
from probvc.config.base import TrainingConfig
from probvc.config.registry import model_name
from probvc.errors import InputError
from probvc.exhaustion import is_out_of_memory
from probvc.outputs import replace_file
from probvc.runs.migrations import FORMAT_VERSION
from probvc.runs.settings import stored_config, stored_summary
from probvc.runs.stored_weights import migrated

FILES = "weights.pt", "state.pt", "metrics.jsonl", "config.json"
INCOMING = f"{outputs.HIDDEN}incoming"  # holds a whole run's files while they are moved into place
SHIPPED = Path(__file__).parents[1] / "weights"

Role = Literal["first", "replacement", "extension"]
"""Whether a run began in a folder without one, by `--overwrite`, or by `--resume` of a finished run."""


@dataclasses.dataclass(frozen=True)
class Progress:
    """What `config.json` says of the training itself."""

    finished: bool
    ranks: int = 1
    """The processes that `torchrun` started."""
    role: Role = "first"


class RunFolder:
    """Reads and writes one run. Every file but the log is replaced atomically, and none is ever unpickled."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.figures, self.replacement = self.path / "figures", self.path / "replacement"

    def _file(self, name: str) -> Path:
        incoming = self.path / INCOMING / name
        return incoming if incoming.exists() else self.path / name

    _weights = property(methodcaller("_file", "weights.pt"))
    _state = property(methodcaller("_file", "state.pt"))
    _metrics = property(methodcaller("_file", "metrics.jsonl"))
    _config = property(methodcaller("_file", "config.json"))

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
        return bool(self._config.exists())

    def checksum(self) -> str:
        """Text that changes when the settings, the summaries or the weights do."""
        return outputs.checksum(self._config) + outputs.checksum(self._weights)

    def latest(self) -> "RunFolder":
        """The run that `--resume` continues: one that is to take this one's place, or else this one."""
        new = RunFolder(self.replacement)
        with suppress(InputError):  # a damaged run there, or another's config.json, is no replacement
            if new.holds_a_run() and (progress := new.read_progress()) and progress.role != "first":
                return new
        return self

    def read_progress(self) -> Progress | None:
        """None for a run of an earlier format."""
        return self.read_summaries({"progress": Progress}).get("progress")

    def stopped_at(self) -> int | None:
        """The step of the last checkpoint, if training did not finish."""
        progress = self.read_progress()
        if (progress and progress.finished) or self.used_labels():
            return None
        step = self._last_step()
        if progress is None:
            return step if step is not None and step < self.read_config().steps else None
        return step or 0

    def _last_step(self) -> int | None:
        """That of the checkpoint, or without a sound one, the last in the log."""
        with suppress(Exception):  # torch's reader raises errors of every kind on a damaged file
            return int(torch.load(self._state, "cpu", weights_only=True, mmap=True)["counts"]["step"])
        with suppress(InputError, IndexError):
            return int(self.read_metrics()[-1]["step"])
        return None

    @contextmanager
    def drawing(self) -> Iterator[Path]:
        """A folder for figures, which then take the place of the last ones."""
        with outputs.writing(self.path, "figures", overwrite=True) as output:  # a new run claims their names
            (folder := output.staging / self.figures.name).mkdir(parents=True)
            with outputs.naming(self.figures):
                yield folder
            for figure in sorted(folder.iterdir()):
                output.path(f"{folder.name}/{figure.name}")

    def write_config(
        self,
        config: TrainingConfig,
        images: dict[str, int] | None = None,
        own: dict[str, str] | None = None,
        progress: Progress | None = None,
    ) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "model": model_name(config),
            "config": dataclasses.asdict(config),
            "images": images,
            "progress": dataclasses.asdict(progress or Progress(finished=True)),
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

    def write_summaries(self, summaries: Mapping[str, Any]) -> None:
        """Add a guide's `summaries` to `config.json`. `write_config` drops them, as they suit only these weights."""
        content = json.loads(self._config.read_bytes())
        content |= {name: each and dataclasses.asdict(each) for name, each in summaries.items()}
        replace_file(self._config, lambda file: file.write(json.dumps(content, indent=2).encode() + b"\n"))

    def read_summaries(self, kinds: Mapping[str, type]) -> dict[str, Any]:
        """Those of them that the run has."""
        try:
            content = json.loads(self._config.read_bytes())
            return {name: each for name, kind in kinds.items() if (each := stored_summary(content, name, kind))}
        except (ValueError, AttributeError) as error:
            raise InputError(f"cannot read {self._config}: {error}") from error

    def used_labels(self) -> bool:
        """Whether `teach` wrote this run."""
        if not self.holds_a_run():
            return False
        self.read_config()  # which names any damage
        return json.loads(self._config.read_bytes()).get("lesson") is not None

    def write_weights(self, guide: torch.nn.Module) -> None:
        _write(self._weights, guide.state_dict())

    def copy_metrics(self, source: "RunFolder") -> None:
        replace_file(self._metrics, methodcaller("writelines", source._whole_lines()))

    def write_checkpoint(
        self, objective: torch.nn.Module, optimizer: torch.optim.Optimizer, counts: dict[str, int]
    ) -> None:
        state = {"objective": objective.state_dict(), "optimizer": optimizer.state_dict(), "counts": counts}
        self.write_weights(objective.get_submodule("guide"))
        _write(self._state, state)

    def read_checkpoint(self) -> Any:
        if not self._state.is_file():
            raise InputError(
                f"{self._state} is missing; to go on from the weights, start a run with --init {self.path}"
            )
        return _read(self._state)

    def restore(self, checkpoint: Any, objective: torch.nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, int]:
        """Load what `read_checkpoint` read, and return its counts of steps."""
        with _fitting(self._state):
            objective.load_state_dict(migrated(checkpoint["objective"], objective))
            optimizer.load_state_dict(checkpoint["optimizer"])
            # Format 1 kept some moments channels-last. The fused step takes them to lie in memory as their weights do.
            for state in optimizer.state.values():
                state.update({name: moment.contiguous() for name, moment in state.items()})
            return {name: int(checkpoint["counts"][name]) for name in ("step", "skipped")}

    def read_weights(self, guide: torch.nn.Module, kept: dict[str, torch.Tensor] | None = None) -> None:
        """Load the weights into `guide`, but for the entries that are `kept`."""
        weights = _read(self._weights)
        with _fitting(self._weights):
            weights = migrated(weights, guide) | (kept or {})
            guide.load_state_dict(weights)
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise InputError(f"{self._weights} holds NaN or infinity")

    def log(self, line: dict[str, Any]) -> None:
        with outputs.naming(self._metrics), self._metrics.open("a") as file:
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


def _write(path: Path, content: Any) -> None:
    torch.save(content, packed := io.BytesIO())  # on a full disk, torch's own writer hides the cause
    replace_file(path, methodcaller("write", packed.getbuffer()))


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
        if is_out_of_memory(error):
            raise InputError(f"not enough memory to read {path}") from error
        raise InputError(f"{path} is damaged, or holds more than tensors") from error


@contextmanager
def _fitting(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"{path} does not fit the settings in config.json beside it") from error
