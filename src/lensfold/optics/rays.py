"""Light rays through any number of lens planes (Schneider, Ehlers and Falco 1992, Ch. 9).

A trace has a field for each plane, at the point where the ray crosses it, for D_ls/D_s = 1. Its Hessian is taken
by the position on the sky, and so is not symmetric behind the first plane. No trace depends on the source: a
source's field is the sum over the planes, each weighted by its own D_ls/D_s.
"""

import math

import numpy as np

from lensfold.optics.fields import FIELD_ROWS, PackedLens, sum_components
from lensfold.runtime.arrays import Floats
from lensfold.runtime.compilation import ZERO, entry, inlined, inner

POTENTIAL_ROW, ROTATION_ROW, TRACE_ROWS = range(FIELD_ROWS, FIELD_ROWS + 3)

# The deflection, the Hessian's symmetric part, and its rotation (d alpha_y / dx - d alpha_x / dy) / 2.
Bending = tuple[float, float, float, float, float, float]


def empty_trace(lens: PackedLens, count: int) -> Floats:
    """Room for this many rays."""
    return np.empty((len(lens.clocks), TRACE_ROWS, count))


@inlined
def bending(trace: Floats, i: int, weights: Floats) -> Bending:
    """Ray i's field for a source with these weights of the first planes."""
    w = weights[0]
    x = w * trace[0, 0, i]
    y = w * trace[0, 1, i]
    xx = w * trace[0, 2, i]
    yy = w * trace[0, 3, i]
    xy = w * trace[0, 4, i]
    rotation = 0.0
    for p in range(1, len(weights)):
        w = weights[p]
        x, y, rotation = x + w * trace[p, 0, i], y + w * trace[p, 1, i], rotation + w * trace[p, ROTATION_ROW, i]
        xx, yy, xy = xx + w * trace[p, 2, i], yy + w * trace[p, 3, i], xy + w * trace[p, 4, i]
    return x, y, xx, yy, xy, rotation


@inner
def aim(lens: PackedLens, points: Floats, begin: int, end: int, trace: Floats, p: int) -> None:
    """Put in plane p's first two rows where the rays cross it, given their trace before it."""
    for i in range(begin, end):
        x, y = bending(trace, i, lens.couplings[p][:p])[:2] if p else (0.0, 0.0)
        trace[p, 0, i], trace[p, 1, i] = points[0, i] - x, points[1, i] - y


@inner
def refer_to_sky(lens: PackedLens, begin: int, end: int, trace: Floats, p: int) -> None:
    """Turn plane p's own Hessian into that by the position on the sky."""
    for i in range(begin, end if p else begin):
        _, _, xx, yy, xy, rotation = bending(trace, i, lens.couplings[p][:p])
        a, b, c, d = 1 - xx, rotation - xy, -rotation - xy, 1 - yy
        xx, yy, xy = trace[p, 2, i], trace[p, 3, i], trace[p, 4, i]
        above, below = xx * b + xy * d, xy * a + yy * c
        trace[p, 2, i], trace[p, 3, i] = xx * a + xy * c, xy * b + yy * d
        trace[p, 4, i], trace[p, ROTATION_ROW, i] = (below + above) / 2, (below - above) / 2


@inner
def trace_rays(lens: PackedLens, points: Floats, begin: int, end: int, with_potential: int, trace: Floats) -> None:
    """Fill the columns begin to end - 1 of a trace."""
    for p in range(len(trace)):
        aim(lens, points, begin, end, trace, p)
        rows = trace[p][: FIELD_ROWS + with_potential]
        sum_components(lens, lens.planes[p], lens.planes[p + 1], rows, begin, end, rows)
        refer_to_sky(lens, begin, end, trace, p)


@inner
def arrival_time(
    lens: PackedLens, points: Floats, trace: Floats, i: int, weights: Floats, source: tuple[float, float]
) -> float:
    """In days, by way of ray i. The trace needs its potentials."""
    x, y, time = points[0, i], points[1, i], 0.0
    for p in range(len(weights)):
        if not weights[p] > 0:
            break
        (next_x, next_y), weight = source, weights[p]
        if p + 1 < len(weights) and weights[p + 1] > 0:
            field, weight = bending(trace, i, lens.couplings[p + 1][: p + 1]), lens.couplings[p + 1, p]
            next_x, next_y = points[0, i] - field[0], points[1, i] - field[1]
        detour = 0.5 * ((x - next_x) ** 2 + (y - next_y) ** 2) / weight
        x, y, time = next_x, next_y, time + lens.clocks[p] * (detour - trace[p, POTENTIAL_ROW, i])
    return time


@entry
def fill_field(lens: PackedLens, points: Floats, weights: Floats, trace: Floats, field: Floats) -> None:
    """Fill the rows of `field` with the `Bending` at the points and, if it has them, the potential and the time.

    `weights` has a row for each point, or one for all. Several planes have no potential.
    """
    with_potential = ZERO + (len(field) > 6)
    trace_rays(lens, points, ZERO, points.shape[1], with_potential, trace)
    for i in range(points.shape[1]):
        own = weights[i if len(weights) > 1 else 0]
        field[0, i], field[1, i], field[2, i], field[3, i], field[4, i], field[5, i] = bending(trace, i, own)
        if with_potential:
            source = points[0, i] - field[0, i], points[1, i] - field[1, i]
            field[6, i] = own[0] * trace[0, POTENTIAL_ROW, i] if len(own) == 1 else math.nan
            field[7, i] = arrival_time(lens, points, trace, i, own, source)
