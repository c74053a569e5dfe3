"""RICH's model. `model.py` is the Pyro program, `level.py` its priors, and `scene.py` the trees that it draws."""

from probvc.models.rich.level import ChildPrior, Composite, Level, Primitive
from probvc.models.rich.model import UNTRACEABLE, RICHModel
from probvc.models.rich.scene import Scene, objects_and_parts, walk

__all__ = [
    "UNTRACEABLE",
    "ChildPrior",
    "Composite",
    "Level",
    "Primitive",
    "RICHModel",
    "Scene",
    "objects_and_parts",
    "walk",
]
