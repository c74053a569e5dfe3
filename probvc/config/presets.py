"""The settings that `--preset` names, where they are not simply a model's defaults."""

from dataclasses import replace
from typing import Any

from probvc.config.rich import RICHConfig, RICHTraining, SPAIRTraining
from probvc.config.vct import MaskConfig, MaskTraining, VCTConfig, VCTTraining

TETRIS = MaskTraining(model=MaskConfig(image_size=35, concepts=3, reach=0.5), data="tetris")


UNMIXED_VCT = VCTTraining(
    model=VCTConfig(
        tokenizer="pca",
        detokenizer="mlp",
        width=384,
        grid=2,
        concepts=64,
        token_width=1,
        noise=0.3,
        hidden=96,
        encoder_layers=1,
    ),
    steps=2000,
    batch_size=320,
    lr=6e-3,
    save_every=1000,
    pretraining=0.0,
    rate_weight=0.002,
    information_weight=0.012,
    palette_weight=0.012,
    prune=False,
    disentangling_weight=0.5,
    disentangling_start=0.35,
    swaps=8,
)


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
        as_published=True,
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


_STROKES = RICHConfig(templates=24, shape_dim=2, max_angle=45, textured=False)
_SOLIDS = RICHConfig(templates=16, shape_dim=2, max_angle=10, components=48, textured=True)


DEFORMABLE = RICHTraining(model=_STROKES, boundary_weight=1.0, steps=800)
SOLID = RICHTraining(model=_SOLIDS, steps=800)


RICH = {"rigid": RICHTraining(), "deformable": DEFORMABLE, "solid": SOLID}
_ONE_LEVEL: dict[str, Any] = {"depth": 1, "parts": SPAIRTraining.model.parts}
SPAIR = {name: replace(SPAIRTraining(**vars(of)), model=replace(of.model, **_ONE_LEVEL)) for name, of in RICH.items()}
