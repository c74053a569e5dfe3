"""VCT's guides, each a point mass on an image's concept tokens."""

from probvc.guides.vct.guide import ConceptGuide, VCTGuide
from probvc.guides.vct.hub import HubGuide, TextGuide
from probvc.guides.vct.masks import MaskGuide

__all__ = ["ConceptGuide", "HubGuide", "MaskGuide", "TextGuide", "VCTGuide"]
