"""RICH's model. `model.py` is the Pyro program, `level.py` its priors, and `scene.py` the trees that it draws."""

from probvc.models.rich.level import ChildPrior, Composite, Level, Primitive
from probvc.models.rich.model import RICHModel
from probvc.models.rich.scene import Scene

__all__ = ["ChildPrior", "Composite", "Level", "Primitive", "RICHModel", "Scene"]
