"""The block of points on which a profile's kernel works.

A kernel is `kernel(values, size, table, tile, count, with_potential)`. `values` holds `size` numbers: the
component's parameters in their declared order, then its constants. `table` is the profile's own, if it has one.
`tile` holds rows of WIDTH numbers at the offsets below. For the first `count` points, the kernel adds its field for
D_ls/D_s = 1 to the rows from ALPHA_X on. One array with fixed offsets lets the compiler see that rows never overlap.
"""

import math

from lensfold.runtime.arrays import Pointer
from lensfold.runtime.compilation import inlined

WIDTH = 128
LANES = 4  # `count` is a multiple of this, so that no point falls to a scalar loop
ROWS = 16
X, Y, ALPHA_X, ALPHA_Y, PSI_XX, PSI_YY, PSI_XY, POTENTIAL, *SCRATCH = range(0, ROWS * WIDTH, WIDTH)
SIGNATURE = "void(CPointer(float64), int64, CPointer(float64), CPointer(float64), int64, int64)"

TINY_AREA = 1e-24  # added to squared radii, to keep a profile finite at its very centre

Field = tuple[float, float, float, float, float]  # deflection, then the Hessian's two diagonal terms and the third


@inlined
def major_axis(angle: float) -> tuple[float, float]:
    """The unit vector at a position angle in degrees east of north, with +x west."""
    radians = angle * (math.pi / 180)
    return -math.sin(radians), math.cos(radians)


@inlined
def along_axes(tile: Pointer, i: int, x: float, y: float, cos: float, sin: float) -> tuple[float, float]:
    """Point i's offsets from (x, y), along the axis (cos, sin) and across it."""
    dx, dy = tile[X + i] - x, tile[Y + i] - y
    return cos * dx + sin * dy, cos * dy - sin * dx


@inlined
def add_deflection(tile: Pointer, i: int, cos: float, sin: float, alpha_u: float, alpha_v: float) -> None:
    """Add to point i a deflection given along the axis (cos, sin) and across it."""
    tile[ALPHA_X + i] = tile[ALPHA_X + i] + cos * alpha_u - sin * alpha_v
    tile[ALPHA_Y + i] = tile[ALPHA_Y + i] + sin * alpha_u + cos * alpha_v


@inlined
def add_hessian(tile: Pointer, i: int, cos: float, sin: float, uu: float, vv: float, uv: float) -> None:
    """Add to point i a Hessian given along the axis (cos, sin) and across it."""
    turned = (sin * sin) * (uu - vv) + (2 * cos * sin) * uv
    tile[PSI_XX + i] += uu - turned
    tile[PSI_YY + i] += vv + turned
    tile[PSI_XY + i] = tile[PSI_XY + i] + (cos * sin) * (uu - vv) + (cos * cos - sin * sin) * uv


@inlined
def add_rotated(tile: Pointer, i: int, cos: float, sin: float, field: Field) -> None:
    """Add both to point i."""
    add_deflection(tile, i, cos, sin, field[0], field[1])
    add_hessian(tile, i, cos, sin, field[2], field[3], field[4])
