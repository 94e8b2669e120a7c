"""The search for the best fit: many starts, of which the promising ones are run to convergence."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np

from lensfold.likelihood.matching import fit_images
from lensfold.likelihood.objective import Objective, Solution
from lensfold.likelihood.positions import LINEAR, SOURCE_PLANE
from lensfold.runtime.arrays import Floats, Mask
from lensfold.runtime.defaults import Likelihood
from lensfold.runtime.executor import SERIAL, Runner

RIVAL = 25.0  # a minimum this far above the best in chi2 is of no account
_SCOUTING_TOLERANCE = 1e-4
_SCOUTING_STEPS = 80
_FINALISTS = 4
_MOST_RECOVERIES = 4  # sources
_ON_A_CUSP = 0.1  # sigma


def random_starts(objective: Objective, count: int, generator: np.random.Generator) -> list[Floats]:
    """Points scattered about the model's own start, by varying amounts, and reflected into the bounds."""
    coordinates, space = objective.coordinates, objective.coordinates.space
    starts = []
    for _ in range(count):
        scatter = generator.uniform(0.3, 1.5) * space.scale * generator.normal(size=len(space.scale))
        angles = space.partner[space.partner >= 0]
        scatter[angles] = generator.uniform(-np.pi, np.pi, len(angles))
        point = coordinates.start + scatter * objective.lens_coordinates
        point = np.where(point < space.lower, 2 * space.lower - point, point)
        point = np.where(point > space.upper, 2 * space.upper - point, point)
        starts.append(np.clip(point, space.lower, space.upper))
    return starts


def on_a_cusp(objective: Objective, points: Floats, positions: Floats, used: Mask) -> Mask:
    """For each of some points, whether the fit has moved a cusp onto one of the images in use.

    The magnification matrix vanishes there, and with it that image's linear residual. It is a false minimum.
    """
    cusps = objective.coordinates.values(points)[0][:, objective.coordinates.moving_cusps]
    squares = ((positions[..., None, :, used] - cusps[..., None]) ** 2).sum(axis=2)
    return np.asarray((squares < (_ON_A_CUSP * objective.catalogue.sigma[used]) ** 2).any(axis=(1, 2)))


def _on_a_cusp(objective: Objective, solution: Solution) -> bool:
    return bool(on_a_cusp(objective, solution.point[None], objective.positions, solution.matched)[0])


def _scout(objective: Objective, sources: Mask, start: tuple[Floats, bool]) -> Solution:
    point, rough = start
    briefly = partial(objective.minimise, sources=sources, max_steps=_SCOUTING_STEPS)
    if not rough:
        return briefly(point, LINEAR)
    if sources.any():
        point = briefly(point, SOURCE_PLANE, held=objective.coordinates.costly, tolerance=1e-2).point
    return replace(
        briefly(point, LINEAR, tolerance=_SCOUTING_TOLERANCE / (1 + objective.n_galaxies / 25)), converged=False
    )


def linear_minima(
    objective: Objective, sources: Mask, near: Sequence[Floats], rough: Sequence[Floats], runner: Runner = SERIAL
) -> list[Solution]:
    """The best distinct, converged minima of the `linear` likelihood, lowest first.

    Starts that are `near` a minimum descend directly. `rough` ones go by way of the source plane, where
    critical curves put up no barriers.
    """
    starts = [(point, False) for point in near] + [(point, True) for point in rough]
    scouts = runner.map(partial(_scout, objective, sources), starts, "Fitting")
    finalists: list[Solution] = []
    seen: list[Solution] = []
    for scout in sorted(scouts, key=lambda solution: solution.chi2):
        hopeless = finalists and scout.chi2 > finalists[0].chi2 + 20 + 0.5 * strong_chi2(objective, finalists[0])
        if hopeless or scout.chi2 == np.inf or len(finalists) == _FINALISTS:
            break
        if any(same_minimum(objective, scout, other) for other in seen) or _on_a_cusp(objective, scout):
            continue
        solution = scout if scout.converged else objective.minimise(scout.point, LINEAR, sources)
        new = not any(same_minimum(objective, solution, other) for other in finalists)
        if new and solution.converged and (solution is scout or not _on_a_cusp(objective, solution)):
            finalists.append(solution)
        seen += [scout, solution]
    return sorted(finalists, key=lambda solution: solution.chi2)


def same_minimum(objective: Objective, one: Solution, other: Solution) -> bool:
    """Whether two solutions predict the same images, whatever their components' order or angles' turns."""
    difference = abs(one.offsets - other.offsets) / objective.catalogue.sigma
    return not (difference > 0.03).any() and abs(one.chi2 - other.chi2) < 2e-3 * (1 + strong_chi2(objective, one))


def strong_chi2(objective: Objective, solution: Solution) -> float:
    """All but the shapes' share."""
    shapes = int(solution.rows[objective.sections["shapes"]].sum())
    return float(np.sum(solution.linear.residuals[:-shapes] ** 2)) if shapes else solution.chi2


def polished(objective: Objective, sources: Mask, likelihood: Likelihood, minimum: Solution) -> Solution:
    """The minimum under `likelihood` that a `linear` one leads to."""
    if likelihood == "linear" or not sources.any():
        return minimum
    return fit_images(objective, minimum.point, sources, offsets=minimum.offsets, verify=False)


def lowest(solutions: Iterable[Solution]) -> Solution | None:
    """Of those that converged."""
    return min((solution for solution in solutions if solution.converged), key=attrgetter("chi2"), default=None)


def with_lacking_images(objective: Objective, sources: Mask, solution: Solution) -> Solution:
    """An `image` solution with more of its missing images, if a lens nearby has them and fits better.

    A missing image exerts no pull. A `linear` fit that insists on it makes a lens that has an image just there.
    """
    owner, held = objective.catalogue.source_index, np.ones(len(solution.point), bool)
    for source in np.unique(owner[sources[owner] & ~solution.matched])[:_MOST_RECOVERIES].tolist():
        own = owner == source
        for images in (own & ~solution.matched, own):
            if solution.matched[own].all():
                break
            forced = objective.insisting(images, 10).minimise(
                solution.point, LINEAR, sources, max_steps=_SCOUTING_STEPS, tolerance=_SCOUTING_TOLERANCE
            )
            tried = fit_images(objective, forced.point, objective.only(source), held=held, offsets=forced.offsets)
            if tried.matched.sum() > solution.matched[own].sum():
                offsets = np.where(own, tried.offsets, solution.offsets)
                found = fit_images(objective, forced.point, sources, offsets=offsets, verify=False)
                solution = lowest([solution, found]) or solution
    return solution
