"""Training curves, and how far to trust an importance-weighted likelihood."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from probvc.errors import InputError, need
from probvc.inference.likelihood import Importance


def plot_curves(lines: Sequence[Mapping[str, float]]) -> Figure:
    """A panel for each quantity in the lines of `metrics.jsonl`.

    Args:
        lines: Those lines, parsed: each has a `step`, and some quantities.

    Returns:
        A Matplotlib figure.
    """
    if not isinstance(lines, list | tuple) or not all(isinstance(line, Mapping) and "step" in line for line in lines):
        raise InputError("plot_curves needs the lines of metrics.jsonl, as dictionaries that each have a step")
    names = list(dict.fromkeys(name for line in lines for name in line if name not in ("step", "skipped")))
    columns = max(1, min(3, len(names)))
    rows = max(1, math.ceil(len(names) / columns))
    figure = Figure(figsize=(3.4 * columns, 2.4 * rows), layout="constrained")
    for number, name in enumerate(names, start=1):
        ax = figure.add_subplot(rows, columns, number, title=name, xlabel="step")
        ax.plot(*zip(*((line["step"], line[name]) for line in lines if name in line), strict=True), linewidth=1)
    return figure


def plot_importance(weights: Importance) -> Figure:
    """The bound against the number of samples, and each image's Pareto k and effective sample size.

    Args:
        weights: From `inference.importance`.

    Returns:
        A Matplotlib figure of three panels.
    """
    need(weights, Importance, "plot_importance needs the result of inference.importance")
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    bound, tails, sizes = figure.subplots(1, 3)
    total = len(weights.log_weights)
    counts = [2**power for power in range(total.bit_length())]
    # Every sample is used at every count: the images' draws are cut into groups of that size.
    groups = (weights.log_weights[: total // count * count].unflatten(0, (count, -1)).flatten(1) for count in counts)
    bound.semilogx(counts, [Importance(group).nll.mean().item() for group in groups], marker="o")
    bound.set(xlabel="samples", ylabel="nats", title="mean NLL bound")
    bound.ticklabel_format(axis="y", useOffset=False)
    tails.plot(weights.pareto_k.clamp(-1, 10).cpu(), ".")
    tails.axhline(0.7, color="gray", linestyle="--")
    tails.set(xlabel="image", title="Pareto k (reliable below 0.7)")
    sizes.plot(weights.ess.cpu(), ".")
    sizes.set(xlabel="image", title=f"effective samples, of {total}", ylim=(0, None))
    return figure
