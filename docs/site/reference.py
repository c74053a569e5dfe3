"""Generate the reference: a page for each public module from its docstrings, and for each verb from its `--help`."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import os
import re
import shutil
from unittest import mock

import probvc
from probvc import commands
from probvc.config import PRESETS

# An entry of --help: its spellings and their types, such as `--range {None}|{FLOAT FLOAT}`, and then its meaning.
_ENTRY = re.compile(r"((?:(?:--[\w.-]+|[{\[]\S*|\S*[}\]]|INT|FLOAT|STR|PATH),?\s+)+)(.*)", re.DOTALL)
_POSITIONAL = {"train": (), "edit": ("RUN", "IMAGE")}  # these verbs have no function of their name
_METHODS = {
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


def write(folder):
    shutil.rmtree(folder, ignore_errors=True)
    pages = {f"api/{module.__name__}.rst": module_page(module) for module in public_modules()}
    pages |= {f"commands/{verb}.md": verb_page(verb) for verb in commands.VERBS}
    for name, text in pages.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def with_links(page):
    """Link each module or verb that begins a row of a table to its page, which exists only on the site."""
    homes = {module.__name__: f"api/{module.__name__}.rst" for module in public_modules()}
    homes |= {verb: f"commands/{verb}.md" for verb in commands.VERBS}

    def link(row):
        return f"| [{row[1]}](generated/{homes[row[2]]})" if row[2] in homes else row[0]

    return re.sub(r"^\| (`([\w.]+)[^`]*`)", link, page, flags=re.MULTILINE)


def public_modules():
    return [probvc, *filter(inspect.ismodule, (getattr(probvc, name) for name in probvc.__all__))]


def module_page(module):
    things = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    lines = [module.__name__, "=" * len(module.__name__), "", f".. automodule:: {module.__name__}", ""]
    for name, thing in things.items():
        if inspect.isclass(thing):
            lines += [f".. autoclass:: {name}", *(f"   {option}" for option in class_options(module, name)), ""]
        elif not inspect.ismodule(thing):
            lines += [f".. autofunction:: {name}", ""]
    return "\n".join(lines)


def class_options(module, name):
    """A dataclass shows its fields, and any other class its public methods."""
    thing = getattr(module, name)
    if methods := _METHODS.get(f"{module.__name__.removeprefix('probvc.')}.{name}"):
        return [f":members: {', '.join(methods.split())}", ":undoc-members:"]
    if dataclasses.is_dataclass(thing) and module is probvc.config:
        fields = ", ".join(field.name for field in dataclasses.fields(thing))
        return [f":members: {fields}", ":undoc-members:"]
    return [] if issubclass(thing, BaseException) or hasattr(thing, "forward") else [":members:"]


def as_written(app, what, name, thing, options, lines):
    """Docstrings are plain text, in which an indented block is an equation and a bar is a condition."""
    if "".join(lines).startswith("Alias for field"):  # what a named tuple says of a field that its class describes
        lines.clear()
    for at, line in enumerate(lines):
        if line.endswith(":") and not line.startswith((" ", ":", ".")) and lines[at + 1 : at + 2] == [""]:
            lines[at] += ":" * "".join(lines[at + 2 : at + 3]).startswith("    ")


def verb_page(verb):
    if verb == "data":
        sections = [f"## {each}\n\n{help_as_markdown(['data', each], 3)}" for each in ("info", "export")]
    elif verb == "train":
        sections = ["Each model has flags of its own, and so have some presets. Other presets change only defaults."]
        for model, presets in PRESETS.items():
            first = {}
            for preset, settings in presets.items():
                first.setdefault(type(settings), ["--preset", preset] if first else [])
            for words in ([model, *preset] for preset in first.values()):
                sections.append(f"## `{' '.join(words)}`\n\n{help_as_markdown(['train', *words], 3)}")
    else:
        sections = [help_as_markdown([verb], 2)]
    return "\n\n".join([f"# probvc {verb}", *sections]) + "\n"


def help_as_markdown(words, depth):
    text = io.TextIOWrapper(io.BytesIO(), "utf-8")  # in which tyro draws a box around each group of flags
    with mock.patch.dict(os.environ, COLUMNS="120"), contextlib.redirect_stdout(text), contextlib.suppress(SystemExit):
        commands.main([*words, "--help"])
    text.seek(0)
    head, *boxes = text.read().split("╭")
    names = positional_names(words)
    parts = [f"```text\nprobvc {' '.join([*words, *names])} [OPTIONS]\n```", plain(head.split("\n\n", 1)[1])]
    for box in boxes:
        title = box.split("─")[1].strip()
        rows = [line.strip("│")[1:].rstrip() for line in box.splitlines() if line.startswith("│")]
        assert "│" not in "".join(rows), "tyro has set boxes side by side; lower COLUMNS"
        entries = re.split(r"\n(?=\S)", "\n".join(rows))
        parts.append(f"{'#' * depth} {title if '.' in title else title.capitalize()}")
        for entry in entries:
            if title.startswith("positional"):
                parts.append(f"`{names.pop(0)}`\n: {plain(_ENTRY.match(entry)[2])}")
            elif entry.startswith("--"):
                flag, meaning = _ENTRY.match(entry).groups()
                parts.append(f"`{flag.strip().replace('{None}|', '')}`\n: {plain(meaning)}")
            elif not entry.startswith(("-h", "─")):
                parts.append(plain(entry))
    return "\n\n".join(parts)


def positional_names(words):
    """`--help` gives only their types."""
    if words[0] in _POSITIONAL:
        return list(_POSITIONAL[words[0]])
    function = getattr(importlib.import_module(f"probvc.commands.{words[0]}"), words[-1])
    arguments = inspect.signature(function).parameters.values()
    return [each.name.upper() for each in arguments if each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL)]


def plain(text):
    text = re.sub(r" \(default: (None|False)?\)", "", " ".join(text.split()))
    return re.sub(r"(?<![`\w])(--\w[\w.-]*\w)(?![^`]*`(?:[^`]*`[^`]*`)*[^`]*$)", r"`\1`", text)
