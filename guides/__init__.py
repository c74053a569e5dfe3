"""Amortised guides q(z | x), one Pyro program per model."""

from probvc.guides.rich import RICHGuide
from probvc.guides.rich.evidence import Encoder, Evidence, NodeEvidence
from probvc.guides.rich.tiled import TiledEncoder
from probvc.guides.vae import BetaVAEGuide, VAEGuide
from probvc.guides.vct.guide import VCTGuide
from probvc.guides.vct.hub import HubGuide, TextGuide
from probvc.guides.vct.masks import MaskGuide

__all__ = [
    "BetaVAEGuide",
    "Encoder",
    "Evidence",
    "HubGuide",
    "MaskGuide",
    "NodeEvidence",
    "RICHGuide",
    "TextGuide",
    "TiledEncoder",
    "VAEGuide",
    "VCTGuide",
]
