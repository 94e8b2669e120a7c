"""Lenstool's catalogues of multiple images and of member galaxies."""

import re
from collections import Counter
from pathlib import Path

import numpy as np

from lensfold.data.images import IMAGE_ALIASES, ImageCatalogue, images_of, source_of
from lensfold.data.members import MEMBER_ALIASES, members_of
from lensfold.data.sheet import Sheet
from lensfold.data.sky import Frame
from lensfold.formats.lines import Line, content_lines
from lensfold.runtime.arrays import Floats
from lensfold.runtime.errors import InputError
from lensfold.runtime.files import read_lines


def _rows(path: Path, frame: Frame | None, on_sky: bool | None) -> list[tuple[Line, list[float]]]:
    """Each line's x, y, a, b, theta and seventh number. A #REFERENCE header overrides `on_sky`.

    With neither, positions are RA and Dec if all lie within a degree of the reference.
    """
    origin = frame
    for number, text in enumerate(read_lines(path), 1):
        if re.match(r"\s*#\s*REFERENCE\s+\d", text, re.IGNORECASE):
            header = Line(path, number, text.lstrip(" \t#").split())
            on_sky = not header.integer(1, 0, 3, "the kind of reference")
            if not on_sky and header.words[1] != "3":
                raise header.error("only `#REFERENCE 0` and `#REFERENCE 3 ra dec` are supported")
            origin = Frame(header.number_at(2), header.number_at(3), True) if header.words[2:] and not on_sky else frame
    if on_sky and not frame:
        raise InputError("gives RA and Dec, so the parameter file needs `reference` in its runmode", path)
    rows = [(line, line.numbers(1, 6)) for line in content_lines(path)]
    if on_sky is None and frame:
        on_sky = all(abs(frame.offsets(*row[:2])).max() < 3600 for _, row in rows)
    for _, row in rows if frame and origin and (on_sky or origin != frame) else ():
        row[:2] = frame.offsets(*(row[:2] if on_sky else origin.sky(*row[:2]))).tolist()  # type: ignore[union-attr]
    return rows


def read_arcs(path: Path, frame: Frame | None, on_sky: bool | None, sigma: float | None) -> ImageCatalogue:
    """Without `sigma`, an image's variance is the product of its axes. A redshift of 0 is unknown."""
    rows, seen, found = {}, Counter[str](), _rows(path, frame, on_sky)
    repeats = Counter(line.words[0] for line, _ in found)
    for line, (x, y, a, b, _, z) in found:
        name = line.words[0]
        source = source_of(name) or name
        if source == name and repeats[name] > 1:  # all images of a source may share its name
            seen[name] += 1
            name = f"{name}.{seen[name]}"
        rows[line.number] = name, source, x, y, z or np.nan, sigma or max(a * b, 0) ** 0.5
    return images_of(Sheet.of_rows(path, ("id", "source", "x", "y", "z", "sigma"), rows, IMAGE_ALIASES), None, None)


def read_potfile(path: Path, frame: Frame | None, on_sky: bool, reference_magnitude: float) -> Floats:
    """The members, as `read_members` gives them."""
    rows = {
        line.number: (x, y, magnitude, min(a, b) / max(a, b) if max(a, b) > 0 else 1.0, theta - 90 * (a >= b))
        for line, (x, y, a, b, theta, magnitude) in _rows(path, frame, on_sky)
    }
    return members_of(
        Sheet.of_rows(path, ("x", "y", "magnitude", "q", "angle"), rows, MEMBER_ALIASES), None, reference_magnitude
    )
