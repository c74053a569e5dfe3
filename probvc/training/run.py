"""The run folder: what training writes, and `load`, which reads it back.

config.json     the format version, the model's name, every setting, and library versions
weights.pt      the model's and guide's weights
state.pt        all that resuming needs, weights included, so that one atomic write is a whole checkpoint
metrics.jsonl   a line per logged step
figures/
"""

import dataclasses
import json
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyro
import torch

from probvc import __version__
from probvc.config import MODELS, TrainingConfig, from_dict, model_name
from probvc.errors import InputError
from probvc.training.objective import Objective
from probvc.training.rich import RICHObjective
from probvc.training.vae import VAEObjective

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parents[1] / "weights"
OBJECTIVES: dict[str, Callable[[Any], Objective]] = {"rich": RICHObjective, "vae": VAEObjective}


@dataclass(frozen=True)
class Run:
    """A trained model and guide, and the settings that trained them."""

    model: Any
    guide: Any
    config: Any


def load(run: str | os.PathLike[str], device: str | torch.device = "cpu") -> Run:
    """Open a run folder, or shipped weights such as `rich-shapes2d`. Samples are hard, with no training noise."""
    folder = RunFolder.find(run)
    config = folder.read_config()
    with torch.random.fork_rng(devices=[]):  # building a network draws random numbers; the caller's stay as they were
        objective = OBJECTIVES[model_name(config)](config)
    folder.read_weights(objective.guide)
    objective.to(device).eval()
    return Run(objective.model, objective.guide, config)


class RunFolder:
    """Reads and writes one run. Every file but the log is replaced atomically, and none is ever unpickled."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.figures = self.path / "figures"
        self._config, self._weights, self._state, self._metrics = (
            self.path / name for name in ("config.json", "weights.pt", "state.pt", "metrics.jsonl")
        )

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

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder, and keep a second trainer out of it. The lock dies with the process."""
        self.figures.mkdir(parents=True, exist_ok=True)
        with self._metrics.open("a") as file:
            if sys.platform != "win32":
                import fcntl

                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise InputError(f"another process is training in {self.path}") from None
            yield

    def write_config(self, config: TrainingConfig) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "model": model_name(config),
            "config": dataclasses.asdict(config),
            "versions": {"probvc": __version__, "torch": str(torch.__version__), "pyro": pyro.__version__},
        }
        _replace(self._config, lambda file: file.write(json.dumps(content, indent=2).encode() + b"\n"))

    def read_config(self) -> TrainingConfig:
        try:
            content = json.loads(self._config.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise ValueError(f"its format {content['format_version']} is newer than this probvc's; upgrade probvc")
            return from_dict(MODELS[content["model"]](), content["config"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise InputError(f"cannot read {self._config}: {cause}") from error

    def write_checkpoint(self, objective: Objective, optimizer: torch.optim.Optimizer, counts: dict[str, int]) -> None:
        state = {"objective": objective.state_dict(), "optimizer": optimizer.state_dict(), "counts": counts}
        _replace(self._weights, lambda file: torch.save(objective.guide.state_dict(), file))
        _replace(self._state, lambda file: torch.save(state, file))

    def read_checkpoint(self, objective: Objective, optimizer: torch.optim.Optimizer) -> dict[str, int]:
        """Restore the last checkpoint, and cut the log back to it."""
        with _reading(self._state) as state:
            objective.load_state_dict(state["objective"])
            optimizer.load_state_dict(state["optimizer"])
            counts: dict[str, int] = state["counts"]
        self.truncate_metrics(counts["step"])
        return counts

    def read_weights(self, guide: torch.nn.Module) -> None:
        with _reading(self._weights) as weights:
            guide.load_state_dict(weights)

    def log(self, line: dict[str, Any]) -> None:
        with self._metrics.open("a") as file:
            file.write(json.dumps(line) + "\n")

    def read_metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._whole_lines()]

    def truncate_metrics(self, step: int) -> None:
        os.truncate(self._metrics, sum(len(line) for line in self._whole_lines() if json.loads(line)["step"] <= step))

    def _whole_lines(self) -> list[bytes]:
        """A killed process may have left half a line at the end."""
        return [line for line in self._metrics.read_bytes().splitlines(keepends=True) if line.endswith(b"\n")]


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(f"{path} is missing")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError, ValueError) as error:
        raise InputError(f"{path} is damaged, or holds more than tensors") from error
    try:
        yield content
    except (RuntimeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not fit the settings in config.json beside it") from error


def _replace(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
