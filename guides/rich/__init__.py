"""RICH's guide. `guide.py` is the Pyro program; an encoder in `learned/` gives it `evidence.py`."""

from probvc.guides.rich.guide import RICHGuide
from probvc.guides.rich.refined import RefinedGuide, TreeGuide

__all__ = ["RICHGuide", "RefinedGuide", "TreeGuide"]
