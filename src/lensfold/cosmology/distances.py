"""Distances in an expanding universe, and the lensing weight D_ls/D_s."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from lensfold.runtime.arrays import Floats
from lensfold.runtime.compilation import inlined

SPEED_OF_LIGHT = 299792.458  # km/s
GRAVITATIONAL_CONSTANT = 4.300917270036279e-9  # Mpc (km/s)^2 / Msun
ARCSECOND = np.pi / 648000  # radians
MEGAPARSEC = 3.0856775814913673e19  # km
MAX_REDSHIFT = 1100.0

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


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
        dark_energy = (1 - self.Om0 - self.Ok0) * (1 + z) ** (3 + 3 * self.w0)
        return np.sqrt(self.Om0 * (1 + z) ** 3 + self.Ok0 * (1 + z) ** 2 + dark_energy)


def angular_distance(cosmology: Expansion, z_near: float, z_far: ArrayLike) -> Floats:
    """Angular diameter distance in Mpc."""
    z_far = np.asarray(z_far, dtype=np.float64)
    # The integrand is nearly constant in t = (1 + z)^(-1/2).
    near, far = (1 + z_near) ** -0.5, (1 + z_far[..., None]) ** -0.5
    t = far + (near - far) * (_NODES + 1) / 2
    comoving = ((near - far) / (t**3 * cosmology.efunc(t**-2 - 1))) @ _WEIGHTS
    if curvature := np.sqrt(abs(cosmology.Ok0)):
        comoving = (np.sinh if cosmology.Ok0 > 0 else np.sin)(curvature * comoving) / curvature
    return SPEED_OF_LIGHT / cosmology.H0 * comoving / (1 + z_far)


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
def redshift_at(table: Floats, weight: float) -> tuple[float, float]:
    """The source redshift that has this lensing weight, and its derivative, by cubic interpolation."""
    low, high = 0, table.shape[1] - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if table[0, middle] <= weight else (low, middle)
    width = table[0, high] - table[0, low]
    t = (weight - table[0, low]) / width
    rise, first, last = table[1, high] - table[1, low], table[2, low] * width, table[2, high] * width
    square, cube = 3 * rise - 2 * first - last, first + last - 2 * rise
    return table[1, low] + t * (first + t * (square + t * cube)), (first + t * (2 * square + 3 * t * cube)) / width
