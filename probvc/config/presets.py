"""The models by name, and their presets."""

import dataclasses
import re

from probvc.config.base import TrainingConfig
from probvc.config.masks import MaskConfig, MaskTraining
from probvc.config.rich import RICHConfig, RICHTraining, SPAIRTraining, VAETraining
from probvc.config.vct import HubTraining, TextTraining, VCTConfig, VCTTraining
from probvc.errors import InputError

TETRIS = MaskTraining(model=MaskConfig(image_size=35, concepts=3, reach=0.5), data="tetris")


PAPER_VCT = VCTTraining(
    model=VCTConfig(
        tokenizer="vq",
        width=256,
        grid=16,
        concepts=20,
        token_width=256,
        noise=0.0,
        hidden=256,
        encoder_layers=6,
        decoder_layers=4,
        heads=6,
        gated=True,
        fourier_bands=6,
        concept_positions=False,
    ),
    steps=3_000_000,
    lr=1e-4,
    pretraining=0.02,
    pretraining_batch_size=128,
    pretraining_rate=2.0,
    muon=False,
    weight_decay=0.0,
    rate_weight=0.0,
    information_weight=0.0,
    prune=False,
    disentangling_weight=1.0,
    disentangling_start=0.0,
    swaps=32,
    sharpness=1.0,
    through_pixels=True,
)


DEFORMABLE = RICHTraining(
    model=RICHConfig(templates=24, shape_dim=2, max_angle=45, textured=False), boundary_weight=1.0
)


SOLID = RICHTraining(
    model=RICHConfig(templates=16, shape_dim=2, max_angle=10, textured=True, proposals=5), occlusion=0.9
)


def _one_level(config: RICHTraining) -> SPAIRTraining:
    model = dataclasses.replace(config.model, depth=1, parts=SPAIRTraining.model.parts)
    return dataclasses.replace(SPAIRTraining(**vars(config)), model=model)


MODELS: dict[str, type[TrainingConfig]] = {
    "rich": RICHTraining,
    "vct": VCTTraining,
    "vct-hub": HubTraining,
    "vct-masks": MaskTraining,
    "vct-text": TextTraining,
    "vae": VAETraining,
    "spair": SPAIRTraining,
}


_TREES = {"rigid": RICHTraining(), "deformable": DEFORMABLE, "solid": SOLID}


PRESETS: dict[str, dict[str, TrainingConfig]] = {  # each model's first is its default ...
    "rich": dict(_TREES),
    "vct": {
        "compact": VCTTraining(),
        "paper": PAPER_VCT,
        "objects": MaskTraining(),
        "tetris": TETRIS,
        "hub": HubTraining(),
        "text": TextTraining(),
    },
    "vae": {"default": VAETraining()},
    "spair": {name: _one_level(config) for name, config in _TREES.items()},
}


# ... but for these built-in sets, if it has that one.
_SUITED = {"digits": "deformable", "shapes3d": "solid", "tetris": "tetris", "objects-room": "objects"}


def default_config(model: str, data: str = "", preset: str | None = None) -> TrainingConfig:
    """The named preset of a model, or else the one that suits `data`. Set its `data` yourself."""
    if model not in PRESETS:
        raise InputError(f"there is no model {model!r}; choose from {', '.join(PRESETS)}")
    presets, suited = PRESETS[model], _SUITED.get(re.split("[:@]", data)[0], "")
    if preset is not None and preset not in presets:
        raise InputError(f"{model} has no preset {preset!r}; choose from {', '.join(presets)}")
    return presets[preset or (suited if suited in presets else next(iter(presets)))]


def model_name(config: TrainingConfig) -> str:
    names = {kind: name for name, kind in MODELS.items()}
    return next(names[kind] for kind in type(config).__mro__ if kind in names)


def family(config: TrainingConfig) -> str:
    """The MODEL of `probvc train MODEL` that makes such a run."""
    return model_name(config).partition("-")[0]
