"""Measurements other than positions: delays, brightnesses and parities of images, and the field at given points."""

import math
from typing import NamedTuple, get_args

import numpy as np

from lensfold.likelihood.geometry import Geometry, source_weights
from lensfold.likelihood.positions import Positions
from lensfold.model.model import Model
from lensfold.optics.fields import PackedLens
from lensfold.optics.rays import Bending, arrival_time, bending, empty_trace, trace_rays
from lensfold.runtime.arrays import Floats, Integers, Mask
from lensfold.runtime.compilation import ZERO, inner, shared
from lensfold.runtime.defaults import Quantity
from lensfold.runtime.errors import blaming

KINDS = (*get_args(Quantity), "delay", "flux", "magnitude", "parity")
KAPPA, GAMMA1, GAMMA2, G1, G2, MAGNIFICATION, DELAY, FLUX, MAGNITUDE, PARITY = range(len(KINDS))
_WRONG_PARITY = 25.0  # the least residual of one: as bad as a missing image with sigma = 0.4 arcsec


class Probes(NamedTuple):
    """A row for each measurement. Those of one kind and one source stand together."""

    links: Integers  # its kind, its image and its source; both -1 for a point of the field
    data: Floats  # its value, one over its error, and x, y and z of a point of the field


class ProbeSpace(NamedTuple):
    """Working arrays, with a column for each measurement."""

    points: Floats
    trace: Floats
    weights: Floats  # of the planes


def all_probes(model: Model) -> Probes:
    """Those of a model, with images by their number in the whole catalogue."""
    links, data, catalogue = [], [], model.catalogue
    for s, own in enumerate(catalogue.slices):
        for kind, key in ((DELAY, "delay"), (KINDS.index(model.brightness), "brightness"), (PARITY, "parity")):
            for i, image in enumerate(catalogue.images[own], own.start):
                if found := getattr(image, key):
                    value, error = (found, 1.0) if kind == PARITY else found
                    links.append((kind, i, s))
                    data.append((value, 1 / error, 0.0, 0.0, 0.0))
    for number, stated in enumerate(model.spec.constraints):
        with blaming(model.path, f"constraints.{number}"):
            x, y = stated.position(model.frame)
        links.append((KINDS.index(stated.quantity), -1, -1))
        data.append((stated.value, 1 / stated.error, x, y, stated.z))
    return Probes(np.array(links, np.int64).reshape(-1, 3), np.array(data, np.float64).reshape(-1, 5))


def select_probes(probes: Probes, rows: Mask, images: Mask, lens: PackedLens) -> tuple[Probes, ProbeSpace]:
    """Some rows, with their images renumbered among those in use."""
    links, count = probes.links[rows], int(rows.sum())
    links[:, 1] = np.append(np.cumsum(images) - 1, -1)[links[:, 1]]
    space = ProbeSpace(np.empty((2, count)), empty_trace(lens, count), np.empty((count, len(lens.clocks))))
    return Probes(links, probes.data[rows]), space


@shared
def quantity(kind: int, field: Bending) -> float:
    """What a probe of this kind measures, but for a delay."""
    _, _, xx, yy, xy, rotation = field
    kappa, gamma1, inverse = (xx + yy) / 2, (xx - yy) / 2, (1 - xx) * (1 - yy) - xy * xy + rotation * rotation
    if kind <= G2:
        return (kappa, gamma1, xy, gamma1 / (1 - kappa), xy / (1 - kappa))[kind]
    return inverse if kind == PARITY else 2.5 * math.log10(abs(inverse)) if kind == MAGNITUDE else 1 / abs(inverse)


@inner
def _compare(probes: Probes, first: int, last: int, noise: Floats, rows: Floats) -> None:
    """Turn predictions of one kind and source into residuals, with the source's own flux or time at its best."""
    kind, above, below = probes.links[first, 0], 0.0, 0.0
    for k in range(first, last):
        precision = probes.data[k, 1]
        gap = (probes.data[k, 0] - (0.0 if kind == FLUX else rows[k])) * precision + noise[k]
        lever = precision * (rows[k] if kind == FLUX else 1.0)
        above, below = above + lever * gap, below + lever * lever
    own = above / below if DELAY <= kind <= MAGNITUDE else 0.0
    for k in range(first, last):
        if kind == PARITY:  # the slope beyond the jump leads back across the critical curve
            rows[k] = 0.0 if rows[k] * probes.data[k, 0] > 0 else _WRONG_PARITY * (1 + abs(rows[k]))
        else:
            predicted = rows[k] * own if kind == FLUX else rows[k] + own
            rows[k] = (predicted - probes.data[k, 0]) * probes.data[k, 1] - noise[k]


@inner
def probe_residuals(
    probes: Probes,
    space: ProbeSpace,
    lens: PackedLens,
    geometry: Geometry,
    images: Positions,
    noise: Floats,
    residuals: Floats,
    first_row: int,
) -> None:
    """Fill in the residuals from `first_row`, with each image where its own residuals put it."""
    count, points, rows = len(probes.links), space.points, residuals[first_row:]
    for k in range(count):
        i = probes.links[k, 1]
        for axis in range(2):
            at_image = images.observed[axis, i] + residuals[2 * i + axis] / images.observed[2, i] if i >= 0 else 0.0
            points[axis, k] = probes.data[k, 2 + axis] + at_image
    trace_rays(lens, points, ZERO, count, ZERO + 1, space.trace)
    first = ZERO
    for k in range(count):
        kind, s = probes.links[k, 0], probes.links[k, 2]
        weights = images.weights[s] if s >= 0 else space.weights[k]
        if s < 0:
            source_weights(geometry, probes.data[k, 4], weights)
        if kind == DELAY:
            rows[k] = arrival_time(lens, points, space.trace, k, weights, (images.sources[s, 0], images.sources[s, 1]))
        else:
            rows[k] = quantity(kind, bending(space.trace, k, weights))
        if k + 1 == count or probes.links[k + 1, 0] != kind or probes.links[k + 1, 2] != s:
            _compare(probes, first, k + 1, noise[first_row:], rows)
            first = k + 1
