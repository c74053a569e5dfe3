"""Training curves."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure


def plot_curves(lines: Sequence[Mapping[str, float]]) -> Figure:
    """A panel for each quantity in the lines of `metrics.jsonl`."""
    names = list(dict.fromkeys(name for line in lines for name in line if name not in ("step", "skipped")))
    columns = max(1, min(3, len(names)))
    rows = max(1, math.ceil(len(names) / columns))
    figure = Figure(figsize=(3.4 * columns, 2.4 * rows), layout="constrained")
    for number, name in enumerate(names, start=1):
        ax = figure.add_subplot(rows, columns, number, title=name, xlabel="step")
        ax.plot(*zip(*((line["step"], line[name]) for line in lines if name in line), strict=True), linewidth=1)
    return figure
