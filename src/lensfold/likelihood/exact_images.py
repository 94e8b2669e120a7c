"""The `image` likelihood, compiled: Newton steps solve for the images and their source together.

Those steps are fast but have no safeguard. Beside a galaxy they can jump a critical curve, and the best source can lie
on the very edge of a caustic. Such a source creeps instead, by moves that keep every image and lower chi2.
"""

import math
from typing import NamedTuple

import numpy as np

from lensfold.likelihood.positions import (
    HEADING,
    IMAGE,
    SHIFT,
    Positions,
    linearise_source,
    magnification,
    move_points,
    place_source,
    radial_axis,
)
from lensfold.optics.fields import PackedLens
from lensfold.optics.rays import trace_rays
from lensfold.runtime.arrays import Floats, Integers
from lensfold.runtime.compilation import NO, YES, ZERO, inner

_MAX_ITERATIONS = 30
_SETTLED = 1e-4  # of sigma
_EXACT = 1e-8  # of sigma: a creeping source's images can come nearer to a cusp than _SETTLED
_MAX_MOVES, _MAX_CORRECTIONS = 40, 9
_LEAST_GAIN = 1e-6  # in chi2


class Following(NamedTuple):
    """Working arrays: the sources whose images are still moving, and columns for images."""

    sources: Integers
    points: Floats
    kept: Floats  # rows of x, y and magnification, of the images at the start, or of a creeping source's best so far


def following(data: Positions) -> Following:
    """The arrays for these images."""
    return Following(np.empty(len(data.sources), np.int64), np.empty_like(data.points), np.empty_like(data.observed))


@inner
def _step_images(data: Positions, s: int) -> float:
    """Take a source's Newton step. Return its length in sigma, or NaN if two images have become one."""
    state, points, first, last = data.state, data.points, data.first[s], data.first[s + 1]
    fraction, longest = 1.0, 0.0
    for i in range(first, last):
        dx, dy = state[SHIFT, i], state[SHIFT + 1, i]
        longest += (dx * dx + dy * dy) * data.observed[2, i] ** 2
        for k in range(first, last):
            if k != i:
                # No step may close more than half the gap between two images.
                gap_x, gap_y = points[0, k] - points[0, i], points[1, k] - points[1, i]
                closing = (dx - state[SHIFT, k]) * gap_x + (dy - state[SHIFT + 1, k]) * gap_y
                gap = gap_x * gap_x + gap_y * gap_y
                if gap * data.observed[2, i] ** 2 < 1e-4:
                    return math.nan
                closing = max(closing, 0.5 * math.sqrt(gap * (dx * dx + dy * dy)), 1e-300)
                fraction = min(fraction, 0.5 * gap / closing)
    for i in range(first, last):
        dx, dy = fraction * state[SHIFT, i], fraction * state[SHIFT + 1, i]
        points[0, i] += dx
        points[1, i] += dy
        state[HEADING, i], state[HEADING + 1, i] = dx, dy
    return math.sqrt(longest)


@inner
def _linearise_at_points(lens: PackedLens, data: Positions, s: int) -> None:
    trace_rays(lens, data.points, data.first[s], data.first[s + 1], ZERO, data.trace)
    linearise_source(data, s, data.first[s], ZERO + IMAGE, NO)


@inner
def _chi2(data: Positions, s: int) -> float:
    total = 0.0
    for i in range(data.first[s], data.first[s + 1]):
        for axis in range(2):
            total += ((data.points[axis, i] - data.observed[axis, i]) * data.observed[2, i]) ** 2
    return total


@inner
def _flipped(data: Positions, kept: Floats, s: int) -> bool:
    """Whether any of a source's images has crossed a critical curve since they were kept."""
    flipped = False
    for i in range(data.first[s], data.first[s + 1]):
        flipped |= magnification(data, i) * kept[2, i] < 0
    return flipped


@inner
def _strayed(data: Positions, kept: Floats, s: int) -> bool:
    """Whether the fast steps may have swapped an image for another: by a flip, or by a long way for the worse."""
    strayed = _flipped(data, kept, s)
    for i in range(data.first[s], data.first[s + 1]):
        moved = before = after = 0.0
        for axis in range(2):
            moved += (data.points[axis, i] - kept[axis, i]) ** 2
            before += (kept[axis, i] - data.observed[axis, i]) ** 2
            after += (data.points[axis, i] - data.observed[axis, i]) ** 2
        strayed |= moved * data.observed[2, i] ** 2 > 4 and after > 2 * before > 0
    return strayed


@inner
def _carry_images(lens: PackedLens, data: Positions, kept: Floats, s: int, x: float, y: float) -> float:
    """Take the `kept` images to those of a source at (x, y). Return their chi2, or infinity if one is lost."""
    first, last = data.first[s], data.first[s + 1]
    anchor_x, anchor_y = data.anchors[s, 0], data.anchors[s, 1]
    data.anchors[s, 0], data.anchors[s, 1] = x, y
    for i in range(first, last):
        data.points[0, i], data.points[1, i] = kept[0, i], kept[1, i]
    chi2 = step = math.inf
    for _ in range(_MAX_CORRECTIONS):
        _linearise_at_points(lens, data, s)
        before, step = step, _step_images(data, s)
        if _flipped(data, kept, s) or not step < 1.5 * before:
            break
        if step <= _EXACT:
            chi2 = _chi2(data, s)
            break
    data.anchors[s, 0], data.anchors[s, 1] = anchor_x, anchor_y
    return chi2


@inner
def _keep(data: Positions, kept: Floats, s: int) -> None:
    for i in range(data.first[s], data.first[s + 1]):
        kept[0, i], kept[1, i], kept[2, i] = data.points[0, i], data.points[1, i], magnification(data, i)


@inner
def _creep(lens: PackedLens, data: Positions, work: Following, s: int, residuals: Floats) -> float:
    """Solve for one source from its estimated `residuals`. Return its chi2, or infinity if its images are lost."""
    anchored = not math.isnan(data.anchors[s, 0])
    move_points(data, residuals, data.first[s], data.first[s + 1])
    _linearise_at_points(lens, data, s)
    place_source(data, s, NO, 0.0)
    x, y = move_x, move_y = data.sources[s, 0], data.sources[s, 1]
    _keep(data, work.kept, s)
    faintest = data.first[s]
    for i in range(data.first[s], data.first[s + 1]):
        faintest = i if abs(work.kept[2, i]) < abs(work.kept[2, faintest]) else faintest
    least, reach, aim_x, aim_y = math.inf, 1.0, x, y
    axis_x, axis_y = radial_axis(data, faintest)
    for move in range(_MAX_MOVES):
        chi2 = _carry_images(lens, data, work.kept, s, move_x, move_y)
        if chi2 < least:
            gain, least, reach, x, y = least - chi2, chi2, min(2 * reach, 1.0), move_x, move_y
            _keep(data, work.kept, s)
            place_source(data, s, NO, 1.0)
            aim_x, aim_y = data.sources[s, 0], data.sources[s, 1]
            if gain < _LEAST_GAIN:
                break
        elif least == math.inf and move < 6 and abs(work.kept[2, faintest]) < 0.05 and not anchored:
            # An image may have sunk into a cusp. Look to either side, ever further, for where it comes out.
            shift = (-1) ** move * 10.0 ** (move // 2 - 2) / data.observed[2, faintest]
            aim_x, aim_y = x + shift * axis_x, y + shift * axis_y
        elif (reach := reach / 4) < 1e-3 or least == math.inf:
            break
        move_x, move_y = x + reach * (aim_x - x), y + reach * (aim_y - y)
    if least < math.inf:
        least = _carry_images(lens, data, work.kept, s, x, y)
    return least


@inner
def _rescue(lens: PackedLens, data: Positions, work: Following, s: int, residuals: Floats) -> bool:
    """Keep the better of what the fast steps found for a source, and what creeping finds. Say whether either did."""
    fast = math.inf if math.isnan(data.sources[s, 0]) else _chi2(data, s)
    for i in range(data.first[s], data.first[s + 1]):
        work.points[0, i], work.points[1, i] = data.points[0, i], data.points[1, i]
    if _creep(lens, data, work, s, residuals) < fast:
        return True
    for i in range(data.first[s], data.first[s + 1]):
        data.points[0, i], data.points[1, i] = work.points[0, i], work.points[1, i]
    if fast < math.inf:
        _linearise_at_points(lens, data, s)
    else:
        data.sources[s, 0] = data.sources[s, 1] = math.nan
    return fast < math.inf


@inner
def image_residuals(lens: PackedLens, data: Positions, work: Following, residuals: Floats) -> bool:
    """Replace estimated residuals by those of exact, distinct images. Say whether every source has them."""
    move_points(data, residuals, ZERO, data.observed.shape[1])
    moving = 0
    for s in range(len(data.sources)):
        work.sources[moving] = s
        moving += data.first[s] < data.first[s + 1]
    for iteration in range(_MAX_ITERATIONS):
        count = ZERO
        for s in work.sources[:moving]:
            for i in range(data.first[s], data.first[s + 1]):
                work.points[0, count], work.points[1, count] = data.points[0, i], data.points[1, i]
                count += 1
        trace_rays(lens, work.points, ZERO, count, ZERO, data.trace)
        count, unsettled = ZERO, 0
        for s in work.sources[:moving]:
            linearise_source(data, s, count, ZERO + IMAGE, iteration > 0)
            count += data.first[s + 1] - data.first[s]
            if iteration:
                place_source(data, s, YES, 1.0)
            else:
                _keep(data, work.kept, s)
            step = _step_images(data, s)
            if step > _SETTLED and iteration < _MAX_ITERATIONS - 1:
                work.sources[unsettled] = s
                unsettled += 1
            elif not step <= _SETTLED:
                data.sources[s, 0] = math.nan
        if not (moving := unsettled):
            break
    whole = True
    for s in range(len(data.sources)):
        if data.first[s] < data.first[s + 1] and (math.isnan(data.sources[s, 0]) or _strayed(data, work.kept, s)):
            whole &= _rescue(lens, data, work, s, residuals)
    for i in range(data.observed.shape[1]):
        residuals[2 * i] = (data.points[0, i] - data.observed[0, i]) * data.observed[2, i]
        residuals[2 * i + 1] = (data.points[1, i] - data.observed[1, i]) * data.observed[2, i]
    return whole
