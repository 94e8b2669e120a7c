"""Predicting a held-out source's images behind a fold's lens, and how far off they ought to be."""

from dataclasses import dataclass

import numpy as np

from lensfold.analysis.fitting import scan_redshift
from lensfold.inference.least_squares import global_covariance
from lensfold.likelihood.matching import Matcher, fit_images, image_costs, pair_images
from lensfold.likelihood.objective import Objective, Solution
from lensfold.likelihood.positions import IMAGE
from lensfold.runtime.arrays import Floats
from lensfold.runtime.defaults import HeldOutRedshift, Placement
from lensfold.runtime.errors import ConvergenceError


@dataclass(frozen=True)
class Prediction:
    """Rows of x and y, with a column for each image of the source. An unmatched image has NaN.

    `expected` is the standard deviation of each offset over sigma, and `floor` the same behind a perfect lens.
    """

    redshift: float
    offsets: Floats
    expected: Floats
    floor: Floats


def lens_covariance(objective: Objective, fold: Solution) -> Floats:
    """The linearised covariance of a fold's lens coordinates."""
    return global_covariance(fold.linear, objective.coordinates.prior_precision())


def predict(
    objective: Objective,
    point: Floats,
    covariance: Floats,
    source: int,
    placement: Placement,
    redshift: HeldOutRedshift,
) -> Prediction:
    """Place a source behind the lens at `point`, and compare its exact images with the observed ones."""
    prior, j, own = objective.model.redshifts[source], objective.n_lens + source, objective.catalogue.slices[source]
    # A redshift that the catalogue does not give can only be fitted.
    refit = prior.free and (redshift == "fit" or not prior.gaussian)
    point, held = point.copy(), np.ones(len(point), bool)
    held[j] = not refit
    stated = objective.model.lens.plane.weight(prior.gaussian[0]) if prior.free and prior.gaussian else None
    space = objective.coordinates.space
    point[j] = objective.coordinates.start[j] if stated is None else np.clip(stated, space.lower[j], space.upper[j])

    solution = fit_images(
        objective, scan_redshift(objective, point, source) if refit else point, objective.only(source), held=held
    )
    if refit and not (solution.converged and image_costs(objective, solution.offsets[:, own], own).max() < 25):
        other = fit_images(objective, point, objective.only(source), held=held)
        solution = min(solution, other, key=lambda found: (not found.converged, found.chi2))
    if not solution.converged:
        raise ConvergenceError(f"the position of source {objective.catalogue.sources[source].name} did not converge")

    offsets = solution.offsets[:, own]
    if solution.matched.sum() < 2:  # any lens can put one image anywhere, so that predicts nothing
        offsets = np.full_like(offsets, np.nan)
    expected, floor = _expected_scatter(objective, solution, covariance, source, refit, placement == "mean")
    if placement == "mean":
        matcher = Matcher(objective, solution.point)
        x, y = matcher.back_projections(source).mean(axis=1)
        offsets = pair_images(objective, source, matcher.finder(x, y, matcher.weights[source]))[0]
        offsets[np.isnan(expected)] = np.nan
    return Prediction(float(objective.coordinates.decode(solution.point)[1][source]), offsets, expected, floor)


def _expected_scatter(
    objective: Objective, solution: Solution, covariance: Floats, source: int, refit: bool, averaging: bool
) -> tuple[Floats, Floats]:
    """Pass the images' noise and the lens's uncertainty through the placing of the source, all linearised."""
    own, matched = objective.catalogue.slices[source], solution.matched
    linear = objective.linearise(solution.point, IMAGE, objective.only(source), solution.offsets)
    n, sigma = 2 * matched.sum(), np.repeat(objective.catalogue.sigma[matched], 2)
    x, y = (objective.catalogue.positions + solution.offsets)[:, matched]
    lens = objective.coordinates.decode(solution.point)[0]
    field = lens.weighted_field(x, y, solution.point[objective.n_lens + source])
    jacobians = np.array([[1 - field.psi_xx, -field.psi_xy], [-field.psi_xy, 1 - field.psi_yy]]).transpose(2, 0, 1)

    # The rows are the images' x and y over sigma, then the redshift's prior.
    by_position = np.vstack([np.linalg.inv(jacobians).reshape(n, 2) / sigma[:, None], [0.0, 0.0]])
    by_redshift = np.append(linear.local_slopes[:n], linear.local_slopes[n + source])[:, None]
    by_lens = np.vstack([linear.global_slopes[:, :n].T, np.zeros(objective.n_lens)])
    absorbed = np.hstack([by_position, by_redshift]) if refit else by_position
    basis = np.linalg.qr(absorbed)[0]
    response = np.eye(n + 1) - basis @ basis.T
    if not refit and by_redshift[n, 0]:  # the catalogue's redshift is off by its error
        response[:, n:] = by_redshift / by_redshift[n, 0]
    if averaging:
        mean = np.hstack([np.hstack(list(jacobians)) * sigma / len(jacobians), np.zeros((2, 1))])
        response -= by_position @ (mean @ response)
    moved = response @ by_lens
    floor = (response**2).sum(axis=1)
    scatter = np.full((2, 2, own.stop - own.start), np.nan)
    for rows, variance in zip(scatter, (floor + ((moved @ covariance) * moved).sum(axis=1), floor), strict=True):
        rows[:, matched[own]] = np.sqrt(variance[:n].reshape(-1, 2).T)
    return scatter[0], scatter[1]
