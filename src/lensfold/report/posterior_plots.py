"""The figures of a posterior and of its predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lensfold.report.plots import BLUE, GREY, INK, ORANGE, RED
from lensfold.runtime.arrays import Floats

_CORNER = 8  # parameters, unless they are named
_TRACED = 300  # draws of each chain


def plot_corner(draws: Mapping[str, Floats], names: Sequence[str] | None = None) -> Figure:
    """Every pair of these parameters, or of the first few, with the contours that hold 68% and 95%."""
    import corner
    from matplotlib import rc_context

    names = list(names or list(draws)[:_CORNER])
    columns, labels = [], []
    for name in names:
        power = int(np.log10(abs(draws[name]).max())) if abs(draws[name]).max() > 1e5 else 0
        columns.append(draws[name].ravel() / 10**power)
        labels.append(name + f" / 1e{power}" * bool(power))
    side = max(1.3 * len(names) + 1, 4)
    style = {
        "levels": (0.68, 0.95),
        "plot_datapoints": False,
        "plot_density": False,
        "fill_contours": True,
        "smooth": 1,
    }
    with rc_context({"font.size": 8, "text.parse_math": False}):
        figure = Figure(figsize=(side, side))
        return corner.corner(
            np.transpose(columns),
            labels=labels,
            color=BLUE,
            fig=figure,
            max_n_ticks=3,
            quiet=True,
            labelpad=0.08,
            **style,
        )


def plot_traces(axis: Axes, draws: Mapping[str, Floats]) -> None:
    """Each parameter's chains in a band of its own. Converged ones overlap, and show no drift."""
    for row, values in enumerate(draws.values()):
        steps = np.arange(0, values.shape[1], max(values.shape[1] // _TRACED, 1))
        scaled = (values[:, steps] - values.min()) / np.ptp(values)
        for chain, colour in zip(scaled, (BLUE, ORANGE, RED, INK) * len(scaled), strict=False):
            axis.plot(steps, row + 0.45 - 0.9 * chain, color=colour, lw=0.5, alpha=0.6)
    axis.set_yticks(range(len(draws)), list(draws), fontsize=8, parse_math=False)
    axis.set(xlabel="draw", ylim=(len(draws) - 0.5, -0.5), xlim=(0, steps[-1]))


def plot_mass_profile(axis: Axes, profile: Any, einstein_radius: float) -> None:
    """The enclosed mass with its 68% and 95% intervals, from the table `mass_profile`."""
    for end, alpha in (("95", 0.2), ("", 0.4)):
        axis.fill_between(
            profile["radius"], profile[f"mass_low{end}"], profile[f"mass_high{end}"], color=BLUE, alpha=alpha, lw=0
        )
    axis.loglog(profile["radius"], profile["mass"], color=BLUE, lw=1)
    if np.isfinite(einstein_radius):
        axis.axvline(einstein_radius, color=GREY, ls=":", label="Einstein radius")
        axis.legend(frameon=False)
    axis.set(xlabel="radius (arcsec)", ylabel="projected mass within (solar masses)")
