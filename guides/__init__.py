"""Amortised guides q(z | x), one Pyro program per model."""

from probvc.guides.rich import RICHGuide
from probvc.guides.vae import VAEGuide

__all__ = ["RICHGuide", "VAEGuide"]
