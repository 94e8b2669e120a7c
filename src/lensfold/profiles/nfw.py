"""The NFW halo with elliptical density: kappa is the round halo's at the radius sqrt(q u^2 + v^2 / q).

The round halo's convergence is an exact integral over cored steep ellipsoids, whose fields are algebraic
(Keeton and Kochanek 1998; Oguri 2021):

    (1 - F(x)) / (x^2 - 1) = integral over s of s^2 / (1 + s^2) (s^2 + x^2)^(-3/2)

The trapezoid rule in ln s converges exponentially, so its terms need no fitted coefficients.
"""

import math

import numpy as np

from lensfold.profiles.base import ANGLE, AXIS_RATIO, CENTRE_X, CENTRE_Y, Profile
from lensfold.profiles.elementary import log
from lensfold.profiles.halo import as_halo, nfw_cusp, nfw_scales
from lensfold.profiles.isothermal import denominator, elliptical_root
from lensfold.profiles.tile import POTENTIAL, Field, add_rotated, along_axes, major_axis
from lensfold.runtime.arrays import Pointer
from lensfold.runtime.compilation import inlined, inlined_sum

_TERMS, _STEP = 32, 0.6
_CORES = 2e-5 * np.exp(_STEP * np.arange(_TERMS))  # in scale radii
_WEIGHTS = _STEP * _CORES**2 / (1 + _CORES**2)  # each ellipsoid's share, over its core radius
_WEIGHTS[-1] /= 1 - math.exp(-2 * _STEP)  # all wider ellipsoids are uniform sheets


@inlined_sum
def _field(u: float, v: float, q: float) -> Field:
    slope_u = slope_v = bend = bend_uu = bend_vv = bend_uv = 0.0
    for k in range(_TERMS):
        s = _CORES[k]
        root = elliptical_root(u, v, q, s)
        total = denominator(u, v, q, s, root)
        inverse = 1 / (root * total)
        along, across = (root + q * q * s) * inverse, (root + s) * inverse
        curvature = _WEIGHTS[k] * s * inverse * (inverse * total) ** 2
        slope_u += _WEIGHTS[k] * along
        slope_v += _WEIGHTS[k] * across
        bend += curvature
        bend_uu += _WEIGHTS[k] * along * along
        bend_vv += _WEIGHTS[k] * across * across
        bend_uv += _WEIGHTS[k] * along * across
    return (
        u * slope_u,
        v * slope_v,
        slope_u - u * u * (q**4 * bend + 2 * bend_uu),
        slope_v - v * v * (bend + 2 * bend_vv),
        -u * v * (q * q * bend + 2 * bend_uv),
    )


@inlined
def _potential_term(u: float, v: float, q: float, k: int) -> float:
    s = _CORES[k]
    return 0.5 * _WEIGHTS[k] * log(denominator(u, v, q, s, elliptical_root(u, v, q, s)) / ((1 + q) * s) ** 2)


def _kernel(values: Pointer, size: int, table: Pointer, tile: Pointer, count: int, with_potential: int) -> None:
    radius, density = nfw_scales(values)
    x, y, q = values[2], values[3], values[4]
    cos, sin = major_axis(values[5])
    length, strength = radius / math.sqrt(q), density * q
    for i in range(count):
        u, v = along_axes(tile, i, x, y, cos / length, sin / length)
        alpha_u, alpha_v, psi_uu, psi_vv, psi_uv = _field(u, v, q)
        scale = strength * length
        field = scale * alpha_u, scale * alpha_v, strength * psi_uu, strength * psi_vv, strength * psi_uv
        add_rotated(tile, i, cos, sin, field)
    if with_potential:
        for k in range(_TERMS):
            for i in range(count):
                u, v = along_axes(tile, i, x, y, cos / length, sin / length)
                tile[POTENTIAL + i] += strength * length * length * _potential_term(u, v, q, k)


NFW = as_halo(Profile("nfw", (CENTRE_X, CENTRE_Y, AXIS_RATIO, ANGLE), _kernel, cusps=nfw_cusp))
