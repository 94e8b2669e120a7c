"""The point mass: psi = theta_E^2 ln r."""

import numpy as np

from lensfold.cosmology.plane import EINSTEIN_AREA
from lensfold.profiles.base import CENTRE_X, CENTRE_Y, Parameter, Profile
from lensfold.profiles.elementary import log
from lensfold.profiles.tile import POTENTIAL, TINY_AREA, add_rotated, along_axes
from lensfold.runtime.arrays import Floats, Pointer

_MASS = Parameter("mass", "solMass", (1e-6, 1e18), (1e9, 1e14), 1e12, scale="log", power=1)


def _kernel(values: Pointer, size: int, table: Pointer, tile: Pointer, count: int, with_potential: int) -> None:
    area, x, y = values[0] * values[3], values[1], values[2]
    for i in range(count):
        u, v = along_axes(tile, i, x, y, 1.0, 0.0)
        square = u * u + v * v + TINY_AREA
        slope = area / square
        bend = slope / square
        stretch = bend * (v * v - u * u)
        add_rotated(tile, i, 1.0, 0.0, (slope * u, slope * v, stretch, -stretch, -2 * bend * u * v))
        tile[POTENTIAL + i] += 0.5 * area * log(square)


def _cusps(values: Floats) -> Floats:
    return np.array([[values[1], values[2], np.inf]])


POINT_MASS = Profile("point_mass", (_MASS, CENTRE_X, CENTRE_Y), _kernel, scales=(EINSTEIN_AREA,), cusps=_cusps)
