"""Predicting a held-out source's images behind a fold's lens, and how far off they ought to be."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lensfold.analysis.fitting import scan_redshift
from lensfold.likelihood.matching import Matcher, fit_images, image_costs
from lensfold.likelihood.objective import Objective, Solution
from lensfold.likelihood.positions import IMAGE
from lensfold.runtime.arrays import Floats, Mask
from lensfold.runtime.defaults import HeldOutRedshift, Placement
from lensfold.runtime.errors import ConvergenceError


@dataclass(frozen=True)
class Response:
    """How a held-out source's offsets over sigma, x and y by turns, follow from errors, to first order."""

    images: Mask  # the matched ones, among the whole catalogue
    by_noise: Floats  # of those images, and last of the redshift's prior
    by_lens: Floats  # of the lens's coordinates

    def scatter(self, covariance: Floats, own: slice) -> tuple[Floats, Floats]:
        """The offsets' standard deviations with this covariance of the lens, and with none, as rows of x and y."""
        floor, found = (self.by_noise**2).sum(axis=1), np.full((2, 2, own.stop - own.start), np.nan)
        variances = np.array([floor + ((self.by_lens @ covariance) * self.by_lens).sum(axis=1), floor])
        found[..., self.images[own]] = np.sqrt(variances).reshape(2, -1, 2).transpose(0, 2, 1)
        return found[0], found[1]

    def surprises(self, covariance: Floats, offsets: Floats, own: slice) -> Floats:
        """The chi2 that the source would lose if each image alone could move. Offsets are over sigma."""
        found, matched = np.full(own.stop - own.start, np.nan), self.images[own]
        precision = np.linalg.pinv(
            self.by_noise @ self.by_noise.T + self.by_lens @ covariance @ self.by_lens.T, 1e-9, True
        )
        shifts = self.by_noise[:, :-1].T.reshape(matched.sum(), 2, len(precision))
        pulls = shifts @ precision @ offsets[:, matched].T.ravel()
        inverses = np.linalg.pinv(shifts @ precision @ shifts.mT, 1e-9, True)
        found[matched] = np.einsum("ia,iab,ib->i", pulls, inverses, pulls)
        return found


@dataclass(frozen=True)
class Prediction:
    """`offsets` has rows of x and y, with a column for each image of the source. An unmatched image has NaN."""

    solution: Solution
    offsets: Floats


def refits_redshift(objective: Objective, source: int, redshift: HeldOutRedshift) -> bool:
    """A redshift that the catalogue does not give can only be fitted."""
    prior = objective.model.redshifts[source]
    return prior.free and (redshift == "fit" or not prior.gaussian)


def catalogue_weight(objective: Objective, source: int, noise: Floats) -> Floats:
    """A source's coordinate as its catalogue gives it, for one row of noise or several."""
    prior, j, space = objective.model.redshifts[source], objective.n_lens + source, objective.coordinates.space
    if not (prior.free and prior.gaussian):
        return objective.coordinates.start[j, None]
    z = prior.gaussian[0] + prior.gaussian[1] * noise[..., objective.sections["redshifts"].start + source]
    return np.clip(objective.model.lens.plane.weight(z), space.lower[j], space.upper[j])


def held_in_placing(objective: Objective, source: int, kept: Mask, redshift: HeldOutRedshift) -> Mask:
    """All coordinates but the source's redshift, if that is refitted, or is shared only with held-out sources."""
    owners = objective.coordinates.owners
    free = owners[:, source] & ~(owners & kept).any(axis=1)
    free[objective.n_lens + source] = refits_redshift(objective, source, redshift)
    return ~free


def predict(
    objective: Objective, point: Floats, source: int, kept: Mask, placement: Placement, redshift: HeldOutRedshift
) -> Prediction:
    """Place a source behind the lens at `point`, and compare its exact images with the observed ones."""
    own, refit, point = objective.catalogue.slices[source], refits_redshift(objective, source, redshift), point.copy()
    point[objective.n_lens + source] = catalogue_weight(objective, source, objective.noise).item()
    held = held_in_placing(objective, source, kept, redshift)
    place = partial(fit_images, objective, sources=objective.only(source), held=held, alone=True)
    solution = place(scan_redshift(objective, point, source) if refit else point)
    if refit and not (solution.converged and image_costs(objective, solution.offsets[:, own], own).max() < 25):
        solution = min(solution, place(point), key=lambda found: (not found.converged, found.chi2))
    if not solution.converged:
        raise ConvergenceError(f"the position of source {objective.catalogue.sources[source].name} did not converge")

    offsets = solution.offsets[:, own]
    if placement == "mean":
        offsets = Matcher(objective, solution.point).barycentre_offsets(source) + 0 * offsets
    elif solution.matched.sum() < 2:  # any lens can put one image anywhere, so that predicts nothing
        offsets = np.full_like(offsets, np.nan)
    return Prediction(solution, offsets)


def response(
    objective: Objective, solution: Solution, source: int, placement: Placement, redshift: HeldOutRedshift
) -> Response:
    """Pass the images' noise and the lens's uncertainty through the placing of the source."""
    matched, refit = solution.matched, refits_redshift(objective, source, redshift)
    linear = objective.linearise(solution.point, IMAGE, objective.only(source), solution.offsets, alone=True)
    n, sigma = 2 * matched.sum(), np.repeat(objective.catalogue.sigma[matched], 2)
    x, y = (objective.positions + solution.offsets)[:, matched]
    matcher = Matcher(objective, solution.point)
    jacobians = matcher.lens.traced_field(x, y, matcher.weights[source]).jacobians

    # The rows are the images' x and y over sigma, then the redshift's prior.
    by_position = np.vstack([np.linalg.inv(jacobians).reshape(n, 2) / sigma[:, None], [0.0, 0.0]])
    by_redshift = np.append(linear.local_slopes[:n], linear.local_slopes[n + source])[:, None]
    basis = np.linalg.qr(np.hstack([by_position, by_redshift]) if refit else by_position)[0]
    passed = np.eye(n + 1) - basis @ basis.T
    if not refit and by_redshift[n, 0]:  # the catalogue's redshift is off by its error
        passed[:, n:] = -by_redshift / by_redshift[n, 0]
    if placement == "mean":
        mean = np.hstack([np.hstack(list(jacobians)) * sigma / len(jacobians), np.zeros((2, 1))])
        passed -= by_position @ (mean @ passed)
    return Response(matched, -passed[:n], passed[:n, :n] @ linear.global_slopes[:, :n].T)
