"""The guide's encoders: for a tiled model, and for a tree."""

from probvc.guides.rich.learned.encoder import LearnedEncoder
from probvc.guides.rich.learned.tree import TreeEncoder

__all__ = ["LearnedEncoder", "TreeEncoder"]
