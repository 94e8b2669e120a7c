"""glafic's files of observed images and of member galaxies."""

from itertools import islice
from pathlib import Path

import numpy as np

from lensfold.data.images import MAX_IMAGES, Image, ImageCatalogue, Source
from lensfold.data.members import members_of
from lensfold.data.sheet import Column, Sheet
from lensfold.formats.glafic.lines import content_lines
from lensfold.runtime.arrays import Floats
from lensfold.runtime.errors import InputError

_GALAXY_COLUMNS = ("x", "y", "luminosity", "e", "angle")
_UNSUPPORTED = {4: "fluxes", 6: "time delays", 7: "parities"}


def read_observations(path: Path, n_points: int) -> ImageCatalogue:
    """Each source is named by its number."""
    sources: dict[str, Source] = {}
    images, lines = [], iter(content_lines(path))
    for heading in lines:
        name = str(heading.integer(0, 1, n_points, "a source's number"))
        count = heading.integer(1, 0, MAX_IMAGES, "the number of images")
        if name in sources:
            raise heading.error(f"duplicate source {name}, first given on {sources[name].place}")
        z, z_err = (heading.number_at(k) if k < len(heading.words) else 0.0 for k in (2, 3))
        sources[name] = Source(name, z if z > 0 else None, max(z_err, 0.0), place=heading.place)
        if len(rows := list(islice(lines, count))) < count:
            raise heading.error(f"source {name} has {len(rows)} of its {count} images; is the file cut off?")
        for number, row in enumerate(rows, 1):
            values = row.numbers(0, 8)
            for column, kind in _UNSUPPORTED.items():
                if values[column]:
                    raise row.error(f"{kind} are not supported as constraints; set column {column + 1} to 0")
            images.append(Image(f"{name}.{number}", name, values[0], values[1], values[3], row.place))
    numbers = map(str, range(1, n_points + 1))
    return ImageCatalogue.build([sources.get(name, Source(name, None)) for name in numbers], images, path)


def read_galaxies(path: Path) -> Floats:
    """The members, as `read_members` gives them."""
    if not (lines := content_lines(path)):
        raise InputError("lists no galaxies", path)
    cells = np.array([line.numbers(0, len(_GALAXY_COLUMNS)) for line in lines]).T
    columns = [Column(name, values, None) for name, values in zip(_GALAXY_COLUMNS, cells, strict=True)]
    aliases = {name: (name,) for name in (*_GALAXY_COLUMNS, "ra", "dec", "q", "magnitude")}
    return members_of(Sheet(path, columns, [line.number for line in lines], aliases, {}), None, None)
