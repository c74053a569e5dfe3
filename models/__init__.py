"""Generative models p(x, z), each a Pyro program."""

from probvc.models.rich import RICHModel
from probvc.models.vae import BetaVAEModel, VAEModel
from probvc.models.vct.masks import MaskModel
from probvc.models.vct.model import VCTModel

__all__ = ["BetaVAEModel", "MaskModel", "RICHModel", "VAEModel", "VCTModel"]
