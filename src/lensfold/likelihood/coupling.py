"""To first order: what extra mass does to a fit's residuals, and how much of that its parameters can take back."""

from typing import NamedTuple

import numpy as np

from lensfold.inference.least_squares import jacobian
from lensfold.likelihood.objective import Objective, Solution
from lensfold.likelihood.probes import quantity
from lensfold.optics.fields import FIELD_ROWS
from lensfold.optics.lens import Lens
from lensfold.runtime.arrays import Floats, floats

_NUDGE = 1e-6


class Coupling(NamedTuple):
    """Numbers whose half squares are costs. They are linear in the added field at `points`.

    The first few are gains instead, by which the parameters answer, and also follow the shapes' residuals.
    """

    base: Floats  # the model's own kappa, gamma1 and gamma2 at the galaxies
    points: Floats
    by_points: Floats  # a row for each number, of its slopes by a flattened field at the points
    by_shapes: Floats  # a row for each of the gains
    origin: Floats


def no_coupling(galaxies: int) -> Coupling:
    """For halos without a model."""
    return Coupling(np.zeros((3, galaxies)), np.empty((2, 0)), np.empty((0, 0)), np.empty((0, 0)), np.empty(0))


def deflection_response(objective: Objective, solution: Solution, lens: Lens) -> Floats:
    """The matched images' residuals, by deflections at them in the cluster's plane: all of x, then all of y."""
    catalogue, matched = objective.catalogue, solution.matched
    redshifts = objective.coordinates.decode(solution.point)[1][catalogue.source_index[matched]]
    (x, y), sigma, owner = objective.positions[:, matched], catalogue.sigma[matched], catalogue.source_index[matched]
    matrices = np.linalg.inv(lens.field(x, y, redshifts).jacobians) / sigma[:, None, None]
    response, weights = np.zeros((len(x), 2, 2, len(x))), objective.model.plane.weight(redshifts)
    for s in np.unique(owner):
        own = np.flatnonzero(owner == s)
        basis = np.linalg.qr(matrices[own].reshape(-1, 2))[0] * (objective.coordinates.source_slots[s, 0] < 0)
        passed = (np.eye(len(basis)) - basis @ basis.T).reshape(len(own), 2, len(own), 2)
        response[own[0] : own[-1] + 1, ..., own[0] : own[-1] + 1] = weights[own[0]] * np.einsum(
            "iajb,jbc->iacj", passed, matrices[own]
        )
    return response.reshape(2 * len(x), 2 * len(x))


def curvature(objective: Objective, solution: Solution) -> tuple[Floats, Floats]:
    """The residuals' slopes by the free coordinates, and the Cholesky factor of their posterior's precision."""
    coordinates = objective.coordinates
    free = coordinates.space.lower < coordinates.space.upper
    slopes = jacobian(solution.linear, len(solution.point))[free]
    return slopes, np.asarray(np.linalg.cholesky(slopes @ slopes.T + np.diag(coordinates.prior_precision[free])), float)


def _rows_of(lens: Lens, points: Floats) -> Floats:
    field = lens.weighted_field(points[0], points[1], 1.0)
    return np.array([field.alpha_x, field.alpha_y, field.psi_xx, field.psi_yy, field.psi_xy])


def _strong_response(objective: Objective, solution: Solution, lens: Lens) -> tuple[Floats, Floats]:
    """The images and the constraints on the field, as points; and all residuals but the shapes' by the field there."""
    probes, count = objective.probes, int(solution.matched.sum())
    stated = np.flatnonzero(probes.links[:, 1] < 0)
    points = np.hstack([objective.positions[:, solution.matched], probes.data[stated, 2:4].T])
    response = np.zeros((int(solution.rows[: objective.sections["shapes"].start].sum()), FIELD_ROWS, points.shape[1]))
    response[: 2 * count, :2, :count] = deflection_response(objective, solution, lens).reshape(2 * count, 2, count)
    for i, k in enumerate(stated.tolist(), count):
        weight = lens.plane.weight(probes.data[k, 4])
        fields = weight * (_rows_of(lens, points[:, i, None]).T + _NUDGE * np.eye(FIELD_ROWS + 1, FIELD_ROWS, -1))
        first, *nudged = (quantity(int(probes.links[k, 0]), np.append(field, 0.0).tolist()) for field in fields)
        row = int(solution.rows[: objective.sections["probes"].start + k].sum())
        response[row, :, i] = (np.array(nudged) - first) / _NUDGE * probes.data[k, 1]
    return np.ascontiguousarray(points), response.reshape(len(response), -1)


def coupling_at(objective: Objective, solution: Solution, lens: Lens, own: int) -> Coupling:
    """About a fit whose `lens` has the model's `own` components, then halos. The parameters are integrated out."""
    assert objective.shear
    (slopes, factor), residuals = curvature(objective, solution), solution.linear.residuals
    (points, response), model = _strong_response(objective, solution, lens), lens.only(range(own))
    strong, whitened = len(response), np.linalg.solve(factor, slopes)
    by_points, by_shapes = np.vstack([whitened[:, :strong] @ response, response]), whitened[:, strong:-1]
    origin = np.append(whitened @ residuals - by_shapes @ residuals[strong:-1], residuals[:strong])
    origin -= by_points @ (_rows_of(lens, points) - _rows_of(model, points)).ravel()
    xx, yy, xy = _rows_of(model, objective.shear.catalogue.positions)[2:]
    return Coupling(floats([(xx + yy) / 2, (xx - yy) / 2, xy]), points, floats(by_points), floats(by_shapes), origin)
