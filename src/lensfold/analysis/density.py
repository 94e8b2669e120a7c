"""A model's likelihood and prior as plain functions, for other samplers."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lensfold.analysis.posterior import redshift_name
from lensfold.likelihood.objective import Objective
from lensfold.likelihood.positions import IMAGE, LINEAR
from lensfold.likelihood.posterior import log_peak_likelihood, proper_priors
from lensfold.model.model import Model
from lensfold.model.parameters import source_reach
from lensfold.model.priors import log_measure_slope, measured
from lensfold.runtime.arrays import Floats
from lensfold.runtime.defaults import Likelihood
from lensfold.runtime.errors import InputError


class Density:
    """Functions of the free parameters, in the order of `names`. Each takes one set of them, or a row for each of many.

    Each source is at its best position or, if `marginal`, integrated over a square of the source plane.
    """

    def __init__(self, model: Model, likelihood: Likelihood, marginal: bool) -> None:
        self._objective = Objective(model)
        self._mode = IMAGE if likelihood == "image" else LINEAR
        self._marginal = marginal
        own = model.own_redshifts(range(len(model.redshifts)))
        self.names = [parameter.name for parameter in model.free_parameters] + [redshift_name(name) for name in own]
        self._priors, self._sources = proper_priors(self._objective.coordinates), [s for _, s in own.values()]
        self._lower, self._upper = np.reshape([(prior.lower, prior.upper) for prior in self._priors], (-1, 2)).T

    @cached_property
    def start(self) -> Floats:
        """The model's own first guess."""
        named, redshifts = self._objective.coordinates.parameters(self._objective.coordinates.start)
        found = [named[name] for name in self.names[: self._objective.n_lens]] + [redshifts[s] for s in self._sources]
        turned = self._lower + (found - self._lower) % (self._upper - self._lower)
        return np.where((self._lower <= found) & (found <= self._upper), found, turned)

    def _rows(self, values: ArrayLike) -> Floats:
        if np.shape(values)[-1:] != (len(self.names),):
            raise InputError(f"needs {len(self.names)} values, for {', '.join(self.names)}")
        return np.array(values, np.float64, ndmin=2)

    def prior_transform(self, unit: ArrayLike) -> Floats:
        """From uniform numbers in 0 to 1, to parameters drawn from the prior."""
        columns = [prior.quantile(column) for prior, column in zip(self._priors, self._rows(unit).T, strict=True)]
        return np.transpose(columns).reshape(np.shape(unit))

    def log_prior(self, values: ArrayLike) -> Floats:
        """The log of the normalised prior density."""
        rows = self._rows(values)
        inside = ((self._lower <= rows) & (rows <= self._upper)).all(axis=1)
        rows[~inside], total = self.start, -self._gaussian_chi2(np.where(inside[:, None], rows, self.start)) / 2
        for prior, column in zip(self._priors, rows.T, strict=True):
            total += log_measure_slope(prior.measure, column) if prior.measure else 0.0
        return np.where(inside, total - self._log_volume, -np.inf).reshape(np.shape(values)[:-1])[()]

    def log_likelihood(self, values: ArrayLike) -> Floats:
        """Minus infinity outside the prior's range, and where an image cannot be followed from its observed place."""
        objective, rows = self._objective, self._rows(values)
        inside = ((self._lower <= rows) & (rows <= self._upper)).all(axis=1)
        rows[~inside] = self.start
        redshifts = np.tile(self._redshifts, (len(rows), 1))
        redshifts[:, self._sources] = rows[:, objective.n_lens :]
        points = objective.coordinates.encode(rows[:, : objective.n_lens], redshifts)
        found = objective.minimise_many(points, self._mode, objective.all_sources, max_steps=0)
        total = (
            self._peak
            - (found.chi2 - self._gaussian_chi2(rows)) / 2
            + (found.source_volumes if self._marginal else 0.0)
        )
        return np.where(inside & found.converged, total, -np.inf).reshape(np.shape(values)[:-1])[()]

    def _gaussian_chi2(self, rows: Floats) -> Floats:
        total = np.zeros(len(rows))
        for prior, column in zip(self._priors, rows.T, strict=True):
            if prior.gaussian:
                total += ((measured(prior.measure, column) - prior.gaussian[0]) / prior.gaussian[1]) ** 2
        return total

    @cached_property
    def _redshifts(self) -> Floats:
        return self._objective.coordinates.decode(self._objective.coordinates.start)[1]

    @cached_property
    def _log_volume(self) -> float:
        return sum(prior.log_volume for prior in self._priors)

    @cached_property
    def _peak(self) -> float:
        placed = int((self._objective.coordinates.source_slots[:, 0] < 0).sum()) * self._marginal
        area = 2 * placed * float(np.log(2 * source_reach(self._objective.catalogue))) if placed else 0.0
        return log_peak_likelihood(self._objective) - area
