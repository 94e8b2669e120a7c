"""The dual pseudo-isothermal ellipsoid, or pseudo-Jaffe profile: an isothermal ellipsoid less a wider one.

kappa = (b / 2) N [(core^2 + R^2)^(-1/2) - (truncation^2 + R^2)^(-1/2)], where R^2 = q u^2 + v^2 / q and
b = 4 pi (sigma / c)^2. `dpie` has N = truncation / (truncation - core), which makes sigma the central
dispersion (Limousin et al. 2005). `pseudo_jaffe` has N = 1 (Keeton 2001).
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from lensfold.profiles.base import ANGLE, AXIS_RATIO, CENTRE_X, CENTRE_Y, Parameter, Profile
from lensfold.profiles.elementary import FLATTEST
from lensfold.profiles.isothermal import (
    CORE,
    EINSTEIN_RADIUS,
    ISOTHERMAL,
    SIGMA,
    core_potential,
    deflection,
    elliptical_root,
    hessian,
)
from lensfold.profiles.tile import POTENTIAL, SCRATCH, add_deflection, add_hessian, along_axes, major_axis
from lensfold.runtime.arrays import Pointer
from lensfold.runtime.compilation import inner
from lensfold.runtime.errors import InputError

TRUNCATION = Parameter("truncation", "arcsec", (1e-4, 1e6), (1, 1000), 200.0, omitted="error", scale="log")

_U, _V, _NEAR, _FAR, _TANGENT_U, _TANGENT_V, *FREE_SCRATCH = SCRATCH


@inner
def add_dpie(
    tile: Pointer,
    count: int,
    with_potential: int,
    frame: tuple[float, float, float, float],
    q: float,
    strength: float,
    s: float,
    a: float,
) -> None:
    """Add one ellipsoid.

    `frame` is its centre and major axis, `strength` is b N sqrt(q), and s and a are the semi-major axes of
    its core and truncation.
    """
    x, y, cos, sin = frame
    # Three short loops overlap their roots and divisions better than one long one: 25% faster.
    for i in range(count):
        u, v = along_axes(tile, i, x, y, cos, sin)
        tile[_U + i], tile[_V + i] = u, v
        tile[_NEAR + i], tile[_FAR + i] = elliptical_root(u, v, q, s), elliptical_root(u, v, q, a)
    for i in range(count):
        u, v, near, far = tile[_U + i], tile[_V + i], tile[_NEAR + i], tile[_FAR + i]
        # The subtraction formulae of tan and tanh merge the two ellipsoids' inverse functions.
        near_u, far_u, near_v, far_v = near + s, far + a, near + q * q * s, far + q * q * a
        tile[_TANGENT_U + i] = u * (far_u - near_u) / (near_u * far_u + (1 - q * q) * (u * u))
        tile[_TANGENT_V + i] = v * (far_v - near_v) / (near_v * far_v - (1 - q * q) * (v * v))
        one, other = hessian(u, v, q, s, near, strength), hessian(u, v, q, a, far, strength)
        add_hessian(tile, i, cos, sin, one[0] - other[0], one[1] - other[1], one[2] - other[2])
    if q >= FLATTEST and not with_potential:
        for i in range(count):
            alpha_u, alpha_v = deflection(tile[_TANGENT_U + i], tile[_TANGENT_V + i], q, False)
            add_deflection(tile, i, strength * cos, strength * sin, alpha_u, alpha_v)
        return
    for i in range(count):
        u, v = tile[_U + i], tile[_V + i]
        alpha_u, alpha_v = deflection(tile[_TANGENT_U + i], tile[_TANGENT_V + i], q, True)
        add_deflection(tile, i, strength * cos, strength * sin, alpha_u, alpha_v)
        cores = core_potential(u, v, q, s) - core_potential(u, v, q, a)
        tile[POTENTIAL + i] += strength * (u * alpha_u + v * alpha_v + cores)


def _kernel(values: Pointer, size: int, tile: Pointer, count: int, with_potential: int) -> None:
    sigma, core, x, y, q = values[0], values[1], values[2], values[3], values[4]
    cos, sin = major_axis(values[5])
    truncation, central = values[6], values[7]
    # A core beyond the truncation is no mass distribution: NaN turns the optimiser back.
    norm = truncation / (truncation - central * core) if truncation > core else math.nan
    root_q = math.sqrt(q)
    strength = EINSTEIN_RADIUS * sigma * sigma * norm * root_q
    add_dpie(tile, count, with_potential, (x, y, cos, sin), q, strength, core / root_q, truncation / root_q)


def check_radii(parameters: Mapping[str, float]) -> None:
    """Refuse a core that is not inside the truncation."""
    if parameters["core"] >= parameters["truncation"]:
        raise InputError(
            f"the core, {parameters['core']:g}, must be less than the truncation, {parameters['truncation']:g}"
        )


DPIE = Profile(
    "dpie",
    (SIGMA, CORE, CENTRE_X, CENTRE_Y, AXIS_RATIO, ANGLE, TRUNCATION),
    _kernel,
    constants=lambda plane, options: [1.0],
    cusps=ISOTHERMAL.cusps,
    check=check_radii,
)
PSEUDO_JAFFE = replace(DPIE, name="pseudo_jaffe", constants=lambda plane, options: [0.0])
