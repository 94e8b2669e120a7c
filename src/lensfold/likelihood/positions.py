"""The likelihood of image positions, compiled.

With the lens linearised about one point for each image, the best source position follows in closed form.
The `linear` likelihood does that once, about the observed positions. The `image` likelihood repeats it about
the predicted ones, in `exact_images.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from lensfold.optics.fields import FIELD_ROWS, PackedLens
from lensfold.optics.rays import bending, empty_trace
from lensfold.runtime.arrays import Floats, Integers
from lensfold.runtime.compilation import NO, inlined, inner

SOURCE_PLANE, LINEAR, IMAGE = range(3)  # SOURCE_PLANE ignores magnification: smooth, and good only as a start

# The rows of `Positions.state`, each the first of a vector (2), a symmetric matrix (3) or a Newton step's record.
# With several planes the magnification matrix is not symmetric, and _TURN is the rest of it.
_MAGNIFY, _TURN, SHIFT, _BACK, _BEND, HEADING, _STATE_ROWS = 0, 3, 4, 6, 8, 11, 13

Vector = tuple[float, float]
Matrix = tuple[float, float, float]  # xx, yy, xy


class Positions(NamedTuple):
    """Observed images, and the working arrays of their likelihood. Arrays have a column for each image."""

    observed: Floats  # rows of x, y and 1 / sigma
    first: Integers  # source s owns the images first[s] to first[s + 1] - 1
    weights: Floats  # a row of the planes' D_ls/D_s for each source
    anchors: Floats  # a row of x and y for each source; NaN if it is to be put at its best position
    points: Floats  # where the lens is linearised
    trace: Floats  # there
    field: Floats  # the `Bending` there, for each image's own source
    state: Floats
    sources: Floats  # a row of x and y for each source; NaN if its images were lost


def positions(lens: PackedLens, observed: Floats, first: Integers) -> Positions:
    """The arrays for these images."""
    n, n_sources = observed.shape[1], len(first) - 1
    by_source = np.empty((n_sources, len(lens.clocks))), np.full((n_sources, 2), np.nan)
    by_image = np.empty((2, n)), empty_trace(lens, n), np.zeros((FIELD_ROWS + 1, n)), np.zeros((_STATE_ROWS, n))
    return Positions(observed, first, *by_source, *by_image, np.empty((n_sources, 2)))


@inlined
def _matrix(rows: Floats, row: int, i: int) -> Matrix:
    return rows[row, i], rows[row + 1, i], rows[row + 2, i]


@inlined
def _times(m: Matrix, x: float, y: float) -> Vector:
    return m[0] * x + m[2] * y, m[2] * x + m[1] * y


@inlined
def _inverse(xx: float, yy: float, xy: float) -> Matrix:
    scale = 1 / (xx * yy - xy * xy)
    return scale * yy, scale * xx, -scale * xy


@inlined
def _magnified(state: Floats, i: int, x: float, y: float, sign: float) -> Vector:
    """A vector times an image's magnification matrix or, with a sign of -1, its transpose."""
    along, turn = _times(_matrix(state, _MAGNIFY, i), x, y), sign * state[_TURN, i]
    return along[0] - turn * y, along[1] + turn * x


@inlined
def _curvature(state: Floats, i: int, pull: Vector) -> Matrix:
    """1 + (pull . grad) Hessian, from how the Hessian changed along the image's last step."""
    ex, ey, bend = state[HEADING, i], state[HEADING + 1, i], _matrix(state, _BEND, i)
    along, across = pull[0] * ex + pull[1] * ey, pull[1] * ex - pull[0] * ey
    turned = _times(bend, -ey, ex)
    mixed, sideways = across * (ex * turned[0] + ey * turned[1]), across * (ex * turned[1] - ey * turned[0])
    return (
        1 + along * bend[0] + mixed * ex * ex - 2 * sideways * ex * ey,
        1 + along * bend[1] + mixed * ey * ey + 2 * sideways * ex * ey,
        along * bend[2] + mixed * ex * ey + sideways * (ex * ex - ey * ey),
    )


@inner
def _source_equations(data: Positions, s: int, curved: bool, pull: float) -> tuple[Matrix, Vector]:
    """The normal equations for a source's offset from its first image's back-projection.

    With a `pull` of 1 its images go towards the observed ones, and with 0 they stay as near the points as they can.
    """
    state, origin = data.state, data.first[s]
    xx = yy = xy = sum_x = sum_y = 0.0
    for i in range(origin, data.first[s + 1]):
        off_x = pull * (data.points[0, i] - data.observed[0, i])
        off_y = pull * (data.points[1, i] - data.observed[1, i])
        w, precision = (1.0, 1.0, 0.0), data.observed[2, i] ** 2
        if curved:
            w = _curvature(state, i, _magnified(state, i, off_x + state[SHIFT, i], off_y + state[SHIFT + 1, i], -1.0))
        a, b = state[_MAGNIFY, i], state[_MAGNIFY + 2, i] - state[_TURN, i]
        c, d = state[_MAGNIFY + 2, i] + state[_TURN, i], state[_MAGNIFY + 1, i]
        wx, wy = _times(w, a, c), _times(w, b, d)
        xx += precision * (a * wx[0] + c * wx[1])
        yy += precision * (b * wy[0] + d * wy[1])
        xy += precision * (a * wy[0] + c * wy[1])
        gap_x, gap_y = state[_BACK, i] - state[_BACK, origin], state[_BACK + 1, i] - state[_BACK + 1, origin]
        gap_x, gap_y = _times(w, a * gap_x + b * gap_y, c * gap_x + d * gap_y)
        sum_x += precision * (a * (gap_x - off_x) + c * (gap_y - off_y))
        sum_y += precision * (b * (gap_x - off_x) + d * (gap_y - off_y))
    return (xx, yy, xy), (sum_x, sum_y)


@inner
def place_source(data: Positions, s: int, curved: bool, pull: float) -> None:
    """Find the best source position, unless it is anchored, and each image's shift to it.

    `curved` refines an earlier call by the lens's third derivatives, where that gives a safe minimum. Near a
    fold, the iteration overshoots without them.
    """
    state, origin, x, y = data.state, data.first[s], data.anchors[s, 0], data.anchors[s, 1]
    if math.isnan(x):
        (xx, yy, xy), (sum_x, sum_y) = _source_equations(data, s, curved, pull)
        if curved and not (xx > 0 and xx * yy > xy * xy):
            return
        x, y = _times(_inverse(xx, yy, xy), sum_x, sum_y)
        x, y = x + state[_BACK, origin], y + state[_BACK + 1, origin]
    data.sources[s, 0], data.sources[s, 1] = x, y
    for i in range(origin, data.first[s + 1]):
        state[SHIFT, i], state[SHIFT + 1, i] = _magnified(state, i, x - state[_BACK, i], y - state[_BACK + 1, i], 1.0)


@inlined
def magnification(data: Positions, i: int) -> float:
    """An image's, with its sign."""
    xx, yy, xy = _matrix(data.state, _MAGNIFY, i)
    return float(xx * yy + data.state[_TURN, i] ** 2 - xy * xy)


@inlined
def radial_axis(data: Positions, i: int) -> Vector:
    """The one direction, of unit length, in which an image beside a cusp can move."""
    xx, yy, xy = _matrix(data.state, _MAGNIFY, i)
    x, y = (xx, xy) if abs(xx) > abs(yy) else (xy, yy)
    return x / math.sqrt(x * x + y * y), y / math.sqrt(x * x + y * y)


@inlined
def _hold(data: Positions, i: int, mode: int) -> float:
    """An image's weight in placing its source. An exact one that is pressed against a cusp cannot give way."""
    precision = data.observed[2, i] ** 2
    if mode == IMAGE and (data.state[SHIFT, i] ** 2 + data.state[SHIFT + 1, i] ** 2) * precision > 1e-4:
        return float(precision * min(max(0.01 / magnification(data, i) ** 2, 1.0), 1e6))
    return float(precision)


@inner
def log_source_volume(data: Positions) -> float:
    """The log of the integral of exp(-chi2 / 2) over the positions of the sources last placed, over its peak."""
    total = 0.0
    for s in range(len(data.sources)):
        if math.isnan(data.anchors[s, 0]) and data.first[s] < data.first[s + 1]:
            xx, yy, xy = _source_equations(data, s, NO, 1.0)[0]
            total += math.log(2 * math.pi) - 0.5 * math.log(xx * yy - xy * xy)
    return total


@inner
def linearise_source(data: Positions, s: int, at: int, mode: int, moved: bool) -> None:
    """Place a source, given the trace of its images' points from the column `at` on.

    If they have just `moved`, note how each one's Hessian changed along its step.
    """
    state, field, focus = data.state, data.field, 1.0 if mode != SOURCE_PLANE else 0.0
    for i in range(data.first[s], data.first[s + 1]):
        new = bending(data.trace, at + i - data.first[s], data.weights[s])
        if moved:
            inverse = 1 / math.sqrt(state[HEADING, i] ** 2 + state[HEADING + 1, i] ** 2 + 1e-18)
            state[HEADING, i] *= inverse
            state[HEADING + 1, i] *= inverse
            for row in range(3):
                state[_BEND + row, i] = (new[2 + row] - field[2 + row, i]) * inverse
        field[0, i], field[1, i], field[2, i], field[3, i], field[4, i], field[5, i] = new
        xx, yy, xy, turn = 1 - focus * new[2], 1 - focus * new[3], focus * new[4], focus * new[5]
        scale = 1 / (xx * yy - xy * xy + turn * turn)
        state[_MAGNIFY, i], state[_MAGNIFY + 1, i], state[_MAGNIFY + 2, i] = scale * yy, scale * xx, scale * xy
        state[_TURN, i] = scale * turn
        state[_BACK, i], state[_BACK + 1, i] = data.points[0, i] - new[0], data.points[1, i] - new[1]
    if data.first[s] < data.first[s + 1]:
        place_source(data, s, NO, 1.0)


@inner
def linear_residuals(data: Positions, mode: int, residuals: Floats) -> None:
    """Each image's x and y offset over sigma, with the lens linearised about the points, given their trace."""
    for s in range(len(data.sources)):
        linearise_source(data, s, data.first[s], mode, NO)
    for i in range(data.observed.shape[1]):
        for axis in range(2):
            offset = data.points[axis, i] - data.observed[axis, i] + data.state[SHIFT + axis, i]
            residuals[2 * i + axis] = offset * data.observed[2, i]


@inner
def move_points(data: Positions, residuals: Floats, first: int, last: int) -> None:
    """Put the points from `first` to before `last` where these residuals say that the images are."""
    for i in range(first, last):
        data.points[0, i] = data.observed[0, i] + residuals[2 * i] / data.observed[2, i]
        data.points[1, i] = data.observed[1, i] + residuals[2 * i + 1] / data.observed[2, i]


@inner
def residual_slopes(data: Positions, change: Floats, mode: int, by_weight: bool, slopes: Floats) -> None:
    """How the residuals follow a change of a single plane's field, with each source moving to stay at its best.

    With `by_weight`, the change is that of each source's own D_ls/D_s, and `change` is the field itself.
    """
    state, lever = data.state, 1.0 if mode == LINEAR else 0.0
    for s in range(len(data.sources)):
        weight = 1.0 if by_weight else data.weights[s, 0]
        xx = yy = xy = sum_x = sum_y = 0.0
        for i in range(data.first[s], data.first[s + 1]):
            m, precision = _matrix(state, _MAGNIFY, i), _hold(data, i, mode)
            turned = _times(_matrix(change, 2, i), lever * state[SHIFT, i], lever * state[SHIFT + 1, i])
            x, y = _times(m, weight * (change[0, i] + turned[0]), weight * (change[1, i] + turned[1]))
            slopes[2 * i], slopes[2 * i + 1] = x, y
            xx += precision * (m[0] * m[0] + m[2] * m[2])
            yy += precision * (m[1] * m[1] + m[2] * m[2])
            xy += precision * m[2] * (m[0] + m[1])
            x, y = _times(m, x, y)
            sum_x, sum_y = sum_x + precision * x, sum_y + precision * y
        source_x, source_y = _times(_inverse(xx, yy, xy), sum_x, sum_y)
        for i in range(data.first[s], data.first[s + 1]):
            x, y = _times(_matrix(state, _MAGNIFY, i), source_x, source_y)
            slopes[2 * i] = (slopes[2 * i] - x) * data.observed[2, i]
            slopes[2 * i + 1] = (slopes[2 * i + 1] - y) * data.observed[2, i]
