"""Amortised guides q(z | x), one Pyro program per model."""

from probvc.guides.masks import MaskGuide
from probvc.guides.rich import RICHGuide
from probvc.guides.vae import VAEGuide
from probvc.guides.vct import VCTGuide

__all__ = ["MaskGuide", "RICHGuide", "VAEGuide", "VCTGuide"]
