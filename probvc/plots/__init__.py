"""Pictures. Grids are Pillow images and charts are Matplotlib figures that pyplot does not track."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probvc.plots.charts import plot_curves, plot_importance
    from probvc.plots.grids import image_grid
    from probvc.plots.rich.figures import object_grid, parse_grid, template_grid
    from probvc.plots.vct.concepts import attention_grid, swap_grid
    from probvc.plots.vct.masks import token_grid

__all__ = [
    "attention_grid",
    "image_grid",
    "object_grid",
    "parse_grid",
    "plot_curves",
    "plot_importance",
    "swap_grid",
    "template_grid",
    "token_grid",
]

_HOMES = {
    "attention_grid": "vct.concepts",
    "image_grid": "grids",
    "object_grid": "rich.figures",
    "parse_grid": "rich.figures",
    "plot_curves": "charts",
    "plot_importance": "charts",
    "swap_grid": "vct.concepts",
    "template_grid": "rich.figures",
    "token_grid": "vct.masks",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that a parse does not wait for Matplotlib and the metrics."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"probvc.plots.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'probvc.plots' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
