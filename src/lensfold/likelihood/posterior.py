"""A model's posterior as an energy for the Hamiltonian sampler.

Its coordinates are the optimiser's free ones, but a shape or amplitude and its angle are Cartesian. A last one
may be the log of a factor on all positional errors. Each source's position is integrated out under Jeffreys's prior,
which leaves chi2 at its best position. The `marginal` posterior has a prior that is flat in the source plane.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lensfold.cosmology.distances import redshift_at
from lensfold.inference.hamiltonian import Moves, Trace, Walls, run_hamiltonian
from lensfold.inference.least_squares import Linearisation, copy, dot, jacobian
from lensfold.inference.sampling import Mode
from lensfold.likelihood.coordinates import Coordinates, log_value_slope, value_of
from lensfold.likelihood.objective import Objective, Solution
from lensfold.likelihood.positions import IMAGE, log_source_volume
from lensfold.likelihood.probes import PARITY
from lensfold.likelihood.residuals import Terms, differentiate, evaluate, observe
from lensfold.likelihood.shear import INTRINSIC, OBSERVED
from lensfold.model.parameters import source_reach
from lensfold.model.priors import Prior, log_measure_slope
from lensfold.runtime.arrays import Floats, Integers, Mask
from lensfold.runtime.compilation import entry, inner

SIGMA_SCALE = Prior(1.0, 0.01, 100.0)  # log-uniform
_REDSHIFT = -1  # a kind of coordinate


class Energy(NamedTuple):
    """One thread's working state."""

    terms: Terms
    linear: Linearisation
    links: Integers  # for each of the sampler's coordinates: the optimiser's, its kind, and its prior's measure
    factors: Floats
    discs: Integers
    cores: Floats
    mirrored: Floats  # the radius in each disc within which a negative amplitude is allowed too
    point: Floats
    pulls: Floats  # two rows: residuals over their variance, and the gradient by the optimiser's coordinates
    freedom: float  # the images' coordinates less their sources', if sigma is free
    marginal: bool


@inner
def _log_density(problem: Energy, j: int, u: float) -> float:
    """Of a flat prior, in one coordinate."""
    kind, factor = problem.links[j, 1], problem.factors[j]
    if kind == _REDSHIFT:
        value, slope = redshift_at(problem.terms.redshift_table, u)
        return float(math.log(slope) + log_measure_slope(problem.links[j, 2], value))
    own = log_measure_slope(problem.links[j, 2], factor * value_of(kind, u))
    return float(math.log(factor) + log_value_slope(kind, u) + own)


@inner
def _energy(problem: Energy, x: Floats, gradient: Floats, memory: Floats) -> tuple[float, float]:
    terms, linear, point, links = problem.terms, problem.linear, problem.point, problem.links
    for j in range(len(links)):
        point[links[j, 0]] = x[j]
    for a, b in problem.discs:
        point[links[a, 0]], point[links[b, 0]] = math.hypot(x[a], x[b]), math.atan2(x[b], x[a])
    copy(memory, linear.residuals)
    smooth = 0.5 * evaluate(terms, point, linear.residuals)
    if not smooth < math.inf:
        return math.inf, 0.0
    copy(linear.residuals[: len(memory)], memory)
    differentiate(terms, point, linear)
    correction = -log_source_volume(terms.positions) if problem.marginal else 0.0

    pulls, slopes = problem.pulls[0][: len(linear.residuals)], problem.pulls[1]
    offsets = linear.residuals[: terms.observed.size]
    copy(linear.residuals, pulls)
    if problem.freedom:
        precision, squares = math.exp(-2 * x[-1]), dot(offsets, offsets)
        smooth += 0.5 * (precision - 1) * squares + problem.freedom * x[-1]
        gradient[-1] = problem.freedom - precision * squares
        for row in range(len(offsets)):
            pulls[row] *= precision
    for j in range(len(point)):
        slopes[j] = dot(linear.global_slopes[j], pulls) if j < len(linear.global_slopes) else 0.0
    for row in range(len(pulls)):
        if linear.local[row] >= 0:
            slopes[linear.local[row]] += linear.local_slopes[row] * pulls[row]
    for j in range(len(links)):
        u, nudge = point[links[j, 0]], 1e-6 * terms.space.scale[links[j, 0]]
        density = _log_density(problem, j, u)
        smooth = smooth - density
        gradient[j] = slopes[links[j, 0]] - (_log_density(problem, j, u + nudge) - density) / nudge
    for k in range(len(problem.discs)):
        a, b = problem.discs[k, 0], problem.discs[k, 1]
        radius, angle = point[links[a, 0]], point[links[b, 0]]
        softened = math.hypot(radius, problem.cores[k])
        smooth += math.log(softened)
        correction += math.log(radius / softened) - (math.log(2) if radius < problem.mirrored[k] else 0.0)
        outward, sideways = gradient[a] + radius / softened**2, gradient[b]
        cos, sin = math.cos(angle), math.sin(angle)
        gradient[a], gradient[b] = cos * outward - sin * sideways, sin * outward + cos * sideways
    return smooth - 0.5 * terms.shapes.offset, correction


@entry
def _run(problem: Energy, walls: Walls, moves: Moves, trace: Trace) -> None:
    observe(problem.terms, problem.terms.noise)
    run_hamiltonian(_energy, problem, walls, moves, trace)


class PosteriorDensity:
    """The `Density` of a model about a solution. Images that are missing there are left out."""

    def __init__(
        self, objective: Objective, mode: int, solution: Solution, free_sigma: bool, marginal: bool = False
    ) -> None:
        self.objective, self.mode, self.solution, self.marginal = objective, mode, solution, marginal
        coordinates, space = objective.coordinates, objective.coordinates.space
        self.missing: Mask = ~solution.matched
        self.free = np.flatnonzero(space.lower < space.upper)
        radii = np.flatnonzero(space.partner >= 0)
        self.discs = self.free.searchsorted(np.column_stack([radii, space.partner[radii]]))
        seen = objective.catalogue.source_index[solution.matched]
        self.placed = int((coordinates.source_slots[np.unique(seen), 0] < 0).sum())
        self.freedom = 2.0 * (len(seen) - self.placed) if free_sigma else 0.0

        extra = np.log([[SIGMA_SCALE.lower], [SIGMA_SCALE.upper]])[:, : bool(self.freedom)]
        lower, upper = np.hstack([[space.lower[self.free], space.upper[self.free]], extra])
        self.periodic: Mask = np.isinf(upper)
        self.periodic[self.discs], lower[self.discs], upper[self.discs] = False, -np.inf, np.inf
        self.walls = Walls(lower.copy(), upper.copy(), self.discs, space.upper[radii])
        widths = np.where(self.periodic, 2 * np.pi, upper - lower)
        widths[self.discs] = 2 * self.walls.radii[:, None]
        self.least_precision, self.priors = 12 / widths**2, proper_priors(coordinates)
        self.memory = self._memory_at(solution)

    @property
    def log_normalisation(self) -> float:
        """What to add to the log of the integral of the marginal posterior, to make it the evidence."""
        objective, volume = self.objective, sum(prior.log_volume for prior in self.priors)
        volume += math.log(math.log(SIGMA_SCALE.upper / SIGMA_SCALE.lower)) if self.freedom else 0.0
        volume += 2 * self.placed * math.log(2 * source_reach(objective.catalogue)) if self.placed else 0.0
        return log_peak_likelihood(objective) - volume - 0.5 * float(objective.missing_cost[self.missing].sum())

    def mode_at(self, solution: Solution) -> Mode:
        """A minimum, with the Gauss-Newton curvature."""
        x, slopes = solution.point[self.free], jacobian(solution.linear, len(solution.point))[self.free]
        lower = self.objective.coordinates.space.lower[self.free]
        upper = self.objective.coordinates.space.upper[self.free]
        bounded = np.isfinite(upper)
        margin = 1e-4 * self.objective.coordinates.space.scale[self.free]
        x[bounded] = np.clip(x, lower + margin, upper - margin)[bounded]
        for pair in self.discs:
            (radius, angle), turned = x[pair], slopes[pair]
            turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
            x[pair], slopes[pair] = radius * turn[:, 0], turn @ turned
        if self.freedom:
            rows = 2 * int(solution.matched.sum())
            scale = math.sqrt(np.sum(solution.linear.residuals[:rows] ** 2) / max(self.freedom - len(x), 1))
            slopes[:, :rows] /= (scale := min(max(scale, 2 * SIGMA_SCALE.lower), SIGMA_SCALE.upper / 2))
            x, slopes = np.append(x, math.log(scale)), np.pad(slopes, (0, 1))
            slopes[-1, -1] = math.sqrt(2 * self.freedom)
        return Mode(x, slopes @ slopes.T + np.diag(self.least_precision), self._memory_at(solution))

    def _memory_at(self, solution: Solution) -> Floats:
        """Exact images are followed from where they last were."""
        return solution.linear.residuals[: 2 * solution.matched.sum() * (self.mode == IMAGE)]

    def points(self, x: Floats) -> Floats:
        """The optimiser's coordinates, for the sampler's along the last axis."""
        points = np.tile(self.solution.point, (*x.shape[:-1], 1))
        points[..., self.free] = x[..., : len(self.free)]
        for a, b in self.discs:
            points[..., self.free[a]] = np.hypot(x[..., a], x[..., b])
            points[..., self.free[b]] = np.arctan2(x[..., b], x[..., a])
        return points

    def run(self, walls: Walls, moves: Moves, trace: Trace) -> None:
        """Fill in the trace."""
        objective, coordinates = self.objective, self.objective.coordinates
        problem = objective.problem(self.mode, objective.all_sources, self.missing)
        axes = [(axis.kind, axis.factor) for axis in coordinates.axes] + [(_REDSHIFT, 1.0)] * objective.n_sources
        links = [(j, axes[j][0], prior.measure) for j, prior in zip(self.free.tolist(), self.priors, strict=True)]
        energy = Energy(
            problem.terms,
            problem.linear,
            np.array(links, np.int64).reshape(-1, 3),
            np.array([axes[j][1] for j in self.free], np.float64),
            self.discs,
            moves.cores,
            -coordinates.space.lower[self.free[self.discs[:, 0]]],
            self.solution.point.copy(),
            np.zeros((2, max(len(problem.linear.local), len(self.solution.point)))),
            self.freedom,
            self.marginal,
        )
        _run(energy, walls, moves, trace)


def proper_priors(coordinates: Coordinates) -> list[Prior]:
    """Those of the free coordinates. An angle that turns freely covers one period."""
    found = []
    for parameter, axis in zip(coordinates.free, coordinates.axes, strict=True):
        middle, half = (parameter.prior.gaussian or [parameter.prior.start])[0], math.pi * axis.factor
        found.append(
            replace(parameter.prior, lower=middle - half, upper=middle + half)
            if math.isinf(axis.upper)
            else parameter.prior
        )
    return found + [prior for prior in coordinates.model.redshifts if prior.free]


def log_peak_likelihood(objective: Objective) -> float:
    """The log-likelihood of the data where chi2 is zero."""
    variances = [objective.catalogue.sigma**2] * 2 + [
        objective.probes.data[objective.probes.links[:, 0] != PARITY, 1] ** -2
    ]
    if objective.shear:
        variances += [objective.shear.galaxies[[INTRINSIC, OBSERVED]].sum(axis=0)] * 2
    return float(-0.5 * np.log(2 * np.pi * np.concatenate(variances)).sum())
