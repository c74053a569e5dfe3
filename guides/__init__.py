"""Amortised guides q(z | x), one Pyro program per model."""

from probvc.guides.rich import RICHGuide
from probvc.guides.vae import VAEGuide
from probvc.guides.vct.guide import VCTGuide
from probvc.guides.vct.hub import HubGuide, TextGuide
from probvc.guides.vct.masks import MaskGuide

__all__ = ["HubGuide", "MaskGuide", "RICHGuide", "TextGuide", "VAEGuide", "VCTGuide"]
