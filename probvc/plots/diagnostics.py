"""How far to trust an importance-weighted likelihood."""

from matplotlib.figure import Figure

from probvc.inference.likelihood import Importance


def plot_importance(weights: Importance) -> Figure:
    """The bound against the number of samples, and each image's Pareto k and effective sample size."""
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
