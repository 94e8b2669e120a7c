"""External shear and convergence: psi = (r^2 / 2) (kappa - gamma cos 2 phi).

phi is measured from `angle`, which therefore points at the mass that would cause the shear. The amplitudes
are those felt by a source at `z_source`, or at D_ls/D_s = 1 without that option.
"""

from lensfold.cosmology.plane import INVERSE_WEIGHT
from lensfold.profiles.base import ANGLE, FIXED_X, FIXED_Y, Parameter, Profile
from lensfold.profiles.tile import POTENTIAL, add_rotated, along_axes, major_axis
from lensfold.runtime.arrays import Pointer

_GAMMA = Parameter("gamma", "", (-10, 10), (0, 0.5), 0.03)
_KAPPA = Parameter("kappa", "", (-10, 10), (-0.3, 0.3), 0.0, omitted="fixed")


def _kernel(values: Pointer, size: int, table: Pointer, tile: Pointer, count: int, with_potential: int) -> None:
    gamma, kappa, x, y = values[0] * values[5], values[2] * values[5], values[3], values[4]
    cos, sin = major_axis(values[1])
    along, across = kappa - gamma, kappa + gamma
    for i in range(count):
        u, v = along_axes(tile, i, x, y, cos, sin)
        add_rotated(tile, i, cos, sin, (along * u, across * v, along, across, 0.0))
        tile[POTENTIAL + i] += 0.5 * (along * u * u + across * v * v)


SHEAR = Profile(
    "shear",
    (_GAMMA, ANGLE, _KAPPA, FIXED_X, FIXED_Y),
    _kernel,
    {"z_source": None},
    (INVERSE_WEIGHT,),
    oriented="gamma",
)
