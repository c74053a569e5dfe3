"""RICH's guide. `guide.py` is the Pyro program; `reader.py` and `evidence.py` are the deterministic pass before it."""

from probvc.guides.rich.guide import RICHGuide
from probvc.guides.rich.refined import RefinedGuide

__all__ = ["RICHGuide", "RefinedGuide"]
