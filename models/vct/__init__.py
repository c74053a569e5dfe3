"""VCT's models. `model.py` decodes all the concept tokens together, and `masks.py` each token alone."""

from probvc.models.vct.masks import MaskModel
from probvc.models.vct.model import VCTModel

__all__ = ["MaskModel", "VCTModel"]
