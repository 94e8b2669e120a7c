"""Region files for SAOImage DS9."""

from collections.abc import Iterable, Sequence

import numpy as np

from lensfold.analysis.diagnostics import Fit
from lensfold.data.sky import Frame
from lensfold.runtime.arrays import Floats

# DS9 has no escapes, so the characters that would end a label are swapped for lookalikes.
_LABEL = str.maketrans("{}\\;\n\r", "()/,  ")


def _file(colour: str, lines: Iterable[str]) -> str:
    return "\n".join(["# Region file format: DS9", f"global color={colour}", "icrs", *lines]) + "\n"


def _places(frame: Frame, x: Floats | float, y: Floats | float) -> str:
    return ",".join(f"{number:.8f}" for number in frame.sky(x, y).T.ravel())


def image_regions(fit: Fit, frame: Frame) -> str:
    """A labelled circle at each observed image, and a cross at each predicted one."""
    lines = [f'circle({_places(frame, i.x, i.y)},0.6") # text={{{i.id.translate(_LABEL)}}}' for i in fit.images]
    predicted = [(i.x + i.dx, i.y + i.dy, "cyan") for i in fit.images if not i.missing]
    predicted += [(i.x, i.y, "yellow") for i in fit.unseen]
    return _file("green", lines + [f"point({_places(frame, x, y)}) # point=cross color={c}" for x, y, c in predicted])


def member_regions(galaxies: Floats, frame: Frame) -> str:
    """Ellipses whose area follows the luminosity."""
    x, y, luminosity, q, angle = galaxies
    rows = zip(x, y, 2 * np.sqrt(luminosity / q), 2 * np.sqrt(luminosity * q), angle + 90, strict=True)
    return _file("magenta", (f'ellipse({_places(frame, x, y)},{a:.3f}",{b:.3f}",{t:.1f})' for x, y, a, b, t in rows))


def curve_regions(curves: Sequence[Floats], closed: Sequence[bool], frame: Frame, colour: str) -> str:
    """A polygon for each closed curve, and line segments for one that leaves the field."""
    lines = []
    for (x, y), whole in zip(curves, closed, strict=True):
        pairs = () if whole else range(len(x) - 1)
        lines += [f"line({_places(frame, x[k : k + 2], y[k : k + 2])})" for k in pairs]
        lines += [f"polygon({_places(frame, x[:-1], y[:-1])})"] if whole and len(x) > 3 else []
    return _file(colour, lines)
