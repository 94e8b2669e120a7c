"""A multipole of order m: psi = -(amplitude / m) r^slope cos m phi, with r in arcsec.

phi is measured from `angle`. Order 2 with slope 2 is an external shear, and `z_source` means what it does there.
"""

import math
from operator import itemgetter

from lensfold.cosmology.plane import INVERSE_WEIGHT
from lensfold.profiles.base import ANGLE, FIXED_X, FIXED_Y, Options, Parameter, Profile
from lensfold.profiles.elementary import exp, log
from lensfold.profiles.tile import POTENTIAL, SCRATCH, TINY_AREA, add_rotated, along_axes, major_axis
from lensfold.runtime.arrays import Pointer
from lensfold.runtime.errors import InputError

MAX_ORDER = 1000
_COSINE, _SINE = SCRATCH[:2]

_AMPLITUDE = Parameter("amplitude", "", (-1e3, 1e3), (0, 0.2), 0.005, power=1)
_SLOPE = Parameter("slope", "", (-10, 10), (1, 3), 2.0, omitted="fixed")


def _kernel(values: Pointer, size: int, table: Pointer, tile: Pointer, count: int, with_potential: int) -> None:
    n, x, y, m = values[2], values[3], values[4], values[6]
    strength = -values[0] * values[5] / m
    cos, sin = major_axis(values[1])
    # The scratch rows build up cos(m phi) and sin(m phi), one complex product at a time.
    for i in range(count):
        tile[_COSINE + i], tile[_SINE + i] = 1.0, 0.0
    for _ in range(int(m)):
        for i in range(count):
            u, v = along_axes(tile, i, x, y, cos, sin)
            inverse = 1 / math.sqrt(u * u + v * v + TINY_AREA)
            real, imaginary = inverse * tile[_COSINE + i], inverse * tile[_SINE + i]
            tile[_COSINE + i], tile[_SINE + i] = real * u - imaginary * v, real * v + imaginary * u
    for i in range(count):
        dx, dy = along_axes(tile, i, x, y, 1.0, 0.0)
        square = dx * dx + dy * dy + TINY_AREA
        r = math.sqrt(square)
        scale = strength * exp((0.5 * n - 1) * log(square))
        even, odd = scale * tile[_COSINE + i], -m * scale * tile[_SINE + i]
        radial_and_tangential = n * r * even, r * odd, n * (n - 1) * even, (n - m * m) * even, (n - 1) * odd
        add_rotated(tile, i, dx / r, dy / r, radial_and_tangential)
        tile[POTENTIAL + i] += square * even


def _constants(options: Options) -> list[float]:
    order = options["order"]
    if isinstance(order, bool) or order not in range(1, MAX_ORDER + 1):
        raise InputError(f"a multipole needs an order, a whole number from 1 to {MAX_ORDER}; got {order!r}")
    return [order]


MULTIPOLE = Profile(
    "multipole",
    (_AMPLITUDE, ANGLE, _SLOPE, FIXED_X, FIXED_Y),
    _kernel,
    {"order": None, "z_source": None},
    (INVERSE_WEIGHT,),
    _constants,
    oriented="amplitude",
    symmetry=itemgetter("order"),
)
