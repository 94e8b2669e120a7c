"""The maximum-entropy map, after the outline of LensEnt2 (Marshall et al. 2002).

The convergence is a sum of Gaussian blobs of positive mass, under an entropy prior about a flat, low default.
The entropy's weight and the blobs' width are chosen by the evidence, in the Gaussian approximation.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg

from lensfold.analysis.weak.mass_map import MassMap, Peak, draws_to_keep
from lensfold.likelihood.shear import ShearData
from lensfold.optics.grid import FWHM_OVER_SIGMA, Grid
from lensfold.runtime.arrays import Floats
from lensfold.runtime.errors import ConvergenceError, InputError
from lensfold.runtime.executor import Runner, task_generator

FINEST = 16  # the field's side over the least fwhm
_TRIED = np.geomspace(1 / FINEST, 1 / 2, 7)  # widths, over the field's side
_DEFAULT_KAPPA = 0.02
_MAX_STEPS = 400
_WEIGHT_LIMITS = 1e-2, 1e4  # of the entropy


@dataclass(frozen=True, eq=False)
class MaxEntropyMap(MassMap):
    """`log_evidence` is relative to no lens, for each fwhm tried. Errors and draws are Gaussian approximations."""

    fwhm: float
    log_evidence: dict[float, float]

    def _believable(self, peak: Peak, radius: float) -> bool:
        """Only mass above the default was put there by the data."""
        return super()._believable(
            replace(peak, significance=peak.significance * (1 - _DEFAULT_KAPPA / peak.kappa)), radius
        )


@dataclass(frozen=True)
class _Solution:
    blobs: Grid
    fwhm: float
    masses: Floats
    scatter: Floats  # times standard normal numbers, gives the masses' posterior scatter
    predicted: Floats
    log_evidence: float


def _blob_fields(blobs: Grid, fwhm: float, points: Floats) -> Floats:
    """kappa, gamma1 and gamma2 at each point, from each blob at the mass that makes a unit sheet of them all."""
    variance = (fwhm / FWHM_OVER_SIGMA) ** 2
    x, y = points[:, :, None] - blobs.centres.reshape(2, 1, -1)
    square = x * x + y * y + 1e-12 * variance
    fall = np.expm1(-square / (2 * variance))
    kappa = (1 + fall) / (2 * np.pi * variance)
    tangential = (-fall / (np.pi * square) - kappa) / square
    return blobs.pixel**2 * np.array([kappa, tangential * (y * y - x * x), -2 * tangential * x * y])


class _Reconstruction:
    """The fit at one resolution. The blobs' fields are computed on nodes, and interpolated to the galaxies."""

    def __init__(self, data: ShearData, fwhm: float) -> None:
        self.data, self.fwhm, extent = data, fwhm, data.catalogue.extent
        across = max(extent[1] - extent[0], extent[3] - extent[2]) / fwhm
        self.blobs, nodes = (
            Grid.covering(extent, int(np.ceil(1.5 * across))).padded(2),
            Grid.covering(extent, max(int(4 * across), 32)).padded(1),
        )
        interpolator = nodes.interpolator(data.catalogue.positions)
        used = np.unique(interpolator.indices)
        self.interpolator, self.null_cost = interpolator[:, used], data.null_cost
        self.fields = _blob_fields(self.blobs, fwhm, nodes.centres.reshape(2, -1)[:, used]) / data.weight

    def field(self, masses: Floats) -> Floats:
        return np.asarray((self.interpolator @ (self.fields @ masses).T).T)

    def score(self, masses: Floats, weight: float) -> float:
        """The log-likelihood plus the weighted entropy."""
        return self.null_cost - float(self.data.terms(self.field(masses))[0].sum()) + weight * _entropy(masses)

    def derivatives(self, masses: Floats) -> tuple[Floats, Floats]:
        """The log-likelihood's gradient by the masses, and its Fisher matrix."""
        gradient, fisher = self.data.information(self.field(masses))
        gradient = np.tensordot((self.interpolator.T @ gradient.T).T, self.fields, 2)
        if self.interpolator.shape[0] < self.interpolator.shape[1]:
            fields = np.array([self.interpolator @ rows for rows in self.fields])
        else:  # more galaxies than nodes: gather their information on the nodes
            fields, fisher = self.fields, (self.interpolator.T @ fisher.reshape(9, -1).T).T.reshape(3, 3, -1)
        return gradient, sum(fields[a].T @ np.einsum("bi,bij->ij", fisher[a], fields) for a in range(3))  # type: ignore[return-value]


def _entropy(masses: Floats) -> float:
    return float(np.sum(masses - _DEFAULT_KAPPA - masses * np.log(masses / _DEFAULT_KAPPA)))


def _solve(data: ShearData, fwhm: float) -> _Solution | None:
    """Newton steps in the masses, while the entropy's weight falls to where the evidence peaks (Gull 1989)."""
    fit, (least, most) = _Reconstruction(data, fwhm), _WEIGHT_LIMITS
    masses, weight = np.full(fit.fields.shape[2], _DEFAULT_KAPPA), most
    for _ in range(_MAX_STEPS):
        gradient, fisher = fit.derivatives(masses)
        root = np.sqrt(masses)
        strengths, axes = linalg.eigh(root[:, None] * fisher * root, driver="evd")
        strengths = np.maximum(strengths, 0)
        pull = axes.T @ (root * (gradient - weight * np.log(masses / _DEFAULT_KAPPA)))
        step, before = np.clip(axes @ (pull / (strengths + weight)) / root, -3, 3), fit.score(masses, weight)
        gain = 0.0
        for length in 0.5 ** np.arange(20):
            if (after := fit.score(masses * np.exp(length * step), weight)) >= before:
                masses, gain = masses * np.exp(length * step), after - before
                break
        if gain > 0.5:  # too far from the optimum to judge the weight
            continue
        measured = np.sum(strengths / (strengths + weight))
        wanted = float(np.clip(measured / max(-2 * _entropy(masses), 1e-300), least, most))
        if gain < 1e-3 and abs(np.log(wanted / weight)) < 0.01:
            log_evidence = before + gain - 0.5 * np.log1p(strengths / weight).sum()
            scatter = root[:, None] * axes / np.sqrt(strengths + weight)
            return _Solution(fit.blobs, fwhm, masses, scatter, data.terms(fit.field(masses))[1:3], log_evidence)
        weight = max(wanted, weight / 4)
    return None


def max_entropy_map(data: ShearData, grid: Grid, fwhm: float | None, seed: int, runner: Runner) -> MaxEntropyMap:
    """At the resolution `fwhm`, or at the one of highest evidence."""
    side = max(grid.shape) * grid.pixel
    if fwhm and fwhm < side / (2 * FINEST):
        raise InputError(
            f"a maximum-entropy map of this field needs a fwhm of at least {side / (2 * FINEST):.1f} arcsec"
        )
    widths = [fwhm] if fwhm else (side * _TRIED).tolist()
    solutions = [found for found in runner.map(partial(_solve, data), widths, "Resolutions") if found]
    if len(solutions) < len(widths):
        failed = sorted(set(widths) - {found.fwhm for found in solutions})
        raise ConvergenceError(f"the maximum-entropy map did not converge at a fwhm of {failed[0]:.1f} arcsec")
    best = max(solutions, key=lambda found: found.log_evidence)

    # A Gaussian is a product of one in x and one in y.
    sigma, blob_x, blob_y = best.fwhm / FWHM_OVER_SIGMA, *best.blobs.centres
    in_x, in_y = (
        np.exp(-0.5 * ((mine[:, None] - theirs) / sigma) ** 2) * best.blobs.pixel / (np.sqrt(2 * np.pi) * sigma)
        for mine, theirs in ((grid.centres[0, 0], blob_x[0]), (grid.centres[1, :, 0], blob_y[:, 0]))
    )

    def spread(masses: Floats) -> Floats:
        return in_y @ masses.reshape(best.blobs.shape) @ in_x.T

    normals = task_generator(seed, 0).standard_normal((draws_to_keep(grid), len(best.masses)))
    draws = np.array([spread(best.masses + best.scatter @ normal).astype(np.float32) for normal in normals])
    error = np.sqrt(sum(spread(column) ** 2 for column in best.scatter.T))
    evidences = {found.fwhm: float(found.log_evidence) for found in solutions}
    return MaxEntropyMap(data, grid, spread(best.masses), error, draws, best.predicted, best.fwhm, evidences)
