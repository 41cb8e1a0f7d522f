"""Figures of results."""

from collections.abc import Mapping

from matplotlib.figure import Figure


def plot_coverage(coverage: Mapping[str, float], error: float) -> Figure:
    """The share of returns below each predicted quantile; the diagonal is perfect."""
    figure = Figure(figsize=(4.2, 4.2), layout="constrained")
    axes = figure.add_subplot(xlim=(0, 1), ylim=(-0.02, 1.02), aspect="equal")
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--", label="calibrated")
    axes.plot([float(tau) for tau in coverage], list(coverage.values()), marker=".", label="agent")
    axes.set(xlabel="fraction of the predicted quantile", ylabel="share of returns below it")
    axes.set_title(f"Mean calibration error {error:.3f}", fontsize=10)
    axes.legend()
    return figure
