"""`probvc train MODEL`."""

import argparse
import dataclasses
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import tyro

from probvc import data
from probvc.commands.common import print_table
from probvc.config import default_config
from probvc.config.base import CONVENTIONS, FINE_TUNING_LR, Reading, TrainingConfig
from probvc.config.registry import families, model_name, row_of, suited_preset
from probvc.errors import InputError

_QUICK_LIKELIHOODS = 64


def main(args: list[str]) -> None:
    name, *flags = args or ["--help"]
    if name in ("-h", "--help"):
        print(f"usage: probvc train {{{','.join(families())}}} ...    (probvc train MODEL --help for its flags)")
        return
    default_config(name)  # refuses a name that is no model's
    defaults = _defaults(name, flags)

    def command(
        config: Any = defaults,
        out: Path = Path("runs", name),
        preset: str | None = None,
        resume: tyro.conf.FlagCreatePairsOff[bool] = False,
        device: str = "auto",
        overwrite: tyro.conf.FlagCreatePairsOff[bool] = False,
        tensorboard: tyro.conf.FlagCreatePairsOff[bool] = False,
    ) -> None:
        """Train a model on unlabelled images.

        Args:
            out: The run folder.
            preset: A set of defaults. RICH and SPAIR have rigid; deformable, for handwriting, which --data digits
                chooses; and solid, for upright things that hide each other, which --data shapes3d chooses. VCT
                has compact; paper, which needs a GPU; objects and tetris, which find objects with the mask decoder, and
                which --data objects-room and --data tetris choose; hub, which --model.encoder chooses; and text,
                which teaches a CLIP-style encoder the concepts of another run.
            resume: Continue the run in --out from its last checkpoint, with its own settings.
            device: cpu, cuda, or auto for CUDA where there is one.
            overwrite: Replace a run in --out, or files there that probvc did not write.
            tensorboard: Also log the curves and the figures for TensorBoard, in the run folder.
        """
        _train(config, out, resume, device, overwrite, tensorboard)

    command.__annotations__["config"] = Annotated[type(defaults), tyro.conf.arg(name="")]
    tyro.cli(command, args=flags, prog=f"probvc train {name}")


def _defaults(name: str, flags: list[str]) -> TrainingConfig:
    """The settings that the flags override: the resumed run's, the --init run's, or a preset."""
    peek = argparse.ArgumentParser(f"probvc train {name}", add_help=False, allow_abbrev=False)
    for flag in ("--data", "--preset", "--init"):
        peek.add_argument(flag)
    peek.add_argument("--out", default=Path("runs", name))
    peek.add_argument("--resume", action="store_true")
    given, rest = peek.parse_known_args(flags)

    if given.resume or given.init:
        from probvc.runs.folder import RunFolder

        if given.resume and not RunFolder(given.out).holds_a_run():
            raise InputError(f"there is no run to resume in {given.out}")
        stored = RunFolder.find(given.out if given.resume else given.init).read_config()
        if row_of(stored).family != name:
            raise InputError(f"{given.out if given.resume else given.init} is a {model_name(stored)} run, not {name}")
        return stored if given.resume else dataclasses.replace(stored, lr=FINE_TUNING_LR, conventions=CONVENTIONS)
    named = {flag.partition("=")[0] for flag in rest if flag.startswith("--")}
    config = default_config(name, given.data or "", given.preset or suited_preset(name, named))
    return config.implied_by({flag[2:].replace("-", "_") for flag in named} | ({"preset"} if given.preset else set()))


def _train(config: TrainingConfig, out: Path, resume: bool, device: str, overwrite: bool, tensorboard: bool) -> None:
    import torch

    from probvc.evaluation.scores import evaluate
    from probvc.machine import choose_device, tune_process
    from probvc.training import ranks, train

    tune_process()
    row, folder = row_of(config), _quoted(str(out))
    config = dataclasses.replace(config, data=data.absolute(config.data))
    first = os.environ.get("RANK", "0") == "0"  # under torchrun, one process speaks for all
    try:
        run = train(
            config, out, resume=resume, device=choose_device(device), overwrite=overwrite, tensorboard=tensorboard
        )
    except ranks.EchoedError:
        return
    except (KeyboardInterrupt, OSError) as error:
        advice = f"To continue: python -m probvc.train {row.family} --resume --out {folder}"
        advice *= (out / "config.json").exists()
        if isinstance(error, OSError):
            raise InputError(f"cannot write {error.filename or out}: {error.strerror or error}. {advice}") from error
        if first:
            print(f"\nStopped. {advice}", file=sys.stderr)
        raise
    if not first:
        return

    source = _quoted(config.data, *_flags(config))
    print(f"Figures: {out / 'figures'}")
    print("Next:    python -m probvc", row.next_command.format(run=folder, data=source))
    torch.manual_seed(config.seed)
    try:
        held_out = data.load_for(run.config, config.data, "validation")
        scores = evaluate(
            run,
            held_out,
            limit=row.quick_images,
            likelihood_limit=_QUICK_LIKELIHOODS,
            quick=True,
            dci=False,
            split="validation",
        )
    except InputError as error:  # the run itself is whole
        print(f"probvc: no scores: {error}", file=sys.stderr)
        return
    print("\nQuick scores on validation images:")
    print_table(scores)


def _quoted(*words: str) -> str:
    """Words as this system's shell reads them. cmd.exe would keep POSIX's single quotes."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _flags(config: TrainingConfig) -> list[str]:
    """The flags with which the run's data is read."""
    reading = Reading.reading(config)
    given = {name: value if isinstance(value, tuple) else (value,) for name, value in reading.items() if value}
    return [str(word) for name, values in given.items() for word in (f"--{name}", *values)]
