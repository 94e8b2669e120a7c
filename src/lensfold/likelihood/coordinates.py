"""From a model's parameters to the optimiser's coordinates, and back.

The model's free parameters come first. Each source's redshift follows, held if it is fixed, as the D_ls/D_s that it
gives the nearest plane at the model's start.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lensfold.cosmology.distances import redshift_at, redshift_table
from lensfold.cosmology.plane import Plane
from lensfold.inference.space import Space
from lensfold.likelihood.geometry import Geometry, geometry, place_planes
from lensfold.likelihood.lens_priors import lens_priors
from lensfold.model.model import Model
from lensfold.model.parameters import ModelParameter
from lensfold.model.priors import LOGARITHM, PLAIN, redshift_guess
from lensfold.optics.fields import PackedLens
from lensfold.optics.lens import Lens
from lensfold.runtime.arrays import Floats, Integers
from lensfold.runtime.compilation import entry, inner, shared

_LINEAR, _LOG, _AXIS_RATIO = range(3)
_KINDS = {"linear": _LINEAR, "angle": _LINEAR, "log": _LOG, "axis_ratio": _AXIS_RATIO}


class Assignment(NamedTuple):
    """How coordinates set the lens's values: a column for each free or tied parameter."""

    links: Integers  # rows of its slot, its coordinate and the kind of transform
    factors: Floats


@shared
def value_of(kind: int, u: Any) -> Any:
    """A parameter from its coordinate, but for a constant factor."""
    return np.exp(u) if kind == _LOG else (1 - u) / (1 + u) if kind == _AXIS_RATIO else u


@shared
def log_value_slope(kind: int, u: float) -> float:
    """The log of the size of its derivative."""
    return u if kind == _LOG else math.log(2 / (1 + u) ** 2) if kind == _AXIS_RATIO else 0.0


def _coordinate_of(kind: int, value: Any) -> Any:
    return np.log(value) if kind == _LOG else value_of(kind, value)


@inner
def assign(assignment: Assignment, point: Floats, values: Floats) -> None:
    """Write the parameters at `point` into a model's values."""
    for k in range(len(assignment.factors)):
        value = value_of(assignment.links[2, k], point[assignment.links[1, k]])
        values[assignment.links[0, k]] = assignment.factors[k] * value


@entry
def _decode(assignment: Assignment, points: Floats, values: Floats, table: Floats, redshifts: Floats) -> None:
    for k in range(len(points)):
        assign(assignment, points[k], values[k])
        for s, weight in enumerate(points[k, points.shape[1] - redshifts.shape[1] :]):
            redshifts[k, s] = redshift_at(table, weight)[0]


@entry
def _place_planes(geometry: Geometry, lens: PackedLens) -> None:
    place_planes(geometry, lens)


@dataclass(frozen=True)
class _Axis:
    """One free parameter as a coordinate."""

    kind: int
    factor: float
    start: float
    lower: float
    upper: float
    scale: float
    usual_scale: float  # before the prior narrows it


class Coordinates:
    """The optimiser's view of one model."""

    def __init__(self, model: Model) -> None:
        self.model, self.free = model, model.free_parameters
        self.n_lens, plane = len(self.free), model.lens.plane
        self.index = {parameter.name: j for j, parameter in enumerate(self.free)}
        self.axes = axes = [self._axis(parameter) for parameter in self.free]
        varying = [(p, self.index[p.leader or name]) for name, p in model.parameters.items() if model.varies(name)]
        links = np.array([(p.slot, j, axes[j].kind) for p, j in varying], dtype=np.int64).reshape(-1, 3)
        self.assignment = Assignment(links.T.copy(), np.array([p.ratio * axes[j].factor for p, j in varying], float))
        self.priors, self.geometry = lens_priors(model, self.period), geometry(model)

        names = [source.name for source in model.catalogue.sources]
        keys = ([f"sources.{name}.{axis}" for axis in "xyz"] for name in names)
        slots = [[model.slot(key) if key in model.parameters else -1 for key in row] for row in keys]
        self.source_slots = np.array(slots, np.int64).reshape(-1, 3)
        # For each coordinate, the sources that alone depend on it; none if the lens does.
        self.owners = np.vstack([np.zeros((self.n_lens, len(names)), bool), np.eye(len(names), dtype=bool)])
        for parameter, j in varying:
            if parameter.source and all(other.source for other, k in varying if k == j):
                self.owners[j, names.index(parameter.source)] = True
        self.positional = np.array(
            [bool(p.source) and p.definition.name != "z" for p in self.free] + [False] * len(names)
        )

        self.table = redshift_table(plane.cosmology, plane.redshift)
        guesses = [(redshift_guess(prior, plane.redshift), prior.lower, prior.upper) for prior in model.redshifts]
        redshifts = np.reshape(guesses, (-1, 3)).T
        self.unknown_redshift = np.isnan([prior.start for prior in model.redshifts])
        # Rows of the mean and the inverse sigma, which is zero for a source without a Gaussian prior.
        self.redshift_priors = np.array(
            [(g[0], 1 / g[1]) if (g := p.gaussian) else (0.0, 0.0) for p in model.redshifts]
        ).reshape(-1, 2)
        lens_rows = np.array([(a.start, a.lower, a.upper, a.scale, a.usual_scale) for a in axes]).reshape(-1, 5).T
        source_rows = np.vstack([plane.weight(redshifts), np.full((2, len(model.redshifts)), 0.1)])
        start, lower, upper, scale, self.usual_scale = np.hstack([lens_rows, source_rows]).copy(order="C")
        self.start = np.clip(start, lower, upper)
        self.space = Space(lower, upper, scale, self._pair_up(lower, upper, scale))
        # Coordinates whose every change recomputes a whole catalogue of galaxies.
        self.costly = np.zeros(len(start), bool)
        self.costly[: self.n_lens] = [p.owner in model.members and not p.definition.power for p in self.free]
        # The slots of x and y of each cusp in the nearest plane that a fit can move.
        moving = [
            (model.slot(f"{name}.x"), model.slot(f"{name}.y"))
            for k, name in enumerate(model.spec.components)
            if (model.varies(f"{name}.x") or model.varies(f"{name}.y"))
            and not model.lens.homes[k]
            and len(model.lens.own_cusps(k))
        ]
        self.moving_cusps = np.array(moving, np.int64).reshape(-1, 2)

    def period(self, parameter: ModelParameter) -> float:
        """The degrees after which an angle repeats; 0 for any other parameter."""
        if parameter.definition.scale != "angle":
            return 0.0
        component = self.model.spec.components[parameter.owner]
        profile = self.model.lens.profiles[list(self.model.spec.components).index(parameter.owner)]
        return 360 / profile.symmetry(component.options)

    def _axis(self, parameter: ModelParameter) -> _Axis:
        definition, prior, period = parameter.definition, parameter.prior, self.period(parameter)
        kind = _LOG if prior.measure == LOGARITHM and definition.scale == "linear" else _KINDS[definition.scale]
        factor = period / (2 * math.pi) if period else 1.0

        def encode(value: float) -> float:
            return float(_coordinate_of(kind, value / factor))

        lower, upper = sorted(map(encode, (prior.lower, prior.upper)))
        if period and prior.upper - prior.lower >= period and not self._leads(parameter):
            lower, upper = -math.inf, math.inf
        usual = (
            1.0
            if period
            else 0.7
            if kind == _LOG
            else abs(encode(definition.prior[1]) - encode(definition.prior[0])) / 6
        )
        usual = (
            min(usual, 1.0 if parameter.source else 0.05)
            if parameter.source or definition.name == "redshift"
            else usual
        )
        scale = min(usual, (upper - lower) / 3)
        if prior.gaussian and kind == _LINEAR and prior.measure == PLAIN:
            scale = min(scale, 2 * prior.gaussian[1] / factor)
        return _Axis(kind, factor, encode(prior.start), lower, upper, scale, usual)

    def _leads(self, parameter: ModelParameter) -> bool:
        return parameter.name in self._leaders

    @cached_property
    def _leaders(self) -> set[str | None]:
        """The parameters that others are tied to, and both of those in a relation."""
        parameters = self.model.parameters.values()
        related = [(p.name, p.prior.relation.other) for p in parameters if p.prior.relation]
        return {p.leader for p in parameters}.union(*related)

    def _pair_up(self, lower: Floats, upper: Floats, scale: Floats) -> Integers:
        """Join each shape or amplitude that may pass through zero with its angle, if that turns freely."""
        partner = np.full(len(lower), -1, dtype=np.int64)
        for name, profile in zip(self.model.spec.components, self.model.lens.profiles, strict=True):
            radius, angle = self.index.get(f"{name}.{profile.oriented}"), self.index.get(f"{name}.angle")
            if radius is None or angle is None or upper[angle] < math.inf or self.axes[radius].kind == _LOG:
                continue
            plain = not any(self.free[j].prior.gaussian or self._leads(self.free[j]) for j in (radius, angle))
            if plain and -upper[radius] <= lower[radius] <= 1e-15:
                partner[radius], scale[angle] = angle, scale[radius]
        return partner

    def values(self, points: Floats) -> tuple[Floats, Floats]:
        """The model's values and the sources' redshifts, with a row for each point."""
        values = np.tile(self.model.values, (len(points), 1))
        redshifts = np.empty((len(points), len(self.source_slots)))
        _decode(self.assignment, np.ascontiguousarray(points), values, self.table, redshifts)
        tied = self.source_slots[:, 2] >= 0
        redshifts[:, tied] = values[:, self.source_slots[tied, 2]]
        return values, redshifts

    def decode(self, point: Floats) -> tuple[Lens, Floats]:
        """The lens and the source redshifts at a point."""
        (values,), (redshifts,) = self.values(point[None])
        model, lens = self.model, self.model.lens
        if model.free_geometry:
            _place_planes(self.geometry.private(), lens.packed()._replace(values=values))
            stated = {name: float(values[model.slot(f"cosmology.{name}")]) for name in model.spec.cosmology.parameters}
            cosmology = model.spec.cosmology.build(stated) if stated else lens.plane.cosmology
            lens = replace(lens, planes=tuple(Plane(z, cosmology) for z in values[self.geometry.redshifts].tolist()))
        return lens.with_values(values[: len(lens.values)]), redshifts

    def encode(self, parameters: Floats, redshifts: Floats) -> Floats:
        """The points for rows of the free parameters and of every source's redshift."""
        kinds, scaled = np.array([axis.kind for axis in self.axes]), parameters / [axis.factor for axis in self.axes]
        for kind in (_LOG, _AXIS_RATIO):
            scaled[:, kinds == kind] = _coordinate_of(kind, scaled[:, kinds == kind])
        points, free = np.hstack([scaled, 0 * redshifts]), (self.space.lower < self.space.upper)[self.n_lens :]
        points[:, self.n_lens :][:, free] = self.model.lens.plane.weight(redshifts[:, free])
        return np.clip(points, self.space.lower, self.space.upper)

    def named(self, points: Floats, about: Floats | None = None) -> tuple[dict[str, Floats], Floats]:
        """Every parameter by name, and the redshifts, at rows of points: within their priors.

        An angle that turns freely is given within its range, or within half a period of its value `about` a point.
        """
        named, priors = {}, self.model.redshifts
        values, redshifts = self.values(points)
        centres = {} if about is None else self.parameters(about)[0]
        for name, parameter in self.model.parameters.items():
            column, prior = values[:, parameter.slot], parameter.prior
            period = self.period(parameter) if prior.free and not self._leads(parameter) else 0.0
            if 0 < period <= prior.upper - prior.lower:
                origin = (
                    centres[name] - period / 2 if centres else prior.lower if prior.lower > -math.inf else -period / 2
                )
                named[name] = origin + (column - origin) % period
            else:
                named[name] = column if parameter.leader else np.minimum(np.maximum(column, prior.lower), prior.upper)
        limits = np.reshape([(prior.lower, prior.upper) for prior in priors], (-1, 2)).T
        return named, np.where(self.source_slots[:, 2] >= 0, redshifts, np.clip(redshifts, *limits))

    def parameters(self, point: Floats) -> tuple[dict[str, float], list[float]]:
        """The same at one point."""
        named, redshifts = self.named(point[None])
        return {name: float(column[0]) for name, column in named.items()}, redshifts[0].tolist()

    @cached_property
    def prior_precision(self) -> Floats:
        """Each coordinate's inverse variance from its range alone; very small where that is open."""
        width = np.minimum(self.space.upper - self.space.lower, 1e3 * self.space.scale)
        radii = np.flatnonzero(self.space.partner >= 0)
        width[radii] = width[self.space.partner[radii]] = math.sqrt(3) * self.space.upper[radii]
        with np.errstate(divide="ignore"):
            return 12 / width**2
