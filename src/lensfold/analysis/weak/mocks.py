"""Simulated shear catalogues."""

import numpy as np

from lensfold.data.shear import ShearCatalogue
from lensfold.optics.grid import Complexes, ConvergenceMap
from lensfold.optics.lens import Lens
from lensfold.runtime.arrays import Floats
from lensfold.runtime.errors import InputError, check_range


def reduced_shear(lens: Lens | ConvergenceMap, positions: Floats, z_source: float | Floats) -> Complexes:
    """g = gamma / (1 - kappa). A map is already scaled to its sources, so it takes no redshift into account."""
    if isinstance(lens, Lens):
        field = lens.field(positions[0], positions[1], z_source)
        return np.asarray((field.gamma1 + 1j * field.gamma2) / (1 - field.kappa), np.complex128)
    left, right, bottom, top = lens.grid.extent
    if (positions < [[left], [bottom]]).any() or (positions > [[right], [top]]).any():
        raise InputError("the field is larger than the convergence map")
    kappa, shear = lens.at(positions)
    return shear / (1 - kappa)


def mock_shear(
    lens: Lens | ConvergenceMap,
    z_source: float | Floats,
    generator: np.random.Generator,
    *,
    count: int = 720,
    side: float = 180.0,
    sigma_intrinsic: float = 0.25,
    sigma_obs: float = 0.2,
) -> ShearCatalogue:
    """`count` galaxies spread over a square about the origin, at one redshift or at one each.

    Each has a Gaussian intrinsic ellipticity below 1, which is lensed exactly before measurement noise is added.
    """
    check_range("sigma_intrinsic", sigma_intrinsic, 0, 0.5)
    positions = generator.uniform(-side / 2, side / 2, (2, count))
    g = reduced_shear(lens, positions, z_source)
    below_one = -np.expm1(-0.5 / sigma_intrinsic**2) if sigma_intrinsic else 0.0
    size = sigma_intrinsic * np.sqrt(-2 * np.log1p(-below_one * generator.random(count)))
    own = size * np.exp(2j * np.pi * generator.random(count))
    lensed = (own + g) / (1 + g.conj() * own)
    lensed = np.where(abs(g) > 1, 1 / np.where(abs(g) > 1, lensed, 1).conj(), lensed)
    shapes, ones = np.array([lensed.real, lensed.imag]) + generator.normal(0, sigma_obs, (2, count)), np.ones(count)
    return ShearCatalogue(positions, shapes, sigma_intrinsic**2 * ones, sigma_obs**2 * ones, z_source * ones)
