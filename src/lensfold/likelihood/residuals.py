"""All terms as one vector of residuals, with its derivatives, for the compiled optimiser.

The vector holds each image's x and y, then each source's redshift prior, then the lens's Gaussian priors.
"""

import math
from typing import NamedTuple

from lensfold.cosmology.distances import redshift_at
from lensfold.inference.least_squares import Linearisation, Workspace, dot, minimise
from lensfold.inference.space import Space, advance
from lensfold.likelihood.component_cache import ComponentCache, field_change, refresh
from lensfold.likelihood.coordinates import Assignment, Gaussians, assign, gaussian_residual
from lensfold.likelihood.positions import (
    IMAGE,
    Following,
    Positions,
    image_residuals,
    linear_residuals,
    linearise_source,
    move_points,
    residual_slopes,
)
from lensfold.optics.fields import PackedLens
from lensfold.runtime.arrays import Floats
from lensfold.runtime.compilation import entry, inner

_NUDGE = 1e-7  # of a coordinate's scale, for its finite difference


class Terms(NamedTuple):
    """A lens, its data and its priors."""

    mode: int
    lens: PackedLens
    space: Space
    assignment: Assignment
    gaussians: Gaussians
    redshift_priors: Floats  # a row of the mean and the inverse sigma for each source
    redshift_table: Floats
    positions: Positions
    following: Following
    cache: ComponentCache
    nudges: Floats  # a zero step, and room for the point that it leads to


@inner
def _evaluate(terms: Terms, point: Floats, residuals: Floats) -> float:
    data, n_sources = terms.positions, len(terms.redshift_priors)
    weights, row = point[len(point) - n_sources :], 2 * data.observed.shape[1]
    assign(terms.assignment, point, terms.lens.values)
    whole = True
    if terms.mode == IMAGE:
        whole = image_residuals(terms.lens, data, terms.following, weights, residuals)
    else:
        refresh(terms.cache, terms.lens, data.points, terms.mode == IMAGE, data.field)
        linear_residuals(data, weights, terms.mode, residuals)
    for s in range(n_sources):
        mean, precision = terms.redshift_priors[s, 0], terms.redshift_priors[s, 1]
        residuals[row + s] = (redshift_at(terms.redshift_table, weights[s])[0] - mean) * precision if precision else 0.0
    for k in range(len(terms.gaussians.slots)):
        residuals[row + n_sources + k] = gaussian_residual(terms.gaussians, k, terms.lens.values)
    return dot(residuals, residuals) if whole else math.inf


@inner
def _differentiate(terms: Terms, point: Floats, linear: Linearisation) -> None:
    data, space, lens, n_sources = terms.positions, terms.space, terms.lens, len(terms.redshift_priors)
    weights, row = point[len(point) - n_sources :], 2 * data.observed.shape[1]
    assign(terms.assignment, point, lens.values)
    if terms.mode == IMAGE:
        move_points(data, linear.residuals)
    refresh(terms.cache, lens, data.points, terms.mode == IMAGE, data.field)
    for s in range(n_sources):
        linearise_source(data, s, weights[s], terms.mode)
        linear.local_slopes[row + s] = redshift_at(terms.redshift_table, weights[s])[1] * terms.redshift_priors[s, 1]
    residual_slopes(data, data.field, weights, terms.mode, n_sources >= 0, linear.local_slopes)
    step, nudged, change = terms.nudges[0], terms.nudges[1], terms.following.field
    for j in range(len(linear.global_slopes)):
        if space.lower[j] == space.upper[j]:
            continue
        size = _NUDGE * space.scale[j]
        step[j] = size = size if point[j] + size < space.upper[j] else -size
        advance(space, point, step, nudged)
        step[j] = 0.0
        assign(terms.assignment, nudged, lens.values)
        field_change(terms.cache, lens, data.points, 1 / size, change)
        residual_slopes(data, change, weights, terms.mode, n_sources < 0, linear.global_slopes[j])
        for k in range(len(terms.gaussians.slots)):
            at = row + n_sources + k
            linear.global_slopes[j, at] = (
                gaussian_residual(terms.gaussians, k, lens.values) - linear.residuals[at]
            ) / size


@entry
def descend(
    terms: Terms, point: Floats, linear: Linearisation, work: Workspace, tolerance: float, max_steps: int
) -> tuple[float, int, bool]:
    """Minimise chi2 as `minimise` does, and leave the sources' positions at the point reached.

    With an infinite tolerance, this evaluates and differentiates at `point` without moving.
    """
    chi2, steps, converged = minimise(
        _evaluate, _differentiate, terms, terms.space, point, linear, work, tolerance, max_steps
    )
    if chi2 < math.inf and max_steps:
        _differentiate(terms, point, linear)
    return chi2, steps, converged
