"""The NFW halo with elliptical potential: psi is the round halo's (Bartelmann 1996) at an elliptical radius.

With `radius = "geometric"` that radius is sqrt(q u^2 + v^2 / q) (Meneghetti et al. 2003). With "quadratic" it
is sqrt((1 - e) u^2 + (1 + e) v^2), where e = (1 - q^2) / (1 + q^2) (Golse and Kneib 2002).
"""

import math
from dataclasses import replace

from lensfold.cosmology.plane import Plane
from lensfold.profiles.base import ANGLE, AXIS_RATIO, CENTRE_X, CENTRE_Y, Options, Profile
from lensfold.profiles.elementary import fit_atan_ratio, halve_angle, log, polynomial, rational
from lensfold.profiles.nfw import CONCENTRATION, MASS, halo_constants, halo_cusp, halo_scales
from lensfold.profiles.tile import POTENTIAL, TINY_AREA, add_rotated, along_axes, major_axis
from lensfold.runtime.arrays import Pointer
from lensfold.runtime.compilation import inlined
from lensfold.runtime.errors import InputError, unknown

_ATAN_RATIO = fit_atan_ratio(1.09, 3)
_RADII = ("geometric", "quadratic")
_NEAR_SCALE_RADIUS = tuple((-1) ** k / (2 * k + 3) for k in reversed(range(9)))


@inlined
def round_halo(square: float) -> tuple[float, float, float]:
    """Potential, mean convergence inside and convergence, at x^2 = square, over 4 rho_s r_s / Sigma_crit."""
    w = square - 1
    root = math.sqrt(abs(w))
    log_half = 0.5 * log(0.25 * square)
    # Inside the scale radius, F = (excess - ln(x / 2)) / root. Written so, nothing cancels at small x.
    deficit = square / (1 + root)
    excess = log(0.5 + 0.5 * root) if square > 1e-4 else -deficit * (0.5 + deficit * (0.125 + deficit / 24))
    first, reduced = halve_angle(abs(w))
    second, reduced = halve_angle(reduced)
    f = first * second * rational(_ATAN_RATIO, reduced) if w > 0 else (excess - log_half) / root
    near = abs(w) < 0.05
    twice_kappa = polynomial(_NEAR_SCALE_RADIUS, w) if near else (1 - f) / w
    f = 1 - w * twice_kappa if near else f
    deep = w <= -0.05
    enclosed = (excess - deficit * log_half) / root if deep else f + log_half
    potential = excess * (log_half - 0.5 * excess) if deep else 0.5 * (w * f * f + log_half * log_half)
    return potential, enclosed / square, 0.5 * twice_kappa


def _kernel(values: Pointer, size: int, tile: Pointer, count: int, with_potential: int) -> None:
    radius, density = halo_scales(values[0], values[1], values[6], values[7])
    x, y, q, quadratic = values[2], values[3], values[4], values[8]
    cos, sin = major_axis(values[5])
    across = 2 / (1 + q * q) if quadratic else 1 / q
    along = q * q * across
    for i in range(count):
        u, v = along_axes(tile, i, x, y, cos / radius, sin / radius)
        du, dv = along * u, across * v
        square = du * u + dv * v + TINY_AREA
        potential, mean, kappa = round_halo(square)
        slope, bend = density * mean, 2 * density * (kappa - mean) / square
        psi_uu, psi_vv = slope * along + bend * du * du, slope * across + bend * dv * dv
        add_rotated(tile, i, cos, sin, (radius * slope * du, radius * slope * dv, psi_uu, psi_vv, bend * du * dv))
        tile[POTENTIAL + i] += density * radius * radius * potential


def _constants(plane: Plane, options: Options) -> list[float]:
    if options["radius"] not in _RADII:
        raise InputError(unknown("radius", str(options["radius"]), _RADII))
    return [*halo_constants(plane, options), _RADII.index(options["radius"])]


NFW_POTENTIAL = Profile(
    "nfw_potential",
    (MASS, CONCENTRATION, CENTRE_X, CENTRE_Y, replace(AXIS_RATIO, prior=(0.6, 1), start=0.85), ANGLE),
    _kernel,
    {"mass_definition": "200c", "radius": "geometric"},
    _constants,
    halo_cusp,
)
