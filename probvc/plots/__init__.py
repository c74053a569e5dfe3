"""Pictures. Grids are Pillow images and charts are Matplotlib figures that pyplot does not track."""

from probvc.plots.charts import plot_curves, plot_importance
from probvc.plots.grids import image_grid
from probvc.plots.rich.figures import parse_grid, template_grid
from probvc.plots.vct.concepts import attention_grid, swap_grid
from probvc.plots.vct.masks import token_grid

__all__ = [
    "attention_grid",
    "image_grid",
    "parse_grid",
    "plot_curves",
    "plot_importance",
    "swap_grid",
    "template_grid",
    "token_grid",
]
