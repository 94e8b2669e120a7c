"""Tables for a paper."""

import math
from collections.abc import Mapping
from io import StringIO

from astropy.table import Table

from lensfold.runtime.text import interval_parts

_SPECIAL = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}
_ESCAPES = str.maketrans(
    {c: "\\" + c for c in "&%$#_{}"}
    | {c: f"\\{name}{{}}" for c, name in _SPECIAL.items()}
    | {"[": "{[}", "*": "{*}", "\n": " "}
)


def _interval(value: float, low: float, high: float) -> str:
    if not math.isfinite(value + low + high):
        return "--"
    middle, down, up, power = interval_parts(value, low, high)
    text = f"{middle}_{{-{down}}}^{{+{up}}}" if low < high else middle
    return f"${text} \\times 10^{{{power}}}$" if power else f"${text}$"


def latex_text(table: Table, layouts: Mapping[str, str]) -> str:
    """Those of these columns that a table has, each with its interval or else in its layout."""
    cells, text = {}, StringIO()
    for name in filter(table.colnames.__contains__, layouts):
        heading = f"{name} ({table[name].unit})" if table[name].unit else name
        if f"{name}_low" in table.colnames:
            cells[heading] = [
                _interval(*row) for row in zip(*(table[name + end] for end in ("", "_low", "_high")), strict=True)
            ]
        elif layouts[name]:
            cells[heading] = [_number(cell, layouts[name]) for cell in table[name]]
        else:
            cells[heading] = [str(cell).translate(_ESCAPES) for cell in table[name]]
    Table(cells).write(text, format="ascii.latex")
    return text.getvalue()


def _number(value: float, layout: str) -> str:
    digits, _, power = format(value, layout).partition("e")
    return "--" if not math.isfinite(value) else f"${digits} \\times 10^{{{int(power)}}}$" if power else f"${digits}$"
