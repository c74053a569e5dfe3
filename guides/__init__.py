"""Amortised guides q(z | x), one Pyro program per model."""

from probvc.guides.hub import HubGuide, TextGuide
from probvc.guides.masks import MaskGuide
from probvc.guides.rich import RICHGuide
from probvc.guides.vae import VAEGuide
from probvc.guides.vct import VCTGuide

__all__ = ["HubGuide", "MaskGuide", "RICHGuide", "TextGuide", "VAEGuide", "VCTGuide"]
