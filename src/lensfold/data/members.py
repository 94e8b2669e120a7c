"""Catalogues of member galaxies."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lensfold.data.sheet import POSITION_ALIASES, Sheet
from lensfold.data.sky import Frame
from lensfold.profiles.base import AXIS_RATIO
from lensfold.runtime.arrays import Floats
from lensfold.runtime.errors import InputError

MAX_MEMBERS = 20000
MEMBER_COLUMNS = ("x", "y", "luminosity", "q", "angle")

MEMBER_ALIASES = POSITION_ALIASES | {
    "luminosity": ("luminosity", "lum", "l", "ll", "llstar"),
    "magnitude": ("magnitude", "mag"),
    "q": ("q", "axisratio", "ba"),
    "e": ("e", "ellipticity", "ellip"),
    "angle": ("angle", "pa", "positionangle", "padeg"),
}


def read_members(
    path: Path, frame: Frame | None, reference_magnitude: float | None, columns: Mapping[str, str]
) -> Floats:
    """Rows of MEMBER_COLUMNS, with a column for each galaxy."""
    return members_of(Sheet.read(path, MEMBER_ALIASES, columns), frame, reference_magnitude)


def members_of(sheet: Sheet, frame: Frame | None, reference_magnitude: float | None) -> Floats:
    """The same from an open sheet. Galaxies without a shape are round."""
    if len(sheet) > MAX_MEMBERS:
        raise InputError(f"has {len(sheet)} galaxies; the limit is {MAX_MEMBERS}", sheet.path)
    x, y = sheet.positions(frame)
    if reference_magnitude is not None:
        difference = sheet.numbers("magnitude") - reference_magnitude
        sheet.refuse(abs(difference) > 20, "magnitude", "is over 20 magnitudes from reference_magnitude")
        luminosity = 10 ** (-0.4 * difference)
    elif sheet.find("magnitude") and not sheet.find("luminosity"):
        raise InputError("gives magnitudes, so the component needs `reference_magnitude`", sheet.path)
    else:
        luminosity = sheet.numbers("luminosity")
        sheet.refuse(luminosity <= 0, "luminosity", "is not a positive luminosity")
    key = "e" if sheet.find("e") and not sheet.find("q") else "q"
    q = 1 - sheet.numbers("e") if key == "e" else sheet.numbers("q", empty=1.0)
    flattest = AXIS_RATIO.valid[0]
    sheet.refuse((q < flattest) | (q > 1), key, f"does not give an axis ratio from {flattest} to 1")
    if sheet.find("angle") and not sheet.find(key):
        raise InputError("has position angles but no column q (the axis ratio) or e (1 - q)", sheet.path)
    angle = sheet.numbers("angle", "deg", empty=0.0 if (q == 1).all() else None)
    return np.array([x, y, luminosity, q, angle])
