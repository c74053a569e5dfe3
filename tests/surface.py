"""The public surface, as lines of text. `python tests/surface.py` adds any new ones to surface.txt."""

import contextlib
import importlib
import inspect
import io
import re
from pathlib import Path

from pyro import poutine

import probvc
from probvc import commands, config
from probvc.config import PRESETS
from probvc.config.registry import row_of

PINNED = Path(__file__).with_suffix(".txt")
METHODS = {
    "data.Source": "images objects name",
    "inference.Edit": "of move delete recolor transplant image",
    "models.RICHModel": "forward using likelihood image_latents node_latents vary scene_prior background_prior "
    "pres_prior pose_prior addr_prior what_prior ratio_prior",
    "models.VAEModel": "forward likelihood image_latents scene_prior",
    "models.BetaVAEModel": "forward decode likelihood scene_prior",
    "models.VCTModel": "forward decode of_tokens likelihood concept_prior",
    "models.MaskModel": "forward decode layers of_pixels likelihood concept_prior",
    "guides.RICHGuide": "forward read sample_tree posterior",
    "guides.Encoder": "__call__ locate glimpse",
    "guides.TiledEncoder": "detect",
    "guides.VAEGuide": "forward posterior",
    "guides.BetaVAEGuide": "forward encode groups",
    "guides.VCTGuide": "forward encode groups",
    "guides.MaskGuide": "forward encode groups",
}


def modules():
    named = {name: getattr(probvc, name) for name in probvc.__all__}
    return {"probvc": probvc} | {f"probvc.{name}": each for name, each in named.items() if inspect.ismodule(each)}


def names():
    for home, module in modules().items():
        for name in module.__all__:
            yield f"{home}.{name}"
            if callable(thing := getattr(module, name)) and thing is not probvc.InputError:
                yield from arguments(f"{home}.{name}", thing)
    for owner, methods in METHODS.items():
        module, _, name = owner.partition(".")
        for method in methods.split():
            yield from arguments(
                f"probvc.{owner}.{method}", getattr(getattr(importlib.import_module(f"probvc.{module}"), name), method)
            )


def arguments(name, function):
    """A line for each argument, with its place if it may be passed by place, and whether it may be left out."""
    for place, (argument, each) in enumerate(inspect.signature(function).parameters.items()):
        place = "" if each.kind is each.KEYWORD_ONLY else f"{place}: "
        yield f"{name}({place}{argument}{'' if each.default is each.empty else '=...'})"


def flags():
    verbs = [[verb] for verb in commands.VERBS if verb not in ("train", "data")] + [
        ["data", "info"],
        ["data", "export"],
    ]
    for model, presets in PRESETS.items():
        yield from (f"preset {preset} of {model}" for preset in presets)
        kinds = {(type(each), row_of(each).own_settings): preset for preset, each in reversed(presets.items())}
        verbs += [["train", model, "--preset", preset] for preset in kinds.values()]
    for verb in verbs:
        with contextlib.redirect_stdout(text := io.StringIO()), contextlib.suppress(SystemExit):
            commands.main([*verb, "--help"])
        options = re.findall(r"^\W{0,2}(--\w.*)", text.getvalue(), re.MULTILINE)
        spellings = {flag for option in options for flag in re.findall(r"(?:^|, )(--\w[\w.-]*)", option)}
        yield f"probvc {' '.join(verb)}: {' '.join(sorted(spellings))}"


def sites():
    variants = {
        "rich": config.RICHTraining(model=config.RICHConfig(depth=3, background=True)),
        "rich tiled": config.RICHTraining(model=config.RICHConfig(guide="learned", scenes=1)),
        "vae": config.VAETraining(),
        "vae-beta": config.BetaVAETraining(),
        "vct": config.VCTTraining(),
        "vct vq": config.VCTTraining(model=config.VCTConfig(tokenizer="vq")),
        "vct-masks": config.MaskTraining(),
    }
    for name, settings in variants.items():
        trace = poutine.trace(row_of(settings).build(settings).model).get_trace(batch_size=1)
        for site, node in poutine.util.prune_subsample_sites(trace).nodes.items():
            if node["type"] == "sample":
                plates = ", ".join(f"{frame.name} {frame.dim}" for frame in node["cond_indep_stack"])
                yield f"site {site} of {name} in {plates}"


def promises(lines):
    """Each flag is a promise of its own, so that adding one breaks none."""
    for line in lines:
        verb, _, listed = line.partition(": --")
        yield from (f"{verb} {flag}" for flag in f"--{listed}".split()) if listed else [line]


def current():
    return [*names(), *flags(), *sites()]


if __name__ == "__main__":
    lines = current()
    if PINNED.exists() and (broken := set(promises(PINNED.read_text().splitlines())) - set(promises(lines))):
        raise SystemExit(f"released programs rely on: {sorted(broken)}")
    PINNED.write_text("\n".join(lines) + "\n")
