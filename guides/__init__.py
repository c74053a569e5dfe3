"""Amortised guides q(z | x), one Pyro program per model."""

from probvc.guides.rich import RICHGuide
from probvc.guides.vae import VAEGuide
from probvc.guides.vct import VCTGuide

__all__ = ["RICHGuide", "VAEGuide", "VCTGuide"]
