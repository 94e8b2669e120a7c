"""A lens with definite parameters, and what it does to light."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lensfold.cosmology.plane import Plane
from lensfold.optics.fields import FIELD_ROWS, PackedLens, empty_tile, fill_field
from lensfold.optics.mesh import BASE_NODES
from lensfold.optics.solver import ImageFinder
from lensfold.profiles.base import Profile
from lensfold.runtime.arrays import Floats, Integers, floats
from lensfold.runtime.errors import InputError
from lensfold.runtime.executor import SERIAL, Runner

_CHUNK = 16384  # points in one task


@dataclass(frozen=True)
class Field:
    """The lens's effect at some points, for one source redshift. Angles are in arcsec, with +x west."""

    alpha_x: Floats
    alpha_y: Floats
    psi_xx: Floats
    psi_yy: Floats
    psi_xy: Floats
    potential: Floats | None = None

    @property
    def kappa(self) -> Floats:
        """The convergence."""
        return (self.psi_xx + self.psi_yy) / 2

    @property
    def gamma1(self) -> Floats:
        """The shear along x."""
        return (self.psi_xx - self.psi_yy) / 2

    @property
    def gamma2(self) -> Floats:
        """The shear along the diagonal x = y."""
        return self.psi_xy

    @property
    def determinant(self) -> Floats:
        """The inverse magnification, which is zero on critical curves."""
        return (1 - self.psi_xx) * (1 - self.psi_yy) - self.psi_xy**2

    @property
    def magnification(self) -> Floats:
        """Negative where the parity is reversed."""
        with np.errstate(divide="ignore"):
            return 1 / self.determinant


@dataclass(frozen=True)
class Images:
    """The images of one source, in order of arrival. Delays are in days after the first."""

    x: Floats
    y: Floats
    magnification: Floats
    delay: Floats

    @property
    def parity(self) -> Integers:
        """+1, or -1 for a mirrored image."""
        return np.sign(self.magnification).astype(np.int64)

    def __len__(self) -> int:
        return len(self.x)


@dataclass(frozen=True)
class CriticalCurve:
    """A critical curve and its caustic, each as rows of x and y."""

    curve: Floats
    caustic: Floats


@dataclass(frozen=True, eq=False)
class Lens:
    """A sum of components in one plane. `Model.lens` and a result's `lens` give one."""

    plane: Plane
    profiles: tuple[Profile, ...]
    bounds: Integers  # component k owns values[bounds[k]:bounds[k + 1]]
    values: Floats

    @classmethod
    def build(cls, plane: Plane, components: Iterable[tuple[Profile, Mapping[str, Any]]]) -> "Lens":
        """From pairs of a profile and its parameters and options by name. Those left out take their defaults."""
        profiles, blocks = [], []
        for profile, settings in components:
            parameters = [settings.get(parameter.name, parameter.start) for parameter in profile.parameters]
            profiles.append(profile)
            blocks.append(np.concatenate([parameters, profile.constants(plane, {**profile.options, **settings})]))
        return cls(plane, tuple(profiles), np.cumsum([0, *map(len, blocks)]), floats(np.concatenate(blocks)))

    def with_values(self, values: Floats) -> "Lens":
        """The same components with other parameters."""
        return replace(self, values=values)

    def packed(self) -> PackedLens:
        """A private copy for compiled code."""
        kernels = np.array([profile.address for profile in self.profiles], dtype=np.int64)
        return PackedLens(kernels, self.bounds, self.values.copy(), empty_tile())

    @cached_property
    def cusps(self) -> Floats:
        """A row (x, y, largest deflection) for each narrow peak."""
        blocks = zip(self.profiles, self.bounds, self.bounds[1:], strict=False)
        return np.vstack([np.empty((0, 3)), *(profile.cusps(self.values[a:b]) for profile, a, b in blocks)])

    def finder(self, landmarks: Floats) -> ImageFinder:
        """A solver of the lens equation, to be reused for many sources."""
        return ImageFinder(self.packed(), self.cusps, landmarks)

    def weighted_field(
        self, x: ArrayLike, y: ArrayLike, weight: ArrayLike, potential: bool = False, runner: Runner = SERIAL
    ) -> Field:
        """The field for sources of a given D_ls/D_s."""
        x, y, weight = np.broadcast_arrays(x, y, weight)
        points = floats([x.ravel(), y.ravel()])
        chunks = [(self, points[:, i : i + _CHUNK], potential) for i in range(0, max(x.size, 1), _CHUNK)]
        rows = np.hstack((runner if len(chunks) > 1 else SERIAL).map(_field_of_chunk, chunks))
        rows *= weight.ravel()
        return Field(*rows.reshape(len(rows), *x.shape))

    def field(
        self, x: ArrayLike, y: ArrayLike, z_source: ArrayLike, potential: bool = False, runner: Runner = SERIAL
    ) -> Field:
        """Deflection, Hessian and, if asked for, potential. A source in front of the lens feels none."""
        return self.weighted_field(x, y, self.plane.weight(z_source), potential, runner)

    def describe_images(self, points: Floats, source: ArrayLike, weight: float) -> Images:
        """Magnifications and delays of a source's images, sorted by arrival."""
        field = self.weighted_field(points[0], points[1], weight, potential=True)
        fermat = 0.5 * ((points - np.reshape(source, (2, 1))) ** 2).sum(axis=0) - field.potential
        order = np.argsort(fermat)
        delay = (fermat[order] - fermat[order[:1]]) * self.plane.delay_days(weight)
        return Images(points[0, order], points[1, order], field.magnification[order], delay)

    def images(self, x: float, y: float, z_source: float) -> Images:
        """Every image of a point source."""
        if not np.isfinite([x, y, z_source]).all():
            raise InputError(f"a source needs a finite position and redshift, not ({x}, {y}) at z = {z_source}")
        source, weight = floats([[x], [y]]), float(self.plane.weight(z_source))
        if weight == 0:
            return Images(source[0], source[1], np.ones(1), np.zeros(1))
        return self.describe_images(self.finder(source)(x, y, weight), source, weight)

    def critical_curves(
        self,
        z_source: float,
        extent: tuple[float, float, float, float] | None = None,
        pixels: int = 600,
        runner: Runner = SERIAL,
    ) -> list[CriticalCurve]:
        """The critical curves within `extent` (x from, x to, y from, y to), or all of them, with their caustics.

        They are traced on a grid of `pixels` a side, which misses curves smaller than a pixel.
        """
        from contourpy import contour_generator

        weight = float(self.plane.weight(z_source))
        if extent is None:
            finder = self.finder(self.cusps[:, :2].T if len(self.cusps) else np.zeros((2, 1)))
            x, y = finder.enclosing_mesh(floats([*finder.centre, weight])).points[:, :BASE_NODES]
            extent = x[0], x[-1], y[0], y[-1]
        x, y = np.meshgrid(np.linspace(*extent[:2], pixels), np.linspace(*extent[2:], pixels))
        determinant = self.weighted_field(x, y, weight, runner=runner).determinant
        curves = []
        for line in contour_generator(x, y, determinant, line_type="Separate").lines(0.0):
            curve = floats(np.transpose(line))  # type: ignore[arg-type]
            field = self.weighted_field(curve[0], curve[1], weight)
            curves.append(CriticalCurve(curve, curve - [field.alpha_x, field.alpha_y]))
        return curves


def _field_of_chunk(chunk: tuple[Lens, Floats, bool]) -> Floats:
    lens, points, potential = chunk
    rows = np.empty((FIELD_ROWS + potential, points.shape[1]))
    fill_field(lens.packed(), floats(points), rows)
    return rows
