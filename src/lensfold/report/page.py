"""The HTML report: one file, with its figures inside."""

import base64
import math
from io import BytesIO
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from lensfold.analysis.diagnostics import Fit
from lensfold.analysis.jackknife import Jackknife
from lensfold.report.plots import plot_images, plot_offsets
from lensfold.runtime.executor import Runner


def embedded(figure: Figure) -> str:
    """An SVG as an image's address, where no text in it can act as markup."""
    content = BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def _number(value: float, layout: str = ".2f") -> str:
    return format(value, layout).replace("-", "\u2212") if math.isfinite(value) else "\u2013"


def render(template: str, command: str, input_file: Path | None, **context: Any) -> str:
    """Fill in a template. All text is escaped."""
    environment = Environment(loader=PackageLoader("lensfold.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters["number"] = _number
    return environment.get_template(template).render(
        context, title=f"lensfold {command}" + (f": {input_file}" if input_file else "")
    )


def strong_lensing_figures(fit: Fit, jackknife: Jackknife | None, runner: Runner) -> dict[str, str]:
    """The figures of a fit's report, by name."""
    sky = Figure(figsize=(9, 8.5))
    plot_images(sky.add_axes((0.08, 0.06, 0.9, 0.87)), fit, jackknife, runner)
    figures = {"sky": embedded(sky)}
    if jackknife:
        histograms = Figure(figsize=(9, 3.3))
        plot_offsets(histograms.add_axes((0.08, 0.16, 0.4, 0.8)), jackknife.offsets)
        plot_offsets(
            histograms.add_axes((0.58, 0.16, 0.4, 0.8)), jackknife.studentised, "held-out offset / expected error"
        )
        figures["histograms"] = embedded(histograms)
    return figures
