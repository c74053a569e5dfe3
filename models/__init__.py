"""Generative models p(x, z), one Pyro program per file."""

from probvc.models.rich import RICHModel
from probvc.models.vae import VAEModel

__all__ = ["RICHModel", "VAEModel"]
