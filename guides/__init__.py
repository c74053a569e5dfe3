"""Amortised guides q(z | x), one Pyro program per model."""

from probvc.guides.rich import RICHGuide
from probvc.guides.rich.evidence import Encoder, Evidence, NodeEvidence
from probvc.guides.rich.tiled import TiledEncoder
from probvc.guides.vae import VAEGuide
from probvc.guides.vct.guide import VCTGuide
from probvc.guides.vct.hub import HubGuide, TextGuide
from probvc.guides.vct.masks import MaskGuide

__all__ = [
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
