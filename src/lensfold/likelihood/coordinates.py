"""From a model's parameters to the optimiser's coordinates, and back.

The free lens parameters come first. Each source's D_ls/D_s follows, held if its redshift is fixed.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lensfold.cosmology.distances import redshift_at, redshift_table
from lensfold.inference.space import Space
from lensfold.model.model import Model, ModelParameter
from lensfold.optics.lens import Lens
from lensfold.runtime.arrays import Floats, Integers
from lensfold.runtime.compilation import entry, inner

_LINEAR, _LOG, _AXIS_RATIO = range(3)
_KINDS = {"linear": _LINEAR, "angle": _LINEAR, "log": _LOG, "axis_ratio": _AXIS_RATIO}


class Assignment(NamedTuple):
    """How coordinates set the lens's values: a column for each free or tied parameter."""

    links: Integers  # rows of its slot, its coordinate and the kind of transform
    factors: Floats


class Gaussians(NamedTuple):
    """The Gaussian priors on lens parameters."""

    slots: Integers
    shapes: Floats  # rows of mean, sigma, period (0 if none) and whether it is in log10


@inner
def assign(assignment: Assignment, point: Floats, values: Floats) -> None:
    """Write the parameters at `point` into a lens's values."""
    for k in range(len(assignment.factors)):
        u, kind = point[assignment.links[1, k]], assignment.links[2, k]
        value = math.exp(u) if kind == _LOG else (1 - u) / (1 + u) if kind == _AXIS_RATIO else u
        values[assignment.links[0, k]] = assignment.factors[k] * value


@inner
def gaussian_residual(gaussians: Gaussians, k: int, values: Floats) -> float:
    """How many sigma a parameter is from its prior's mean."""
    value, period = values[gaussians.slots[k]], gaussians.shapes[k, 2]
    offset = (math.log10(value) if gaussians.shapes[k, 3] else value) - gaussians.shapes[k, 0]
    return float((offset - period * math.floor(offset / period + 0.5) if period else offset) / gaussians.shapes[k, 1])


@entry
def _decode(assignment: Assignment, point: Floats, values: Floats, table: Floats, redshifts: Floats) -> None:
    assign(assignment, point, values)
    for s in range(len(redshifts)):
        redshifts[s] = redshift_at(table, point[len(point) - len(redshifts) + s])[0]


@dataclass(frozen=True)
class _Axis:
    """One free lens parameter as a coordinate."""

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
        axes = [self._axis(parameter) for parameter in self.free]
        followers = [
            (p, self.index[p.leader or p.name]) for p in model.parameters.values() if (p.leader or p.name) in self.index
        ]
        links = np.array([(p.slot, j, axes[j].kind) for p, j in followers], dtype=np.int64).reshape(-1, 3)
        self.assignment = Assignment(links.T.copy(), np.array([p.ratio * axes[j].factor for p, j in followers]))
        self.gaussians = self._gaussians()

        self.table = redshift_table(plane.cosmology, plane.redshift)
        redshifts = np.array([(prior.start, prior.lower, prior.upper) for prior in model.redshifts]).T
        self.unknown_redshift = np.isnan(redshifts[0])
        guess = np.clip(max(2.5, 2 * plane.redshift), redshifts[1], redshifts[2])
        redshifts[0] = np.where(self.unknown_redshift, guess, redshifts[0])
        # Rows of the mean and the inverse sigma, which is zero for a source without a Gaussian prior.
        self.redshift_priors = np.array(
            [(g[0], 1 / g[1]) if (g := p.gaussian) else (0.0, 0.0) for p in model.redshifts]
        )
        lens_rows = np.array([(a.start, a.lower, a.upper, a.scale, a.usual_scale) for a in axes]).reshape(-1, 5).T
        source_rows = np.vstack([plane.weight(redshifts), np.full((2, len(model.redshifts)), 0.1)])
        start, lower, upper, scale, self.usual_scale = np.hstack([lens_rows, source_rows]).copy(order="C")
        self.start = np.clip(start, lower, upper)
        self.space = Space(lower, upper, scale, self._pair_up(lower, upper, scale))
        # Coordinates whose every change recomputes a whole catalogue of galaxies.
        self.costly = np.zeros(len(start), bool)
        self.costly[: self.n_lens] = [p.component in model.members and not p.definition.power for p in self.free]
        # The rows of the lens's cusps that a fit can move.
        self.moving_cusps = (self.decode(self.start + 1e-3 * scale)[0].cusps != self.decode(self.start)[0].cusps)[
            :, :2
        ].any(axis=1)

    def period(self, parameter: ModelParameter) -> float:
        """The degrees after which an angle repeats; 0 for any other parameter."""
        if parameter.definition.scale != "angle":
            return 0.0
        names = list(self.model.spec.components)
        profile = self.model.lens.profiles[names.index(parameter.component)]
        return 360 / profile.symmetry(self.model.spec.components[parameter.component].options)

    def _axis(self, parameter: ModelParameter) -> _Axis:
        definition, prior, period = parameter.definition, parameter.prior, self.period(parameter)
        kind = _LOG if prior.log_uniform and definition.scale == "linear" else _KINDS[definition.scale]
        factor = period / (2 * math.pi) if period else 1.0

        def encode(value: float) -> float:
            return (
                math.log(value)
                if kind == _LOG
                else (1 - value) / (1 + value)
                if kind == _AXIS_RATIO
                else value / factor
            )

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
        scale = min(usual, (upper - lower) / 3)
        if prior.gaussian and kind == _LINEAR and not prior.log_gaussian:
            scale = min(scale, 2 * prior.gaussian[1] / factor)
        return _Axis(kind, factor, encode(prior.start), lower, upper, scale, usual)

    def _leads(self, parameter: ModelParameter) -> bool:
        return any(other.leader == parameter.name for other in self.model.parameters.values())

    def _pair_up(self, lower: Floats, upper: Floats, scale: Floats) -> Integers:
        """Join each shape or amplitude that may pass through zero with its angle, if that turns freely."""
        partner = np.full(len(lower), -1, dtype=np.int64)
        for name, profile in zip(self.model.spec.components, self.model.lens.profiles, strict=True):
            radius, angle = self.index.get(f"{name}.{profile.oriented}"), self.index.get(f"{name}.angle")
            if radius is None or angle is None or upper[angle] < math.inf or self.free[radius].prior.log_uniform:
                continue
            plain = not any(self.free[j].prior.gaussian or self._leads(self.free[j]) for j in (radius, angle))
            if plain and -upper[radius] <= lower[radius] <= 0:
                partner[radius], scale[angle] = angle, scale[radius]
        return partner

    def _gaussians(self) -> Gaussians:
        stated = [(p, p.prior.gaussian) for p in self.model.parameters.values() if p.prior.gaussian]
        shapes = [(*gaussian, self.period(p), p.prior.log_gaussian) for p, gaussian in stated]
        return Gaussians(np.array([p.slot for p, _ in stated], dtype=np.int64), np.array(shapes, float).reshape(-1, 4))

    def decode(self, point: Floats) -> tuple[Lens, Floats]:
        """The lens and the source redshifts at a point."""
        values, redshifts = self.model.lens.values.copy(), np.empty(len(self.model.redshifts))
        _decode(self.assignment, point, values, self.table, redshifts)
        return self.model.lens.with_values(values), redshifts

    def parameters(self, point: Floats) -> tuple[dict[str, float], list[float]]:
        """Every lens parameter by name, and the redshifts: within their priors, with angles in their range."""
        lens, redshifts = self.decode(point)
        values = {}
        for name, parameter in self.model.parameters.items():
            value, prior = float(lens.values[parameter.slot]), parameter.prior
            if prior.free and (period := self.period(parameter)) and not self._leads(parameter):
                origin = prior.lower if prior.lower > -math.inf else -period / 2
                value = origin + (value - origin) % period if prior.upper - prior.lower >= period else value
            values[name] = value if parameter.leader else min(max(value, prior.lower), prior.upper)
        priors = self.model.redshifts
        return values, [min(max(z, p.lower), p.upper) for z, p in zip(redshifts.tolist(), priors, strict=True)]

    def prior_precision(self) -> Floats:
        """Each coordinate's inverse variance from its range alone; very small where that is open."""
        width = np.minimum(self.space.upper - self.space.lower, 1e3 * self.space.scale)
        radii = np.flatnonzero(self.space.partner >= 0)
        width[radii] = width[self.space.partner[radii]] = math.sqrt(3) * self.space.upper[radii]
        with np.errstate(divide="ignore"):
            return 12 / width**2
