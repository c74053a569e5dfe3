"""The run folder: what training writes, and `load`, which reads it back.

config.json     the format version, the model's name, every setting, a checksum of the images, and library versions
weights.pt      the model's and guide's weights
state.pt        all that resuming needs, weights included, so that one atomic write is a whole checkpoint
metrics.jsonl   a line per logged step
figures/
"""

import dataclasses
import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from typing import IO, Any

import pyro
import torch

from probvc import __version__
from probvc.config.base import TrainingConfig
from probvc.config.presets import MODELS, model_name
from probvc.config.stored import from_dict
from probvc.errors import InputError
from probvc.inference import generate
from probvc.inference.display import png
from probvc.plots import image_grid
from probvc.training.hub import HubObjective
from probvc.training.masks import MaskObjective
from probvc.training.objective import Objective
from probvc.training.rich import RICHObjective
from probvc.training.text import TextObjective
from probvc.training.vae import VAEObjective
from probvc.training.vct import VCTObjective

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parents[1] / "weights"
OBJECTIVES: dict[str, type[Objective]] = {
    "rich": RICHObjective,
    "spair": RICHObjective,
    "vae": VAEObjective,
    "vct": VCTObjective,
    "vct-hub": HubObjective,
    "vct-masks": MaskObjective,
    "vct-text": TextObjective,
}


@dataclass(frozen=True)
class Run:
    """A trained model and guide, and the settings that trained them."""

    model: Any
    guide: Any
    config: Any

    def __repr__(self) -> str:
        return f"<probvc run: {model_name(self.config)}, {self.config.steps} steps on {self.config.data}>"

    def _repr_png_(self) -> bytes:
        """A notebook shows a run by samples from its prior."""
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return png(image_grid([generate(self.model, 8)], 96))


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

    def write_config(self, config: TrainingConfig, images: dict[str, int] | None = None) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "model": model_name(config),
            "config": dataclasses.asdict(config),
            "images": images,
            "versions": {"probvc": __version__, "torch": str(torch.__version__), "pyro": pyro.__version__},
        }
        replace_file(self._config, lambda file: file.write(json.dumps(content, indent=2).encode() + b"\n"))

    def read_config(self) -> TrainingConfig:
        try:
            content = json.loads(self._config.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise ValueError(f"its format {content['format_version']} is newer than this probvc's; upgrade probvc")
            return from_dict(MODELS[content["model"]](), content["config"])
        except (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise InputError(f"cannot read {self._config}: {cause}") from error

    def read_images(self) -> Any:
        """The count and checksum of the training images, if the run recorded them."""
        return json.loads(self._config.read_bytes()).get("images")

    def write_checkpoint(self, objective: Objective, optimizer: torch.optim.Optimizer, counts: dict[str, int]) -> None:
        state = {"objective": objective.state_dict(), "optimizer": optimizer.state_dict(), "counts": counts}
        for path, content in (self._weights, objective.guide.state_dict()), (self._state, state):
            torch.save(content, packed := io.BytesIO())  # on a full disk, torch's own writer hides the cause
            replace_file(path, methodcaller("write", packed.getbuffer()))

    def read_checkpoint(self) -> Any:
        return _read(self._state)

    def restore(self, checkpoint: Any, objective: Objective, optimizer: torch.optim.Optimizer) -> dict[str, int]:
        """Load what `read_checkpoint` read, and return its counts of steps."""
        with _fitting(self._state):
            objective.load_state_dict(checkpoint["objective"])
            optimizer.load_state_dict(checkpoint["optimizer"])
            return {name: int(checkpoint["counts"][name]) for name in ("step", "skipped")}

    def read_weights(self, guide: torch.nn.Module) -> None:
        weights = _read(self._weights)
        with _fitting(self._weights):
            guide.load_state_dict(weights)
        if not all(weight.isfinite().all() for weight in guide.parameters()):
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
        os.truncate(self._metrics, sum(map(len, self._whole_lines()[:kept])))

    def _whole_lines(self) -> list[bytes]:
        """A killed process may have left half a line at the end."""
        log = self._metrics.read_bytes() if self._metrics.exists() else b""
        return [line for line in log.splitlines(keepends=True) if line.endswith(b"\n")]


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} is missing")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch's reader raises errors of every kind on a damaged file
        raise InputError(f"{path} is damaged, or holds more than tensors") from error


@contextmanager
def _fitting(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"{path} does not fit the settings in config.json beside it") from error


def replace_file(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Write a file so that it is always either whole and old, or whole and new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
