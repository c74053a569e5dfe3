"""One row for each model: all that training, loading and the verbs need to know about it.

A row names its code as "module:name", which is imported on first use. So `--help` does not wait for torch, and
loading a run does not import the trainer. A row that is made elsewhere may hold the classes and functions themselves.
"""

from __future__ import annotations

import os
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from probvc.config import presets
from probvc.config.base import TrainingConfig
from probvc.config.custom import CustomTraining
from probvc.config.rich import RICHTraining, SPAIRTraining
from probvc.config.vae import BetaVAETraining, VAETraining
from probvc.config.vct import HubTraining, MaskTraining, TextTraining, VCTTraining
from probvc.errors import InputError, need

if TYPE_CHECKING:
    from PIL.Image import Image

    from probvc.commands.common import Parses
    from probvc.guides.base import Guide
    from probvc.models.program import Model
    from probvc.training.objective import Objective

T = TypeVar("T")


@dataclass(eq=False)
class Lazy(Generic[T]):
    """A field that holds a T, or the name of one within probvc."""

    default: str | None = None

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, row: Row, value: T | str) -> None:
        vars(row)[self.name] = value

    def __get__(self, row: Row | None, owner: type) -> T:
        value: Any = self.default if row is None else vars(row)[self.name]  # a dataclass asks its class for defaults
        return pkgutil.resolve_name(f"probvc.{value}") if row and isinstance(value, str) else value


@dataclass(frozen=True, kw_only=True)
class Row:
    """A model. `name`, `config`, `model` and `guide` are enough for one that the ELBO trains."""

    name: str
    """As `config.json` stores it. `probvc train vct` reaches a variant such as vct-masks through its presets."""
    config: type[TrainingConfig]
    when: Callable[[Any], bool] = lambda config: True
    """Which of those settings are this row's, if rows share them."""
    model: Lazy[Callable[..., Model]] = Lazy()
    """model(config.model)."""
    guide: Lazy[Callable[..., Guide]] = Lazy()
    """guide(model)."""
    choose: Lazy[Callable[..., TrainingConfig] | None] = Lazy()
    """choose(config, images, built=False) settles whatever `when` asks about, before training."""
    restore: Lazy[Callable[..., None] | None] = Lazy()
    """restore(guide) gives a stored run any retired modules, before it loads their weights."""
    objective: Lazy[type[Objective]] = Lazy("training.objective:Objective")
    figures: Lazy[Callable[..., None]] = Lazy("plots.figures:draw_reconstructions")
    """figures(guide, images, folder) saves pictures at each checkpoint."""
    evaluate: Lazy[Callable[..., dict[str, float]]] = Lazy("evaluation.scores:likelihood_scores")
    """evaluate(guide, images, budget)."""
    whole_grids: bool = False
    """Whether it is scored on all of a full grid of factors, as in the papers, unless a split is asked for."""
    report: Lazy[Callable[..., dict[str, Any]] | None] = Lazy()
    """report(guide, images, count) gives the page's template what it shows besides samples and curves."""
    parse: Lazy[Callable[..., Parses] | None] = Lazy()
    """parse(guide, images, count, selection, refine)."""
    edit_object: Lazy[Callable[..., Image] | None] = Lazy()
    """edit_object(guide, editor), and likewise the next."""
    edit_concepts: Lazy[Callable[..., Image] | None] = Lazy()
    presets: Mapping[str, TrainingConfig] = field(default_factory=dict)
    """A family's first is its default ..."""
    suited: Mapping[str, str] = field(default_factory=dict)
    """... but for these built-in sets and these flags."""
    quick_images: int = 64
    """So many are scored after training."""
    scored_images: int | None = None
    """`evaluate` takes no more unless it is asked to."""
    report_images: int = 96
    next_command: str = "evaluate {run}"
    """What training suggests once it is done."""

    @property
    def family(self) -> str:
        """The MODEL of `probvc train MODEL`."""
        return self.name.partition("-")[0]

    def build(self, config: TrainingConfig) -> Guide:
        """An untrained guide, which holds its model."""
        (model := self.model(config.model)).configure(config)
        return self.guide(model)


def _rich(name: str, config: type[RICHTraining], own: Mapping[str, TrainingConfig]) -> list[Row]:
    """Rows for the tiled model, among clutter and on plain ground, and for the square one."""
    shared: dict[str, Any] = dict(
        name=name,
        config=config,
        model="models.rich:RICHModel",
        guide="guides.rich:RICHGuide",
        choose="training.rich.choice:with_form",
        restore="runs.retired:restore",
        report="report.rich:tree_sections",
        parse="commands.rich:parse_objects",
        edit_object="commands.rich:edit_tree",
        presets=own,
        suited={"digits": "deformable", "shapes3d": "solid"},
        quick_images=320,
        next_command="parse {run} {data} --limit 20 --out parsed",
    )
    tiled: dict[str, Any] = shared | dict(
        figures="plots.rich.figures:draw_outlines", evaluate="evaluation.rich.tiled:tiled_scores"
    )
    return [
        Row(
            when=lambda config: config.model.figure,
            objective="training.rich.figures.objective:FigureObjective",
            **tiled,
        ),
        Row(
            when=lambda config: config.model.tiled,
            objective="training.rich.pixels.objective:PixelObjective",
            **tiled,
        ),
        Row(
            objective="training.rich.square.objective:TreeObjective",
            figures="plots.rich.figures:draw_trees",
            evaluate="evaluation.rich.square:tree_scores",
            **shared,
        ),
    ]


_CONCEPTS: dict[str, Any] = dict(
    evaluate="evaluation.vct.concepts:concept_scores",
    whole_grids=True,
    report="report.vct:concept_sections",
    edit_concepts="commands.vct:edit_concepts",
)
# `evaluate` embeds up to twice this many images, which is still fewer than training does.
_EMBEDDING: dict[str, Any] = dict(_CONCEPTS, scored_images=750)
ROWS = [
    *_rich("rich", RICHTraining, presets.RICH),
    Row(
        name="vct",
        config=VCTTraining,
        model="models.vct:VCTModel",
        guide="guides.vct:VCTGuide",
        restore="runs.retired.vct:restore",
        objective="training.vct.objective:VCTObjective",
        figures="plots.vct.concepts:draw_concepts_and_factors",
        presets={"compact": VCTTraining(), "wide": presets.WIDE_VCT, "paper": presets.PAPER_VCT},
        quick_images=3000,
        report_images=1500,  # the factor matrix needs many
        **_CONCEPTS,
    ),
    Row(
        name="vct-masks",
        config=MaskTraining,
        model="models.vct:MaskModel",
        guide="guides.vct:MaskGuide",
        objective="training.vct.masks:MaskObjective",
        figures="plots.vct.masks:draw_objects",
        evaluate="evaluation.vct.masks:object_scores",
        report="report.vct:mask_sections",
        parse="commands.vct:parse_tokens",
        edit_object="commands.vct:edit_tokens",
        edit_concepts="commands.vct:edit_concepts",
        presets={"objects": MaskTraining(), "tetris": presets.TETRIS},
        suited={"objects-room": "objects", "tetris": "tetris"},
        quick_images=320,
    ),
    Row(
        name="vct-hub",
        config=HubTraining,
        model="models.vct:VCTModel",
        guide="guides.vct:HubGuide",
        restore="runs.retired.vct:restore",
        objective="training.vct.hub:HubObjective",
        figures="plots.vct.concepts:draw_concepts",  # the factor matrix would need other images embedded
        presets={"hub": HubTraining()},
        suited={"--model.encoder": "hub"},
        **_EMBEDDING,
    ),
    Row(
        name="vct-text",
        config=TextTraining,
        model="models.vct:VCTModel",
        guide="guides.vct:TextGuide",
        restore="runs.retired.vct:restore",
        objective="training.vct.text:TextObjective",
        figures="plots.vct.concepts:draw_concepts",
        presets={"text": TextTraining()},
        suited={"--teacher": "text"},
        **_EMBEDDING,
    ),
    Row(
        name="vae",
        config=VAETraining,
        model="models.vae:VAEModel",
        guide="guides.vae:VAEGuide",
        objective="training.vae:VAEObjective",
    ),
    Row(
        name="vae-beta",
        config=BetaVAETraining,
        model="models.vae:BetaVAEModel",
        guide="guides.vae:BetaVAEGuide",
        objective="training.vae:BetaObjective",
        figures="plots.vct.concepts:draw_latents",
        presets={"beta-vae": BetaVAETraining(), "beta-tcvae": BetaVAETraining(penalty="total-correlation", beta=10.0)},
        suited={"--beta": "beta-vae"},
        quick_images=3000,
        report_images=1500,
        **_CONCEPTS,
    ),
    *_rich("spair", SPAIRTraining, presets.SPAIR),
]
CUSTOM = Row(
    name="custom",
    config=CustomTraining,
    objective="training.custom:CustomObjective",
    figures="plots.figures:draw_observed",
    evaluate="evaluation.custom:custom_scores",
)
"""Whatever else `fit` is given. It builds nothing, so the command line does not offer it."""


def row_of(config: TrainingConfig) -> Row:
    """The first row that takes these settings, for the nearest of their classes."""
    rows = *ROWS, CUSTOM
    return next(row for kind in type(config).__mro__ for row in rows if row.config is kind and row.when(config))


def model_name(config: TrainingConfig) -> str:
    return row_of(config).name


def configs() -> dict[str, type[TrainingConfig]]:
    """The class of each model's settings, by the model's name."""
    return {row.name: row.config for row in ROWS}


def families() -> dict[str, dict[str, TrainingConfig]]:
    """The presets of each MODEL of `probvc train MODEL`."""
    found: dict[str, dict[str, TrainingConfig]] = {}
    for row in ROWS:
        found.setdefault(row.family, {}).update(row.presets or {"default": row.config()})
    return found


def suited_preset(family: str, hints: set[str]) -> str | None:
    """The preset that one of these built-in sets or flags calls for. A later row's goes first."""
    rows = (row for row in reversed(ROWS) if row.family == family)
    return next((preset for row in rows for hint, preset in row.suited.items() if hint in hints), None)


def default_config(model: str, data: str = "", preset: str | None = None) -> TrainingConfig:
    """A model's settings for training.

    Args:
        model: rich, vct, vae or spair.
        data: Only chooses the preset that suits a built-in set. Set the result's `data` yourself.
        preset: As for `probvc train MODEL --preset`.

    Returns:
        A frozen dataclass, which `dataclasses.replace` changes.

    Example:
        >>> default_config("rich", "digits").model.templates
        24
    """
    need(model, str, "default_config needs a model's name")
    need(preset, str | None, "preset must be a name")
    need(data, str | os.PathLike, "data must be a name or a path")
    if (own := families().get(model)) is None:
        raise InputError(f"there is no model {model!r}; choose from {', '.join(families())}")
    if preset is not None and preset not in own:
        raise InputError(f"{model} has no preset {preset!r}; choose from {', '.join(own)}")
    return own[preset or suited_preset(model, {re.split("[:@]", os.fspath(data))[0]}) or next(iter(own))]
