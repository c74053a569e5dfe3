"""`probvc train MODEL`."""

import argparse
import dataclasses
import errno
import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import tyro

from probvc import data
from probvc.commands.common import print_table
from probvc.commands.seeds import print_comparison, seed_folder, seed_folders
from probvc.commands.workers import side_by_side
from probvc.config import default_config
from probvc.config.base import CONVENTIONS, FINE_TUNING_LR, Reading, TrainingConfig
from probvc.config.registry import families, model_name, row_of, suited_preset
from probvc.errors import InputError

_QUICK_LIKELIHOODS = 64
_WRITE_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS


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
        seeds: tuple[int, ...] | None = None,
    ) -> None:
        """Train a model on unlabelled images.

        Args:
            out: The run folder.
            preset: A set of defaults. RICH and SPAIR have rigid; deformable, for handwriting, which --data digits
                chooses; and solid, for upright things that hide each other, which --data shapes3d chooses. VCT
                has compact; wide, the paper's model at a size for a CPU; paper, which needs a GPU;
                objects and tetris, which find objects with the mask decoder, and which --data objects-room and --data
                tetris choose; hub, which --model.encoder chooses; and text, which teaches a CLIP-style encoder the
                concepts of another run. The VAE has default, for scenes; and beta-vae, which --beta chooses, and
                beta-tcvae, further baselines of VCT.
            resume: Continue the run in --out from its last checkpoint, with its own settings.
            device: cpu, cuda, or auto for CUDA where there is one.
            overwrite: Replace the run in --out, once the new one has finished and has found something.
            tensorboard: Also log the curves and the figures for TensorBoard, in the run folder.
            seeds: Train a run for each of these seeds, as seed-0 and so on under --out. On a CPU they train side by
                side, with a core for each.
        """
        config = dataclasses.replace(config, data=data.absolute(config.data))
        if getattr(config, "examples", None):  # so that the run can be resumed from anywhere
            config = dataclasses.replace(config, examples=os.path.abspath(os.path.expanduser(config.examples)))
        named = {flag.partition("=")[0] for flag in flags}
        if seeds is not None and "--seed" in named:
            raise InputError("give either --seed or --seeds")
        plan = {out: (config, resume)} if seeds is None else _for_seeds(config, out, seeds, resume, overwrite)
        if overwrite and not resume and "--data" not in named:
            for folder in plan:
                _refuse_other_data(folder, config)
        again = _quoted("--resume", "--out", str(out))
        if seeds:
            again += " --overwrite" * overwrite + " " + _quoted("--seeds", *map(str, seeds))
        train = partial(_train, device=device, again=again, overwrite=overwrite, tensorboard=tensorboard)
        _train_all({folder: partial(train, each, folder, resume=old) for folder, (each, old) in plan.items()}, device)
        if _is_first_rank():
            scores = {folder.name: _announce(each, folder, device) for folder, (each, _) in plan.items()}
            _print_scores(scores, out, bool(seeds))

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

        if given.resume and (begun := seed_folders(Path(given.out))):
            if "--seeds" not in (flag.partition("=")[0] for flag in rest):
                raise InputError(f"{given.out} holds a run for each of several seeds; name them with --seeds")
            given.out = max(begun, key=_last_trained)
        if given.resume and not RunFolder(given.out).holds_a_run():
            raise InputError(f"there is no run to resume in {given.out}")
        stored = (RunFolder(given.out).latest() if given.resume else RunFolder.find(given.init)).read_config()
        if row_of(stored).family != name:
            raise InputError(f"{given.out if given.resume else given.init} is a {model_name(stored)} run, not {name}")
        return stored if given.resume else dataclasses.replace(stored, lr=FINE_TUNING_LR, conventions=CONVENTIONS)
    named = {flag.partition("=")[0] for flag in rest if flag.startswith("--")}
    config = default_config(name, given.data or "", given.preset or suited_preset(name, named | {given.data or ""}))
    return config.implied_by({flag[2:].replace("-", "_") for flag in named} | ({"preset"} if given.preset else set()))


def _last_trained(folder: Path) -> float:
    from probvc.runs.folder import RunFolder

    return (RunFolder(folder).latest().path / "config.json").stat().st_mtime


def _stored(folder: Path) -> TrainingConfig | None:
    """The settings of the run in `folder`, if it has one that can be read."""
    from probvc.runs.folder import RunFolder

    try:
        return RunFolder(folder).read_config()
    except (InputError, OSError):
        return None


def _refuse_other_data(folder: Path, config: TrainingConfig) -> None:
    """A forgotten --data would put a sound run of the default images in the place of the user's own."""
    if (stored := _stored(folder)) and data.absolute(stored.data) != config.data:
        raise InputError(
            f"{folder} was trained on {stored.data}, and without --data the new run would be on {config.data}. "
            "To replace it, name the images with --data"
        )


def _for_seeds(
    config: TrainingConfig, out: Path, seeds: tuple[int, ...], resume: bool, overwrite: bool
) -> dict[Path, tuple[TrainingConfig, bool]]:
    """Each seed's folder, its settings, and whether it resumes. No seed is refused after another has trained."""
    from probvc.runs.folder import RunFolder

    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError("--seeds needs one or more different numbers, as in --seeds 0 1 2")
    if (out / "config.json").exists():
        raise InputError(f"{out} holds a single run; choose another --out for --seeds")
    folders, begun = {seed_folder(out, seed): seed for seed in seeds}, seed_folders(out)
    if (taken := [folder for folder in folders if folder in begun]) and not (resume or overwrite):
        raise InputError(
            f"{taken[0]} already holds a run. Continue with --resume, choose another --out, or pass --overwrite"
        )
    plan = {}
    for folder, seed in folders.items():
        own = dataclasses.replace(config, seed=seed)
        # A stopped --overwrite leaves the later seeds with their old runs, which are still to be replaced.
        outdated = overwrite and resume and _stored(RunFolder(folder).latest().path) != own
        plan[folder] = own, resume and folder in begun and not outdated
    return plan


def _train_all(jobs: dict[Path, Callable[[], None]], device: str) -> None:
    """Side by side where there are cores to share out. A GPU, or the processes of torchrun, take one at a time."""
    import torch

    from probvc.machine import choose_device, tune_process

    tune_process()
    cores = min(len(jobs), torch.get_num_threads())
    if cores > 1 and choose_device(device).type == "cpu" and "RANK" not in os.environ:
        side_by_side({folder.name: job for folder, job in jobs.items()}, cores)
    else:
        for job in jobs.values():
            job()


def _is_first_rank() -> bool:
    """Under torchrun the first process speaks for all."""
    return os.environ.get("RANK", "0") == "0"


def _train(config: TrainingConfig, folder: Path, device: str, again: str, **options: Any) -> None:
    """Train one run. If it is stopped, say how to continue it."""
    from probvc.machine import choose_device
    from probvc.runs.folder import RunFolder
    from probvc.training import ranks, train

    replacing = RunFolder(folder).holds_a_run() and not options["resume"]
    try:
        train(config, folder, device=choose_device(device), **options)
    except ranks.EchoedError:
        sys.exit()
    except (KeyboardInterrupt, OSError) as error:
        # Without a checkpoint of the new run, --resume would continue the one that it was to replace.
        begun = RunFolder(folder).replacement.exists() if replacing else RunFolder(folder).holds_a_run()
        advice = f"To continue: python -m probvc.train {row_of(config).family} {again}" if begun else ""
        if isinstance(error, OSError):
            if error.errno not in _WRITE_ERRORS:
                raise
            raise InputError(f"cannot write {error.filename or folder}: {error.strerror}. {advice}".strip()) from error
        if _is_first_rank():
            print(f"\nStopped. {advice}", file=sys.stderr)
        raise


def _announce(config: TrainingConfig, folder: Path, device: str) -> dict[str, Any]:
    """Say where the run is, and return its quick scores."""
    import torch

    from probvc import memory
    from probvc.evaluation.scores import evaluate
    from probvc.machine import choose_device
    from probvc.runs.run import load

    run = load(folder, choose_device(device))
    row, source = row_of(config), _quoted(config.data, *_flags(config))
    print(f"Figures: {folder / 'figures'}")
    print("Next:    python -m probvc", row.next_command.format(run=_quoted(str(folder)), data=source))
    torch.manual_seed(config.seed)
    budget: dict[str, Any] = {"limit": row.quick_images, "likelihood_limit": _QUICK_LIKELIHOODS, "quick": True}
    try:
        with memory.refusing_failures("scoring the run"):
            images = data.load_for(run.config, config.data, "validation")
            return evaluate(run, images, split="validation", dci=False, **budget)
    except InputError as error:  # the run itself is whole
        print(f"probvc: no scores: {error}", file=sys.stderr)
        return {}


def _print_scores(scores: dict[str, dict[str, Any]], out: Path, seeds: bool) -> None:
    if not any(scores.values()):
        return
    print("\nQuick scores on validation images:")
    if seeds:
        print_comparison(scores, [list(scores)])
        print("\nIn full: python -m probvc evaluate", _quoted(str(out)))
    else:
        print_table(scores[out.name])


def _quoted(*words: str) -> str:
    """Words as this system's shell reads them. cmd.exe would keep POSIX's single quotes."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _flags(config: TrainingConfig) -> list[str]:
    """The flags with which the run's data is read."""
    reading = Reading.reading(config)
    given = {name: value if isinstance(value, tuple) else (value,) for name, value in reading.items() if value}
    return [str(word) for name, values in given.items() for word in (f"--{name}", *values)]
