"""The settings that `--preset` names, where they are not simply a model's defaults."""

from dataclasses import replace
from typing import Any

from probvc.config.rich import RICHConfig, RICHTraining, SPAIRTraining
from probvc.config.vct import MaskConfig, MaskTraining, VCTConfig, VCTTraining

TETRIS = MaskTraining(model=MaskConfig(image_size=35, concepts=3, reach=0.5), data="tetris")


WIDE_VCT = VCTTraining(
    model=VCTConfig(
        image_size=32,
        tokenizer="vq",
        width=32,
        stride=4,
        grid=8,
        concepts=10,
        token_width=32,
        hidden=32,
        noise=0.0,
        encoder_layers=2,
        decoder_layers=2,
        heads=1,
        fourier_bands=6,
        codes=64,
        concept_positions=False,
    ),
    steps=6000,
    batch_size=16,
    lr=3e-3,
    disentangling_weight=1.0,
    disentangling_start=0.0,
    sharpness=1.0,
    through_pixels=True,
)
"""The paper's model and loss, at a size for a CPU."""

PAPER_VCT = replace(
    WIDE_VCT,
    model=replace(
        WIDE_VCT.model,
        image_size=64,
        width=256,
        concepts=20,
        codes=128,
        grid=16,
        token_width=256,
        hidden=256,
        query_width=128,
        encoder_layers=6,
        decoder_layers=4,
        heads=6,
        gated=True,
    ),
    steps=3_000_000,
    batch_size=32,
    lr=1e-4,
    pretraining=0.02,
    pretraining_batch_size=128,
    pretraining_rate=2.0,
    muon=False,
    weight_decay=0.0,
    swaps=32,
)


_STROKES = RICHConfig(templates=24, shape_dim=2, max_angle=45, textured=False)
_SOLIDS = RICHConfig(templates=16, shape_dim=2, max_angle=10, components=48, textured=True)


DEFORMABLE = RICHTraining(model=_STROKES, boundary_weight=1.0, steps=800)
SOLID = RICHTraining(model=_SOLIDS, steps=800)


RICH = {"rigid": RICHTraining(), "deformable": DEFORMABLE, "solid": SOLID}
_ONE_LEVEL: dict[str, Any] = {"depth": 1, "parts": SPAIRTraining.model.parts}
SPAIR = {name: replace(SPAIRTraining(**vars(of)), model=replace(of.model, **_ONE_LEVEL)) for name, of in RICH.items()}
