"""The likelihood of image positions, compiled.

With the lens linearised about one point for each image, the best source position follows in closed form.
The `linear` likelihood does that once, about the observed positions. The `image` likelihood repeats it about
the predicted ones until they are exact images, which solves for the images and the source together.
"""

import math
from typing import NamedTuple

import numpy as np

from lensfold.optics.fields import FIELD_ROWS, PackedLens, compute_field
from lensfold.runtime.arrays import Floats, Integers
from lensfold.runtime.compilation import ZERO, inlined, inner

SOURCE_PLANE, LINEAR, IMAGE = range(3)  # SOURCE_PLANE ignores magnification: smooth, and good only as a start

_MAX_ITERATIONS = 30
_SETTLED = 1e-4  # of sigma

# The rows of `Positions.state`, each the first of a vector (2), a symmetric matrix (3) or a Newton step's record.
_MAGNIFY, _SHIFT, _BACK, _BEND, _HEADING, _STATE_ROWS = 0, 3, 5, 7, 10, 12

Vector = tuple[float, float]
Matrix = tuple[float, float, float]  # xx, yy, xy


class Positions(NamedTuple):
    """Observed images, and the working arrays of their likelihood. Arrays have a column for each image."""

    observed: Floats  # rows of x, y and 1 / sigma
    first: Integers  # source s owns the images first[s] to first[s + 1] - 1
    points: Floats  # where the lens is linearised
    field: Floats  # there
    state: Floats
    sources: Floats  # a row of x and y for each source; NaN if its images were lost


class Following(NamedTuple):
    """Working arrays of the sources whose images are still moving."""

    sources: Integers
    points: Floats
    field: Floats


def positions(observed: Floats, first: Integers) -> tuple[Positions, Following]:
    """The arrays for these images, linearised about their observed positions."""
    n, n_sources = observed.shape[1], len(first) - 1
    state = np.zeros((_STATE_ROWS, n))
    data = Positions(observed, first, observed[:2].copy(), np.empty((FIELD_ROWS, n)), state, np.empty((n_sources, 2)))
    return data, Following(np.empty(n_sources, np.int64), np.empty((2, n)), np.empty((FIELD_ROWS, n)))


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
def _curvature(state: Floats, i: int, weight: float, pull: Vector) -> Matrix:
    """1 + weight (pull . grad) Hessian, from how the Hessian changed along the image's last step."""
    ex, ey, bend = state[_HEADING, i], state[_HEADING + 1, i], _matrix(state, _BEND, i)
    along, across = weight * (pull[0] * ex + pull[1] * ey), weight * (pull[1] * ex - pull[0] * ey)
    turned = _times(bend, -ey, ex)
    mixed, sideways = across * (ex * turned[0] + ey * turned[1]), across * (ex * turned[1] - ey * turned[0])
    return (
        1 + along * bend[0] + mixed * ex * ex - 2 * sideways * ex * ey,
        1 + along * bend[1] + mixed * ey * ey + 2 * sideways * ex * ey,
        along * bend[2] + mixed * ex * ey + sideways * (ex * ex - ey * ey),
    )


@inner
def _place_source(data: Positions, s: int, weight: float, curved: bool) -> None:
    """Find the best source position, and each image's shift to it.

    `curved` refines an earlier call by the lens's third derivatives, where that gives a safe minimum. Near a
    fold, the iteration overshoots without them.
    """
    state, origin = data.state, data.first[s]
    xx = yy = xy = sum_x = sum_y = 0.0
    for i in range(origin, data.first[s + 1]):
        m, precision = _matrix(state, _MAGNIFY, i), data.observed[2, i] ** 2
        off_x, off_y = data.points[0, i] - data.observed[0, i], data.points[1, i] - data.observed[1, i]
        w = (1.0, 1.0, 0.0)
        if curved:
            w = _curvature(state, i, weight, _times(m, off_x + state[_SHIFT, i], off_y + state[_SHIFT + 1, i]))
        wx, wy = _times(w, m[0], m[2]), _times(w, m[2], m[1])
        xx += precision * (m[0] * wx[0] + m[2] * wx[1])
        yy += precision * (m[2] * wy[0] + m[1] * wy[1])
        xy += precision * (m[0] * wy[0] + m[2] * wy[1])
        gap = _times(m, state[_BACK, i] - state[_BACK, origin], state[_BACK + 1, i] - state[_BACK + 1, origin])
        gap = _times(w, gap[0], gap[1])
        pull = _times(m, gap[0] - off_x, gap[1] - off_y)
        sum_x, sum_y = sum_x + precision * pull[0], sum_y + precision * pull[1]
    if curved and not (xx > 0 and xx * yy > xy * xy):
        return
    x, y = _times(_inverse(xx, yy, xy), sum_x, sum_y)
    x, y = x + state[_BACK, origin], y + state[_BACK + 1, origin]
    data.sources[s, 0], data.sources[s, 1] = x, y
    for i in range(origin, data.first[s + 1]):
        shift = _times(_matrix(state, _MAGNIFY, i), x - state[_BACK, i], y - state[_BACK + 1, i])
        state[_SHIFT, i], state[_SHIFT + 1, i] = shift


@inner
def linearise_source(data: Positions, s: int, weight: float, mode: int) -> None:
    """Place a source, given the field at its images' points."""
    state, field, focus = data.state, data.field, weight if mode != SOURCE_PLANE else 0.0
    for i in range(data.first[s], data.first[s + 1]):
        magnify = _inverse(1 - focus * field[2, i], 1 - focus * field[3, i], -focus * field[4, i])
        state[_MAGNIFY, i], state[_MAGNIFY + 1, i], state[_MAGNIFY + 2, i] = magnify
        state[_BACK, i] = data.points[0, i] - weight * field[0, i]
        state[_BACK + 1, i] = data.points[1, i] - weight * field[1, i]
    if data.first[s] < data.first[s + 1]:
        _place_source(data, s, weight, weight < 0)


@inner
def linear_residuals(data: Positions, weights: Floats, mode: int, residuals: Floats) -> None:
    """Each image's x and y offset over sigma, given the field at the observed positions."""
    for s in range(len(weights)):
        linearise_source(data, s, weights[s], mode)
    for i in range(data.observed.shape[1]):
        residuals[2 * i] = data.state[_SHIFT, i] * data.observed[2, i]
        residuals[2 * i + 1] = data.state[_SHIFT + 1, i] * data.observed[2, i]


@inner
def move_points(data: Positions, residuals: Floats) -> None:
    """Put the points where these residuals say that the images are."""
    for i in range(data.observed.shape[1]):
        data.points[0, i] = data.observed[0, i] + residuals[2 * i] / data.observed[2, i]
        data.points[1, i] = data.observed[1, i] + residuals[2 * i + 1] / data.observed[2, i]


@inner
def _step_images(data: Positions, s: int) -> float:
    """Take a source's Newton step. Return its length in sigma, or NaN if two images have become one."""
    state, points, first, last = data.state, data.points, data.first[s], data.first[s + 1]
    fraction, longest = 1.0, 0.0
    for i in range(first, last):
        dx, dy = state[_SHIFT, i], state[_SHIFT + 1, i]
        longest += (dx * dx + dy * dy) * data.observed[2, i] ** 2
        for k in range(first, last):
            if k != i:
                # No step may close more than half the gap between two images.
                gap_x, gap_y = points[0, k] - points[0, i], points[1, k] - points[1, i]
                closing = (dx - state[_SHIFT, k]) * gap_x + (dy - state[_SHIFT + 1, k]) * gap_y
                gap = gap_x * gap_x + gap_y * gap_y
                if gap * data.observed[2, i] ** 2 < 1e-4:
                    return math.nan
                fraction = min(fraction, 0.5 * gap / max(closing, 0.5 * math.sqrt(gap * (dx * dx + dy * dy))))
    for i in range(first, last):
        dx, dy = fraction * state[_SHIFT, i], fraction * state[_SHIFT + 1, i]
        points[0, i] += dx
        points[1, i] += dy
        state[_HEADING, i], state[_HEADING + 1, i] = dx, dy
    return math.sqrt(longest)


@inner
def _take_field(data: Positions, i: int, field: Floats, at: int, moved: bool) -> None:
    """Store an image's new field, and how its Hessian changed along the step just taken."""
    state = data.state
    inverse = 1 / math.sqrt(state[_HEADING, i] ** 2 + state[_HEADING + 1, i] ** 2 + 1e-18) if moved else 0.0
    state[_HEADING, i] *= inverse
    state[_HEADING + 1, i] *= inverse
    for row in range(3):
        state[_BEND + row, i] = (field[2 + row, at] - data.field[2 + row, i]) * inverse if moved else 0.0
    for row in range(FIELD_ROWS):
        data.field[row, i] = field[row, at]


@inner
def image_residuals(lens: PackedLens, data: Positions, work: Following, weights: Floats, residuals: Floats) -> bool:
    """Replace estimated residuals by those of exact, distinct images. Say whether every source has them."""
    move_points(data, residuals)
    moving = 0
    for s in range(len(weights)):
        work.sources[moving] = s
        moving += data.first[s] < data.first[s + 1]
    whole = True
    for iteration in range(_MAX_ITERATIONS):
        count = ZERO
        for s in work.sources[:moving]:
            for i in range(data.first[s], data.first[s + 1]):
                work.points[0, count], work.points[1, count] = data.points[0, i], data.points[1, i]
                count += 1
        compute_field(lens, work.points, ZERO, count, work.field)
        count, unsettled = ZERO, 0
        for s in work.sources[:moving]:
            for i in range(data.first[s], data.first[s + 1]):
                _take_field(data, i, work.field, count, iteration > 0)
                count += 1
            linearise_source(data, s, weights[s], ZERO + IMAGE)
            _place_source(data, s, weights[s], iteration > 0)
            step = _step_images(data, s)
            if step > _SETTLED and iteration < _MAX_ITERATIONS - 1:
                work.sources[unsettled] = s
                unsettled += 1
            elif not step <= _SETTLED:
                data.sources[s, 0] = data.sources[s, 1] = math.nan
                whole = False
        if not (moving := unsettled):
            break
    for i in range(data.observed.shape[1]):
        residuals[2 * i] = (data.points[0, i] - data.observed[0, i]) * data.observed[2, i]
        residuals[2 * i + 1] = (data.points[1, i] - data.observed[1, i]) * data.observed[2, i]
    return whole


@inner
def residual_slopes(
    data: Positions, change: Floats, weights: Floats, mode: int, by_weight: bool, slopes: Floats
) -> None:
    """How the residuals follow a change of the field, with each source moving to stay at its best.

    With `by_weight`, the change is that of each source's own D_ls/D_s, and `change` is the field itself.
    """
    state, lever = data.state, 1.0 if mode == LINEAR else 0.0
    for s in range(len(weights)):
        weight = 1.0 if by_weight else weights[s]
        xx = yy = xy = sum_x = sum_y = 0.0
        for i in range(data.first[s], data.first[s + 1]):
            m, precision = _matrix(state, _MAGNIFY, i), data.observed[2, i] ** 2
            turned = _times(_matrix(change, 2, i), lever * state[_SHIFT, i], lever * state[_SHIFT + 1, i])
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
