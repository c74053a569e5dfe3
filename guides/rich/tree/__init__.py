"""The encoder of a tree in a square: find the parts, and then group them by the model's layouts."""

from probvc.guides.rich.tree.encoder import TreeEncoder

__all__ = ["TreeEncoder"]
