"""The figure of a release."""

from collections.abc import Mapping

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from lensfold.analysis.diagnostics import Fit
from lensfold.optics.grid import Grid
from lensfold.optics.observables import CriticalCurve
from lensfold.optics.tiling import Tiling
from lensfold.report.plots import BLUE, INK, ORANGE, RED, label_sky
from lensfold.runtime.arrays import Floats


def release_figure(fit: Fit, curves: Mapping[float, list[CriticalCurve]], view: Grid, picture: Floats | None) -> Figure:
    """Critical curves and images, over a picture of the sky or else over the convergence."""
    figure = Figure(figsize=(9, 8), layout="constrained")
    axis, z, style = figure.subplots(), max(curves), {"origin": "lower", "extent": view.extent, "cmap": "Greys"}
    if picture is None:
        kappa = fit.lens.maps(Tiling.of(view.shape, view.locate), fit.lens.weights(z)).kappa
        shown = axis.imshow(kappa, vmin=0, vmax=np.percentile(kappa, 99.9), **style)  # type: ignore[arg-type]
        figure.colorbar(shown, label=f"convergence for z = {z:g}", shrink=0.8)
    else:
        low, middle, high = np.nanpercentile(picture, [5, 50, 99.8])
        softening = (middle - low) or (high - low) / 30 or 1.0
        axis.imshow(np.arcsinh((picture - low) / softening), vmin=0, vmax=np.arcsinh((high - low) / softening), **style)  # type: ignore[arg-type]
    for (z, found), colour in zip(curves.items(), (ORANGE, RED, "#009e73", BLUE), strict=False):
        axis.add_collection(
            LineCollection([c.curve.T for c in found], colors=colour, linewidths=0.8, label=f"z = {z:g}")
        )
    axis.plot(*fit.model.catalogue.positions, "o", mfc="white", mec=INK, ms=4, mew=0.7, label="observed images")
    axis.set(xlim=view.extent[:2], ylim=view.extent[2:])
    label_sky(axis)
    axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1.0), ncols=5, frameon=False, fontsize=9)
    return figure
