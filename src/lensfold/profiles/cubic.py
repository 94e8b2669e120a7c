"""Potentials of third order. u runs along `angle`, v across it, and `z_source` means what it does for a shear.

`flexion` is psi = amplitude u v^2: the third-order term of a distant isothermal sphere (Bernstein and Fischer 1999).
`fold` is psi = ((2 kappa - 1) u^2 + v^2) / 2 + gradient v^3 / 6, whose critical curve is the line v = 0.
"""

from lensfold.cosmology.plane import INVERSE_WEIGHT
from lensfold.profiles.base import ANGLE, FIXED_X, FIXED_Y, Options, Parameter, Profile
from lensfold.profiles.tile import POTENTIAL, add_rotated, along_axes, major_axis
from lensfold.runtime.arrays import Pointer

_AMPLITUDE = Parameter("amplitude", "1/arcsec", (-1e3, 1e3), (0, 0.01), 1e-4, power=1)
_GRADIENT = Parameter("gradient", "1/arcsec", (-1e3, 1e3), (-0.2, 0.2), 0.02)
_KAPPA = Parameter("kappa", "", (-10, 10), (0, 1), 0.5)


def _kernel(values: Pointer, size: int, table: Pointer, tile: Pointer, count: int, with_potential: int) -> None:
    x, y, scale, fold = values[2], values[3], values[size - 1], size > 5
    cos, sin = major_axis(values[1])
    uu, vv = (scale * (2 * values[4] - 1), scale) if fold else (0.0, 0.0)
    uvv, vvv = (0.0, scale * values[0] / 6) if fold else (scale * values[0], 0.0)
    for i in range(count):
        u, v = along_axes(tile, i, x, y, cos, sin)
        across = vv + 2 * uvv * u
        add_rotated(
            tile, i, cos, sin, (uu * u + uvv * v * v, (across + 3 * vvv * v) * v, uu, across + 6 * vvv * v, 2 * uvv * v)
        )
        tile[POTENTIAL + i] += 0.5 * (uu * u * u + across * v * v) + vvv * v * v * v


def _once(options: Options) -> int:
    return 1


def _cubic(name: str, first: Parameter, *others: Parameter) -> Profile:
    parameters, oriented = (first, ANGLE, FIXED_X, FIXED_Y, *others), first.name * bool(first.power)
    return Profile(name, parameters, _kernel, {"z_source": None}, (INVERSE_WEIGHT,), oriented=oriented, symmetry=_once)


FLEXION, FOLD = _cubic("flexion", _AMPLITUDE), _cubic("fold", _GRADIENT, _KAPPA)
