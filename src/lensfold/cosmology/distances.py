"""Distances in an expanding universe, and the lensing weight D_ls/D_s."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from lensfold.runtime.arrays import Floats
from lensfold.runtime.compilation import inlined, inner, shared

SPEED_OF_LIGHT = 299792.458  # km/s
GRAVITATIONAL_CONSTANT = 4.300917270036279e-9  # Mpc (km/s)^2 / Msun
ARCSECOND = np.pi / 648000  # radians
MEGAPARSEC = 3.0856775814913673e19  # km
MAX_REDSHIFT = 1100.0

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
_STEPS, _HALF_STEP = 65, 0.0075  # of a comoving table, in (1 + z)^(-1/2)


class Expansion(Protocol):
    """What lensfold needs of a cosmology."""

    @property
    def H0(self) -> float: ...
    @property
    def Om0(self) -> float: ...
    @property
    def Ok0(self) -> float: ...
    def efunc(self, z: Floats | float) -> Floats | float: ...
    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Cosmology:
    """Matter, curvature and dark energy with a constant equation of state. H0 is in km/s/Mpc."""

    H0: float = 70.0
    Om0: float = 0.3
    Ok0: float = 0.0
    w0: float = -1.0

    def efunc(self, z: Floats | float) -> Floats | float:
        """H(z) / H0."""
        return expansion_rate(z, self.Om0, self.Ok0, self.w0)


@shared
def expansion_rate(z: Any, matter: float, curvature: float, w0: float) -> Any:
    """H(z) / H0."""
    dark_energy = (1 - matter - curvature) * (1 + z) ** (3 + 3 * w0)
    return np.sqrt(matter * (1 + z) ** 3 + curvature * (1 + z) ** 2 + dark_energy)


@shared
def transverse(comoving: Any, curvature: float) -> Any:
    """The transverse distance for one along the line of sight, both in units of c / H0."""
    root = np.sqrt(abs(curvature))
    if curvature == 0:
        return comoving
    return np.sinh(root * comoving) / root if curvature > 0 else np.sin(root * comoving) / root


def angular_distance(cosmology: Expansion, z_near: float, z_far: ArrayLike) -> Floats:
    """Angular diameter distance in Mpc."""
    z_far = np.asarray(z_far, dtype=np.float64)
    # The integrand is nearly constant in t = (1 + z)^(-1/2).
    near, far = (1 + z_near) ** -0.5, (1 + z_far[..., None]) ** -0.5
    t = far + (near - far) * (_NODES + 1) / 2
    comoving = ((near - far) / (t**3 * cosmology.efunc(t**-2 - 1))) @ _WEIGHTS
    return np.asarray(SPEED_OF_LIGHT / cosmology.H0 * transverse(comoving, cosmology.Ok0) / (1 + z_far))


def lensing_weight(cosmology: Expansion, z_lens: float, z_source: ArrayLike) -> Floats:
    """D_ls / D_s, which is zero for a source in front of the lens."""
    z_source = np.maximum(np.asarray(z_source, dtype=np.float64), z_lens)
    return angular_distance(cosmology, z_lens, z_source) / angular_distance(cosmology, 0.0, z_source)


@lru_cache(maxsize=64)
def redshift_table(cosmology: Expansion, z_lens: float) -> Floats:
    """Rows of the lensing weight, the redshift and its slope, from which `redshift_at` interpolates."""
    z = np.geomspace(z_lens, 1.1 * MAX_REDSHIFT, 512)
    step = 1e-5 * z
    weight, ahead, further = lensing_weight(cosmology, z_lens, [z, z + step, z + 2 * step])
    return np.array([weight, z, 2 * step / (4 * ahead - 3 * weight - further)])


@inlined
def _cubic(t: float, rise: float, first: float, last: float) -> tuple[float, float]:
    """The cubic that climbs by `rise` from t = 0 to 1, with these slopes at its ends; and its slope."""
    square, cube = 3 * rise - 2 * first - last, first + last - 2 * rise
    return t * (first + t * (square + t * cube)), first + t * (2 * square + 3 * t * cube)


@inner
def redshift_at(table: Floats, weight: float) -> tuple[float, float]:
    """The source redshift that has this lensing weight, and its derivative, by cubic interpolation."""
    low, high = 0, table.shape[1] - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if table[0, middle] <= weight else (low, middle)
    width, rise = table[0, high] - table[0, low], table[1, high] - table[1, low]
    z, slope = _cubic((weight - table[0, low]) / width, rise, table[2, low] * width, table[2, high] * width)
    return table[1, low] + z, slope / width


def comoving_table(cosmology: Expansion) -> Floats:
    """Rows of redshifts and of H(z) / H0 at them, and one for `integrate_comoving` to fill."""
    z = (1 - _HALF_STEP * np.arange(2 * _STEPS + 1)) ** -2 - 1
    return np.array([z, cosmology.efunc(z), np.zeros(len(z))])


@inlined
def _comoving_slope(table: Floats, k: int) -> float:
    """For one whole step."""
    return float(4 * _HALF_STEP / (table[1, k] * (1 - _HALF_STEP * k) ** 3))


@inner
def integrate_comoving(table: Floats) -> None:
    """Fill in the distance at every second node, by Simpson's rule."""
    for k in range(0, 2 * _STEPS, 2):
        slopes = _comoving_slope(table, k) + 4 * _comoving_slope(table, k + 1) + _comoving_slope(table, k + 2)
        table[2, k + 2] = table[2, k] + slopes / 6


@inner
def comoving_at(table: Floats, z: float) -> tuple[float, float]:
    """The comoving distance in units of c / H0, and H(z) / H0."""
    t = 1 / np.sqrt(1 + z)
    at = (1 - t) / (2 * _HALF_STEP)
    k = 2 * min(max(int(at), 0), _STEPS - 1)
    rise, first, last = table[2, k + 2] - table[2, k], _comoving_slope(table, k), _comoving_slope(table, k + 2)
    distance, slope = _cubic(at - k // 2, rise, first, last)
    return table[2, k] + distance, 4 * _HALF_STEP / (slope * t**3)
