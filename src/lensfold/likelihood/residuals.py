"""All terms as one vector of residuals, with its derivatives, for the compiled optimiser and sampler.

The vector holds each image's x and y, each source's redshift prior, the probes, the priors on parameters, and
the shapes. A `plain` model has one fixed plane, no probes and no source among its parameters. Its images' slopes
follow from how one component's field changes. Any other model's are differences of its residuals.
"""

import math
from typing import NamedTuple

from lensfold.cosmology.distances import redshift_at
from lensfold.inference.least_squares import Linearisation, Workspace, copy, dot, minimise
from lensfold.inference.space import Space, advance
from lensfold.likelihood.component_cache import ComponentCache, field_change, forget, refresh
from lensfold.likelihood.coordinates import Assignment, assign
from lensfold.likelihood.exact_images import Following, image_residuals
from lensfold.likelihood.geometry import Geometry, place_planes, source_weights
from lensfold.likelihood.lens_priors import LensPriors, prior_residuals
from lensfold.likelihood.positions import (
    IMAGE,
    Positions,
    linear_residuals,
    log_source_volume,
    move_points,
    place_source,
    residual_slopes,
)
from lensfold.likelihood.probes import Probes, ProbeSpace, probe_residuals
from lensfold.likelihood.shape_rows import Shapes, shape_residuals
from lensfold.optics.fields import PackedLens
from lensfold.runtime.arrays import Floats, Integers, Mask
from lensfold.runtime.compilation import NO, YES, ZERO, entry, inner

_NUDGE = 1e-7  # of a coordinate's scale, for its finite difference


class Terms(NamedTuple):
    """A lens, its data and its priors, with room to work. Each thread needs its own."""

    mode: int
    plain: bool
    lens: PackedLens
    geometry: Geometry
    space: Space
    assignment: Assignment
    source_slots: Integers  # a row of those of x, y and z for each source; -1 for any that is not a parameter
    redshift_priors: Floats  # a row of the mean and the inverse sigma for each source
    redshift_table: Floats
    priors: LensPriors
    observed: Floats  # rows of x and y, before noise
    noise: Floats  # what is added to the datum of each residual, in units of its error
    positions: Positions
    following: Following
    cache: ComponentCache
    probes: Probes
    probe_space: ProbeSpace
    shapes: Shapes
    nudges: Floats  # a zero step, and room for the point that it leads to
    change: Floats  # of the field at the images
    spare: Floats  # two rows as long as the residuals


class Batch(NamedTuple):
    """Several descents, with a row for each. `points` and `residuals` hold their starts, and then their ends."""

    still: Mask  # the coordinates that are held
    noise: Floats  # or one row for all
    points: Floats
    residuals: Floats
    sources: Floats
    scores: Floats  # chi2, whether it converged, and `log_source_volume`


@inner
def _first_rows(terms: Terms) -> tuple[int, int, int, int]:
    """Those of the redshifts' priors, the probes, the other priors and the shapes."""
    redshifts = 2 * terms.observed.shape[1]
    probes = redshifts + len(terms.redshift_priors)
    priors = probes + len(terms.probes.links)
    return redshifts, probes, priors, priors + len(terms.priors.links)


@inner
def _move_to(terms: Terms, point: Floats) -> bool:
    """Set the lens and the sources. Say whether they are possible."""
    data, values, slots = terms.positions, terms.lens.values, terms.source_slots
    own = point[len(point) - len(slots) :]
    assign(terms.assignment, point, values)
    if terms.plain:
        for s in range(len(own)):
            data.weights[s, 0] = own[s]
        return True
    valid = place_planes(terms.geometry, terms.lens)
    if terms.geometry.free:
        forget(terms.cache)
    for s in range(len(own)):
        z = values[slots[s, 2]] if slots[s, 2] >= 0 else redshift_at(terms.redshift_table, own[s])[0]
        source_weights(terms.geometry, z, data.weights[s])
        if slots[s, 0] >= 0:
            data.anchors[s, 0], data.anchors[s, 1] = values[slots[s, 0]], values[slots[s, 1]]
    return valid


@inner
def _strong_rows(terms: Terms, point: Floats, exact: bool, residuals: Floats) -> bool:
    """Those before the priors on parameters, for `exact` images or with the lens linearised about the points."""
    data, (row, probe_row, _, _) = terms.positions, _first_rows(terms)
    if not _move_to(terms, point):
        return False
    whole = True
    if exact:
        whole = image_residuals(terms.lens, data, terms.following, residuals)
    else:
        refresh(terms.cache, terms.lens, data.points, data.trace)
        linear_residuals(data, terms.mode, residuals)
    for s, weight in enumerate(point[len(point) - len(terms.redshift_priors) :]):
        mean, precision = terms.redshift_priors[s, 0], terms.redshift_priors[s, 1]
        z = redshift_at(terms.redshift_table, weight)[0] if precision else mean
        residuals[row + s] = (z - mean) * precision - terms.noise[row + s] if precision else 0.0
    if len(terms.probes.links):
        probe_residuals(
            terms.probes, terms.probe_space, terms.lens, terms.geometry, data, terms.noise, residuals, probe_row
        )
    return whole


@inner
def _shape_rows(terms: Terms, nudged: bool, residuals: Floats) -> None:
    """A `nudged` lens is taken as a small change from that in the cache, which stays as it is."""
    shapes, row = terms.shapes, _first_rows(terms)[3]
    if shapes.offset:
        if nudged:
            field_change(shapes.cache, terms.lens, shapes.points, 1.0, shapes.change)
        else:
            refresh(shapes.cache, terms.lens, shapes.points, shapes.trace)
        shape_residuals(shapes, nudged, terms.noise[row:], residuals[row:])


@inner
def evaluate(terms: Terms, point: Floats, residuals: Floats) -> float:
    """chi2 plus the shapes' constant, as `minimise` needs it."""
    whole, row = _strong_rows(terms, point, terms.mode == IMAGE, residuals), _first_rows(terms)[2]
    prior_residuals(terms.priors, terms.lens.values, terms.noise[row:], residuals[row:])
    _shape_rows(terms, NO, residuals)
    return dot(residuals, residuals) if whole else math.inf


@inner
def _local_slopes(terms: Terms, point: Floats, base: Floats, linear: Linearisation) -> None:
    """By each source's own coordinate. One difference serves them all, since none touches another's residuals."""
    data, (row, _, end, _), n_global = terms.positions, _first_rows(terms), len(linear.global_slopes)
    if terms.plain:
        residual_slopes(data, data.trace[0], terms.mode, YES, linear.local_slopes)
        for s, weight in enumerate(point[n_global:]):
            precision = terms.redshift_priors[s, 1]
            linear.local_slopes[row + s] = (
                redshift_at(terms.redshift_table, weight)[1] * precision if precision else 0.0
            )
        return
    for j in range(len(point)):
        terms.nudges[1, j] = point[j] + (0.1 * _NUDGE if j >= n_global else 0.0)
    _strong_rows(terms, terms.nudges[1], NO, terms.spare[1])
    for k in range(end):
        linear.local_slopes[k] = (terms.spare[1, k] - base[k]) / (0.1 * _NUDGE)


@inner
def differentiate(terms: Terms, point: Floats, linear: Linearisation) -> None:
    """Fill in the slopes, given the residuals at `point`."""
    data, space, lens, (_, _, row, _) = terms.positions, terms.space, terms.lens, _first_rows(terms)
    step, nudged, base, moved = terms.nudges[0], terms.nudges[1], terms.spare[0], terms.spare[1]
    if terms.mode == IMAGE:
        move_points(data, linear.residuals, ZERO, data.observed.shape[1])
        forget(terms.cache)
    copy(linear.residuals, base)
    _strong_rows(terms, point, NO, base)
    _shape_rows(terms, NO, base)
    _local_slopes(terms, point, base, linear)
    for j in range(len(linear.global_slopes)):
        if space.lower[j] == space.upper[j]:
            continue
        size, slopes = _NUDGE * space.scale[j], linear.global_slopes[j]
        step[j] = size = size if point[j] + size < space.upper[j] else -size
        advance(space, point, step, nudged)
        step[j] = 0.0
        if terms.plain:
            assign(terms.assignment, nudged, lens.values)
            field_change(terms.cache, lens, data.points, 1 / size, terms.change)
            residual_slopes(data, terms.change, terms.mode, NO, slopes)
        else:
            _strong_rows(terms, nudged, NO, moved)
        prior_residuals(terms.priors, lens.values, terms.noise[row:], moved[row:])
        _shape_rows(terms, YES, moved)
        for k in range(row if terms.plain else 0, len(base)):
            slopes[k] = (moved[k] - base[k]) / size
    if not terms.plain:
        _strong_rows(terms, point, NO, moved)


@inner
def observe(terms: Terms, noise: Floats) -> None:
    """Start afresh, with this noise added to the data."""
    data = terms.positions
    copy(noise, terms.noise)
    for i in range(terms.observed.shape[1]):
        for axis in range(2):
            data.points[axis, i] = terms.observed[axis, i] + noise[2 * i + axis] / data.observed[2, i]
            data.observed[axis, i] = data.points[axis, i]
    forget(terms.cache)


@entry
def descend(
    terms: Terms, batch: Batch, linear: Linearisation, work: Workspace, tolerance: float, max_steps: int
) -> None:
    """Minimise chi2 from each point, and leave in `linear` the slopes at the end of the last.

    With no steps, this only evaluates. With an infinite tolerance, it also differentiates.
    """
    for k in range(len(batch.points)):
        point = batch.points[k]
        observe(terms, batch.noise[k if len(batch.noise) > 1 else 0])
        copy(batch.residuals[k], linear.residuals)
        for j in range(len(point)):
            if batch.still[j]:
                terms.space.lower[j] = terms.space.upper[j] = point[j]
        chi2, _, converged = minimise(
            evaluate, differentiate, terms, terms.space, point, linear, work, tolerance, max_steps
        )
        if chi2 < math.inf and max_steps and k == len(batch.points) - 1:
            differentiate(terms, point, linear)
        elif chi2 < math.inf and max_steps:
            evaluate(terms, point, linear.residuals)
        batch.scores[k, 0], batch.scores[k, 1] = chi2 - terms.shapes.offset, converged or not max_steps
        batch.scores[k, 2] = log_source_volume(terms.positions)
        copy(linear.residuals, batch.residuals[k])
        for s in range(len(terms.redshift_priors)):
            placed = terms.positions.first[s] < terms.positions.first[s + 1]
            if placed and terms.mode == IMAGE and chi2 < math.inf:
                # Behind its images. At a caustic's edge, the linearised lens would put it beyond.
                place_source(terms.positions, s, NO, 0.0)
            for axis in range(2):
                batch.sources[k, s, axis] = terms.positions.sources[s, axis] if placed else math.nan
