"""The round profiles that come with lensfold. x is the radius over the scale radius, or over `size`."""

import numpy as np
from scipy.special import gammaincinv, gammaln

from lensfold.profiles.base import Parameter
from lensfold.profiles.radial import (
    CENTRAL_KAPPA,
    DISPERSION,
    EINSTEIN_RING,
    HALO,
    LIKE_NFW,
    SLOPED_HALO,
    TOTAL_MASS,
    TRUNCATED_NFW,
    Radial,
)
from lensfold.profiles.radial_table import projected
from lensfold.runtime.arrays import Floats


def _generalised_nfw(x: Floats, slope: float) -> Floats:
    return x**-slope * (1 + x) ** (slope - 3)


def _truncated_nfw(x: Floats, truncation: float) -> Floats:
    """Baltz, Marshall and Oguri (2009)."""
    return 1 / (x * (1 + x) ** 2 * (1 + (x / truncation) ** 2) ** 2)


def _cored_nfw(x: Floats, core: float) -> Floats:
    return 1 / ((core + x) * (1 + x) ** 2)


def _einasto(x: Floats, alpha: float) -> Floats:
    return np.exp(-2 / alpha * (x**alpha - 1))


def _hernquist(x: Floats, _: float) -> Floats:
    """The convergence for a unit total mass."""
    return projected(lambda r, _: 2 / (r * (1 + r) ** 3), x, 0.0)


def _sersic(x: Floats, index: float) -> Floats:
    """The same, with half of the mass within x = 1."""
    b = gammaincinv(2 * index, 0.5)
    return np.asarray(np.exp(2 * index * np.log(b) - gammaln(2 * index + 1) - b * x ** (1 / index)))


def _power_law(x: Floats, slope: float) -> Floats:
    return (3 - slope) / 2 * x ** (1 - slope)


def _gaussian(x: Floats, _: float) -> Floats:
    return np.exp(-x * x / 2)


def _isothermal(x: Floats, _: float) -> Floats:
    return 0.5 / x


_INNER_SLOPE = Parameter("inner_slope", "", (0, 1.99), (0, 1.9), 1.0)
_TRUNCATION = Parameter("truncation_ratio", "", (1e-3, 1e3), (0.1, 10), 2.0, scale="log")
_CORE = Parameter("core_ratio", "", (0, 100), (0, 1), 0.05)
_ALPHA = Parameter("alpha", "", (0.02, 1), (0.1, 0.5), 0.2)
_INDEX = Parameter("index", "", (0.25, 20), (0.5, 8), 4.0)
_SLOPE = Parameter("slope", "", (1.01, 2.95), (1.2, 2.6), 2.0)

LAWS = (
    Radial("generalised_nfw", SLOPED_HALO, density=_generalised_nfw, shape=_INNER_SLOPE, pivot=2.5),
    Radial("truncated_nfw", TRUNCATED_NFW, density=_truncated_nfw, shape=_TRUNCATION, limits=(1e-3, 1e5)),
    Radial("cored_nfw", LIKE_NFW, density=_cored_nfw, shape=_CORE, pivot=-1e-5),
    Radial("einasto", HALO, density=_einasto, shape=_ALPHA),
    Radial("hernquist", TOTAL_MASS, _hernquist),
    Radial("sersic", TOTAL_MASS, _sersic, shape=_INDEX),
    Radial("power_law", EINSTEIN_RING, _power_law, shape=_SLOPE, pivot=3.0),
    Radial("gaussian", CENTRAL_KAPPA, _gaussian),
)
ISOTHERMAL_POTENTIAL = Radial("isothermal", DISPERSION, _isothermal).profiles()[1]
