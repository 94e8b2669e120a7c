"""The figures of a comparison and of a calibration."""

from collections.abc import Sequence

import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lensfold.analysis.calibration import PREDICTED, Calibration
from lensfold.analysis.comparison import Rank
from lensfold.report.plots import BLUE, GREY, INK, ORANGE, plot_offsets


def plot_ranking(axis: Axes, ranking: Sequence[Rank]) -> None:
    """Each model's held-out score less the best one's, with its standard error."""
    rows = range(len(ranking))
    axis.errorbar(
        [rank.difference for rank in ranking], rows, xerr=[rank.error for rank in ranking], fmt="o", color=BLUE
    )
    axis.axvline(0, color=GREY, ls=":")
    axis.set_yticks(rows, [rank.model[-40:] for rank in ranking], parse_math=False)
    axis.set(xlabel="held-out log score, less the best", ylim=(len(ranking) - 0.5, -0.5))


def plot_chi2(axis: Axes, calibration: Calibration) -> None:
    """The fits' chi2 beside its distribution for their degrees of freedom."""
    values, dof = calibration.chi2[np.isfinite(calibration.chi2)], max(calibration.dof, 1)
    axis.hist(values, 20, density=True, color=BLUE, alpha=0.6, label=f"{len(values)} fits")
    expected = scipy.stats.chi2(dof)
    grid = np.linspace(min(values.min(), expected.ppf(0.001)), max(values.max(), expected.ppf(0.999)), 400)
    axis.plot(grid, expected.pdf(grid), ":", color=INK, label=f"{dof} dof")
    axis.set(xlabel="chi2", ylabel="probability density")
    axis.legend(frameon=False, fontsize=8)


def calibration_figure(calibration: Calibration) -> Figure:
    """chi2, the jackknife distribution and, with posteriors, the true errors over the stated ones."""
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    axes = figure.subplots(1, 2 + bool(calibration.posteriors))
    plot_chi2(axes[0], calibration)
    plot_offsets(axes[1], calibration.pooled)
    if calibration.posteriors:
        for quantity, colour in zip(PREDICTED, (BLUE, ORANGE), strict=True):
            axes[2].semilogy(
                1 + np.arange(len(calibration.truth[quantity])),
                calibration.ratios(quantity, True),
                "o",
                ms=4,
                color=colour,
                label=quantity,
            )
        axes[2].axhline(1, color=GREY, ls=":")
        low, high = axes[2].get_ylim()
        axes[2].set(xlabel="image", ylabel="true error / sigma_MCMC", ylim=(min(low, 0.1), max(high, 10)))
        axes[2].locator_params("x", integer=True)
        axes[2].legend(frameon=False, fontsize=8)
    return figure
