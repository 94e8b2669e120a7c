"""Scoring and minimising a model on any subset of its sources."""

from dataclasses import dataclass, replace

import numpy as np

from lensfold.inference.least_squares import Linearisation, linearisation, workspace
from lensfold.likelihood.component_cache import component_cache, parameter_powers
from lensfold.likelihood.coordinates import Coordinates
from lensfold.likelihood.positions import IMAGE, positions
from lensfold.likelihood.residuals import Terms, descend
from lensfold.model.model import Model
from lensfold.runtime.arrays import Floats, Mask

MATCH_RADIUS = 10.0  # arcsec, or this many sigma if that is more: no image is matched to one further away
TOLERANCE = 1e-8
_MAX_STEPS = 3000


@dataclass(frozen=True)
class Solution:
    """A point and its score. Arrays cover the whole catalogue, with NaN for what was left out or is missing."""

    point: Floats
    chi2: float
    offsets: Floats  # predicted less observed positions, as rows of x and y
    sources: Floats  # a row of x and y for each source
    converged: bool
    linear: Linearisation

    @property
    def matched(self) -> Mask:
        """The images that have a prediction."""
        return ~np.isnan(self.offsets[0])


class Objective:
    """chi2 of one model. It holds no state between calls, so threads can share it."""

    def __init__(self, model: Model) -> None:
        self.model, self.catalogue, self.coordinates = model, model.images, Coordinates(model)
        self.n_lens, self.n_sources = self.coordinates.n_lens, len(self.catalogue.sources)
        self.match_radius = MATCH_RADIUS * np.maximum(self.catalogue.sigma, 1.0)
        # A missing image costs as much as the worst match, so losing an image never lowers chi2.
        self.missing_cost = (self.match_radius / self.catalogue.sigma) ** 2
        self.all_sources = np.ones(self.n_sources, bool)
        self.lens_coordinates = np.arange(self.n_lens + self.n_sources) < self.n_lens
        self._observed = np.vstack([self.catalogue.positions, 1 / self.catalogue.sigma])
        self._powers = parameter_powers(model.lens)

    def only(self, source: int) -> Mask:
        """The mask of one source."""
        return np.arange(self.n_sources) == source

    def minimise(
        self,
        point: Floats,
        mode: int,
        sources: Mask,
        *,
        held: Mask | None = None,
        offsets: Floats | None = None,
        tolerance: float = TOLERANCE,
        max_steps: int = _MAX_STEPS,
    ) -> Solution:
        """Descend from `point`, using the images of `sources` and keeping the `held` coordinates still.

        In IMAGE mode the images are followed from `offsets`, where NaN marks one as missing, or else from the
        observed positions. If a source's images are lost, chi2 is infinite and its offsets are NaN.
        """
        coordinates, owner = self.coordinates, self.catalogue.source_index
        used, penalty = sources[owner], 0.0
        if mode == IMAGE and offsets is not None:
            missing = used & np.isnan(offsets[0])
            used, penalty = used & ~missing, float(self.missing_cost[missing].sum())
        observed, owner = np.ascontiguousarray(self._observed[:, used]), owner[used]
        n_images, point = len(owner), point.copy()

        still = np.concatenate([np.zeros(self.n_lens, bool), ~sources]) | (False if held is None else held)
        space = coordinates.space._replace(
            lower=np.where(still, point, coordinates.space.lower), upper=np.where(still, point, coordinates.space.upper)
        )
        data, following = positions(observed, np.searchsorted(owner, np.arange(self.n_sources + 1)))
        terms = Terms(
            mode,
            self.model.lens.packed(),
            space,
            coordinates.assignment,
            coordinates.gaussians,
            coordinates.redshift_priors * sources[:, None],
            coordinates.table,
            data,
            following,
            component_cache(self._powers, n_images),
            np.zeros((2, len(point))),
        )
        local = [
            np.repeat(owner, 2),
            np.arange(self.n_sources),
            np.full(len(coordinates.gaussians.slots), -1 - self.n_lens),
        ]
        linear = linearisation(self.n_lens, self.n_lens + np.concatenate(local))
        scaled = linear.residuals[: 2 * n_images].reshape(-1, 2).T
        if mode == IMAGE and offsets is not None:
            scaled[:] = offsets[:, used] * observed[2]
        chi2, _, converged = descend(terms, point, linear, workspace(linear, len(point)), tolerance, max_steps)

        placed = np.where((np.diff(data.first) > 0)[:, None], data.sources, np.nan)
        found = np.full(self.catalogue.positions.shape, np.nan)
        found[:, used] = np.where(np.isnan(placed[owner, 0]), np.nan, scaled / observed[2])
        return Solution(point, chi2 + penalty if chi2 < np.inf else np.inf, found, placed, converged, linear)

    def evaluate(self, point: Floats, mode: int, sources: Mask, offsets: Floats | None = None) -> Solution:
        """The score at `point`, with only the sources' positions at their best."""
        solution = self.minimise(point, mode, sources, offsets=offsets, max_steps=0)
        return replace(solution, converged=solution.chi2 < np.inf)

    def linearise(self, point: Floats, mode: int, sources: Mask, offsets: Floats | None = None) -> Linearisation:
        """The residuals at `point`, with their slopes."""
        return self.minimise(point, mode, sources, offsets=offsets, tolerance=np.inf).linear
