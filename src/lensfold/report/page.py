"""The HTML report: one file, with its figures inside."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from lensfold.analysis.diagnostics import Fit
from lensfold.analysis.jackknife import Jackknife
from lensfold.report.plots import plot_images, plot_offsets
from lensfold.runtime.executor import Runner
from lensfold.runtime.text import interval_text

_MOST_ROWS = 500


@dataclass(frozen=True)
class Section:
    """A heading with some text, and a figure or a table or both."""

    title: str
    text: str = ""
    figure: Figure | None = None
    table: Mapping[str, Sequence[str]] | None = None  # columns of text


def embedded(figure: Figure, kind: str = "svg") -> str:
    """A figure as an image's address, where no text in it can act as markup. Crowded ones are better as "png"."""
    content = BytesIO()
    figure.savefig(content, format=kind, metadata={"Date": None} if kind == "svg" else None)
    return f"data:image/{'svg+xml' if kind == 'svg' else kind};base64," + base64.b64encode(content.getvalue()).decode()


def text_columns(table: Any, names: Sequence[str]) -> dict[str, list[str]]:
    """Those of these columns that a table has, each with its interval if it has one."""

    def cells(name: str) -> list[str]:
        column = table[name]
        return [
            _number(cell, ".4g") if column.dtype.kind == "f" else str(cell) for cell in column[:_MOST_ROWS].tolist()
        ]

    found = {}
    for name in filter(table.colnames.__contains__, names):
        heading = name.replace("_", " ") + (f" ({table[name].unit})" if table[name].unit else "")
        found[heading] = cells(name)
        if f"{name}_low" in table.colnames:
            rows = zip(*(table[name + end][:_MOST_ROWS].tolist() for end in ("", "_low", "_high")), strict=True)
            found[heading] = [interval_text(*row).replace("-", "\u2212") for row in rows]
    return found


def _number(value: float, layout: str = ".2f") -> str:
    return format(value, layout).replace("-", "\u2212") if math.isfinite(value) else "\u2013"


def render(template: str, command: str, input_file: Path | None, **context: Any) -> str:
    """Fill in a template. All text is escaped."""
    environment = Environment(loader=PackageLoader("lensfold.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"number": _number, "embedded": embedded}
    environment.globals |= {"zip": zip, "most_rows": _MOST_ROWS}
    return environment.get_template(template).render(
        context, title=f"lensfold {command}" + (f": {input_file}" if input_file else "")
    )


def strong_lensing_figures(fit: Fit, jackknife: Jackknife | None, runner: Runner) -> dict[str, str]:
    """The figures of a fit's report, by name."""
    if not fit.images:
        return {}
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
