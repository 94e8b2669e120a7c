"""Mass maps averaged over sets of halos, and over their number (Marshall 2006)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lensfold.analysis.weak.mass_map import MassMap, Peak, draws_to_keep
from lensfold.inference.evidence import Evidence, estimate_evidence
from lensfold.likelihood.halos import HaloLikelihood
from lensfold.likelihood.shear import ShearData
from lensfold.model.halo_prior import HaloPrior
from lensfold.optics.grid import Grid
from lensfold.runtime.arrays import Floats
from lensfold.runtime.executor import Runner, task_generator

_DRAWS = 1000
_BATCH = 50


@dataclass(frozen=True)
class Clump:
    """The heaviest halo centred in an aperture, in those draws that have one (the paper's Sect. 3.3)."""

    probability: float
    draws: dict[str, Floats]  # by parameter


@dataclass(frozen=True, eq=False)
class HaloMap(MassMap):
    """`halos` holds the posterior draws behind the map, each with a row of values for each halo."""

    prior: HaloPrior
    evidence: Evidence
    halos: list[Floats]

    @property
    def parameter_names(self) -> list[str]:
        """What the first columns of `halos` are."""
        return [parameter.name for parameter in self.prior.halo.profiles[0].parameters]

    def aperture_masses(self, x: float, y: float, radius: float) -> Floats:
        """Exactly, from the deflection around the circle."""
        means = [
            self.prior.lens(values).mean_convergence(x, y, radius, np.array([self.data.weight]))
            for values in self.halos
        ]
        return np.pi * radius**2 * self.critical_density * np.array(means)

    def clump(self, x: float, y: float, radius: float) -> Clump:
        """Halos are interchangeable, so they are picked by place and never by number."""
        names, chosen = self.parameter_names, []
        for values in self.halos:
            inside = values[np.hypot(values[:, names.index("x")] - x, values[:, names.index("y")] - y) < radius]
            if len(inside):
                chosen.append(inside[inside[:, 0].argmax(), : len(names)])  # mass or sigma comes first
        return Clump(
            len(chosen) / len(self.halos), dict(zip(names, np.reshape(chosen, (-1, len(names))).T, strict=True))
        )

    def _believable(self, peak: Peak, radius: float) -> bool:
        return self.clump(peak.x, peak.y, radius).probability > 0.5


def _batch_sums(
    likelihood: HaloLikelihood, grid: Grid, task: tuple[list[Floats], int]
) -> tuple[Floats, Floats, Floats]:
    """For some draws: the sums of the convergence and its square, the maps to keep, and those maps' summed shapes."""
    (halos, kept), data = task, likelihood.data
    sums, maps, shapes = (
        np.zeros((2, *grid.shape)),
        np.empty((kept, *grid.shape), np.float32),
        np.zeros((2, len(data.catalogue))),
    )
    for k, values in enumerate(halos):
        lens = likelihood.prior.lens(values)
        kappa = grid.mean_convergence(lens, data.weight)
        sums += [kappa, kappa**2]
        if k < kept:
            maps[k] = kappa
            shapes += data.terms_of(lens)[1:3]
    return sums, maps, shapes  # type: ignore[return-value]


def average_map(
    likelihood: HaloLikelihood, evidence: Evidence, odds: dict[int, float], grid: Grid, seed: int, runner: Runner
) -> HaloMap:
    """The map from draws whose number of halos has these probabilities."""
    generator, halos = task_generator(seed, 0), []
    for n in generator.choice(list(odds), _DRAWS, p=list(odds.values())):
        halos.append(likelihood.prior.values(generator.choice(evidence.draws[n])))
    kept = draws_to_keep(grid)
    tasks = [(halos[k : k + _BATCH], int(np.clip(kept - k, 0, _BATCH))) for k in range(0, _DRAWS, _BATCH)]
    sums, maps, shapes = zip(*runner.map(partial(_batch_sums, likelihood, grid), tasks, "Mapping"), strict=True)
    mean, square = np.sum(sums, axis=0) / _DRAWS
    error = np.sqrt(np.maximum(square - mean**2, 0))
    return HaloMap(
        likelihood.data,
        grid,
        mean,
        error,
        np.concatenate(maps),
        np.sum(shapes, axis=0) / kept,
        likelihood.prior,
        evidence,
        halos,
    )


def halo_map(
    data: ShearData, prior: HaloPrior, counts: range, error: float, grid: Grid, seed: int, runner: Runner
) -> HaloMap:
    """Find the evidence for each number of halos in `counts`, and average over them."""
    likelihood = HaloLikelihood(data, prior)
    evidence = estimate_evidence(likelihood, counts, error, seed, runner)
    return average_map(likelihood, evidence, evidence.probabilities, grid, seed, runner)
