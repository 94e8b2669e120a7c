"""Fits and jackknives of many realisations of the noise at once.

Each step is one compiled call for the whole batch, from starts that are already close. A realisation that fails,
or whose images could be paired otherwise, goes the careful way of a real catalogue.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lensfold.analysis.held_out import catalogue_weight, held_in_placing, predict
from lensfold.analysis.minima import lowest, on_a_cusp, with_lacking_images
from lensfold.likelihood.matching import fit_images
from lensfold.likelihood.objective import Objective, Solution, Solutions
from lensfold.likelihood.positions import IMAGE, LINEAR
from lensfold.runtime.arrays import Floats, Mask
from lensfold.runtime.defaults import HeldOutRedshift, Likelihood, Placement
from lensfold.runtime.errors import ConvergenceError

_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Refits:
    """A row for each realisation. One that did not converge has an infinite chi2."""

    points: Floats
    chi2: Floats
    offsets: Floats


def _poor(scaled: Floats) -> Mask:
    """The realisations in which one image fits far worse than chance allows, and than the others."""
    costs = (scaled**2).sum(axis=1)
    return np.asarray(costs.max(axis=1) > 20 * np.maximum(np.median(costs, axis=1), 1))


@dataclass(frozen=True)
class Realisations:
    """A model, with a row of `noise` for each realisation of its data."""

    objective: Objective
    likelihood: Likelihood
    noise: Floats

    def _doubtful(self, found: Solutions, sources: Mask, paired: Floats | None = None) -> Mask:
        """The realisations in which an image was lost, or lies halfway to another of its source.

        An image that has stayed near offsets that were already `paired` with care is not in doubt.
        """
        catalogue, lengths = self.objective.catalogue, np.hypot(found.offsets[:, 0], found.offsets[:, 1])
        safe = lengths < 0.5 * np.minimum(catalogue.sibling_distances, self.objective.match_radius)
        if paired is not None:
            safe |= np.linalg.norm(found.offsets - paired, axis=1) < 0.5 * catalogue.sigma
        return ~found.converged | ~safe[:, sources[catalogue.source_index]].all(axis=1)

    def _carefully(self, k: int, sources: Mask, point: Floats, start: Floats, offsets: Floats | None) -> Solution:
        """One realisation's exact fit. A whole fit, which has no `offsets`, also tries to regain lost images."""
        objective = self.objective.with_noise(self.noise[k])
        if offsets is not None:
            return fit_images(objective, point, sources, offsets=offsets[k], verify=False, paired=True)
        noiseless = self.objective.positions - objective.positions  # where the start has its images
        found = [
            fit_images(objective, point, sources, verify=False),
            fit_images(objective, start, sources, offsets=noiseless, verify=False),
        ]
        return with_lacking_images(objective, sources, lowest(found) or found[0])

    def fit(self, starts: Sequence[Floats], sources: Mask, offsets: Floats | None = None) -> Refits:
        """The best from these starts, each a point or a row of them. Exact images are followed from `offsets`."""
        objective, count, sigma = self.objective, len(self.noise), self.objective.catalogue.sigma
        options = {"noise": self.noise, "tolerance": _TOLERANCE}
        exact = self.likelihood == "image" and sources.any()
        observed = objective.positions + self.noise[:, : 2 * len(sigma)].reshape(count, -1, 2).mT * sigma
        best = Refits(
            np.zeros((count, len(objective.coordinates.start))), np.full(count, np.inf), np.zeros_like(observed)
        )
        for start in (np.broadcast_to(start, best.points.shape) for start in starts):
            points, estimate = start, offsets
            if not exact or offsets is None:
                found = objective.minimise_many(points, LINEAR, sources, **options)  # type: ignore[arg-type]
                points, estimate = found.points, found.offsets
                found.converged[on_a_cusp(objective, points, observed, sources[objective.catalogue.source_index])] = (
                    False
                )
            if exact:
                estimate = np.nan_to_num(np.asarray(estimate))
                found = objective.minimise_many(points, IMAGE, sources, offsets=estimate, **options)  # type: ignore[arg-type]
                doubtful = self._doubtful(found, sources, offsets)
                if offsets is None:
                    doubtful |= _poor(found.offsets / sigma)
                for k in np.flatnonzero(doubtful).tolist():
                    one = self._carefully(k, sources, points[k], start[k], offsets)
                    found.points[k] = one.point
                    found.chi2[k] = one.chi2
                    found.offsets[k] = one.offsets
                    found.converged[k] = one.converged
            better = found.converged & (found.chi2 < best.chi2)
            best.points[better] = found.points[better]
            best.chi2[better] = found.chi2[better]
            best.offsets[better] = found.offsets[better]
        return best

    def held_out(
        self, fits: Refits, folds: Sequence[Sequence[int]], placement: Placement, redshift: HeldOutRedshift
    ) -> Floats:
        """Every image's offset while it is held out: NaN if it is unmatched, or its fold failed."""
        objective, offsets = self.objective, np.full_like(fits.offsets, np.nan)
        for fold in folds:
            kept = objective.all_sources.copy()
            kept[fold] = False
            refits = self.fit([fits.points], kept, fits.offsets)
            valid = (refits.chi2 < np.inf) & (fits.chi2 < np.inf)
            for s in fold:
                own, only, points = objective.catalogue.slices[s], objective.only(s), refits.points.copy()
                points[:, objective.n_lens + s] = catalogue_weight(objective, s, self.noise)
                held = held_in_placing(objective, s, kept, redshift)
                options = {"held": held, "noise": self.noise, "alone": True, "tolerance": _TOLERANCE}
                found = objective.minimise_many(points, LINEAR, only, **options)  # type: ignore[arg-type]
                found = objective.minimise_many(found.points, IMAGE, only, **options)  # type: ignore[arg-type]
                offsets[valid, :, own] = found.offsets[valid, :, own]
                for k in np.flatnonzero(valid & (self._doubtful(found, only) | (placement == "mean"))):
                    try:
                        one = predict(
                            objective.with_noise(self.noise[k]), refits.points[k], s, kept, placement, redshift
                        )
                        offsets[k, :, own] = one.offsets
                    except ConvergenceError:
                        offsets[k, :, own] = np.nan
        return offsets


def widths(scaled: Floats) -> Floats:
    """The standard deviation of each realisation's matched offsets over sigma; NaN if it has none."""
    values = scaled.reshape(len(scaled), -1)
    matched = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        mean, square = (np.nansum(values**power, axis=1) / matched.sum(axis=1) for power in (1, 2))
        return np.sqrt(square - mean**2)
