"""A round profile's mass and potential as cubic B-splines, in the logarithms of the radius and of a shape parameter.

With x in scale radii, the three splines are the logarithms of m = 2 int kappa x dx, of the potential int m dx / x,
and of a halo's mass in a sphere, int rho x^2 dx. Beyond the radii tabulated, each goes on as a power law.
"""

import math
from collections.abc import Callable

import numpy as np

from lensfold.runtime.arrays import Floats, Pointer
from lensfold.runtime.compilation import shared
from lensfold.runtime.errors import InputError

Law = Callable[[Floats, float], Floats]  # of the radius and the shape

PROJECTED_MASS, ROUND_POTENTIAL, SPHERICAL_MASS = range(3)
KNOTS = 512  # coefficients along the radius
_LEAST, _STEP = -13.0, 0.048  # in ln x
_SHAPES = 64
_HEADER = 4  # the shape's pivot; its least coordinate, the step, and the number of steps
_DEPTHS = 0.25 * np.arange(110)  # a line of sight has r = x cosh(depth)


@shared
def _weights(t: float) -> tuple[float, float, float, float]:
    s = 1 - t
    return s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6


@shared
def fill_row(table: Pointer, spline: int, shape: float, row: Pointer, first: int) -> None:
    """Put one shape's coefficients in `row`, from the index `first`. They are NaN for a shape out of range."""
    at, steps = (math.log(abs(shape - table[0])) - table[1]) / table[2], int(table[3])
    inside = -1e-6 <= at <= steps + 1e-6
    k = min(int(at), steps - 1) if inside else 0
    a, b, c, d = _weights(at - k if inside else math.nan)
    start = _HEADER + (spline * (steps + 3) + k) * KNOTS
    for j in range(KNOTS):
        lower = a * table[start + j] + b * table[start + KNOTS + j]
        row[first + j] = lower + c * table[start + 2 * KNOTS + j] + d * table[start + 3 * KNOTS + j]


@shared
def interpolate(row: Pointer, first: int, log_radius: float) -> tuple[float, float, float]:
    """The spline in a row, with its first two derivatives."""
    at = (log_radius - _LEAST) * (1 / _STEP)
    within = min(at, KNOTS - 3.000001) if at > 0 else 0.0
    j, t = first + int(within), within - int(within)
    a, b, c, d = row[j], row[j + 1], row[j + 2], row[j + 3]
    linear, square, cube = (c - a) / 2, (a + c) / 2 - b, (d - a) / 6 + (b - c) / 2
    value = (a + 4 * b + c) / 6 + t * (linear + t * (square + t * cube))
    slope = linear + t * (2 * square + 3 * t * cube)
    return value + slope * (at - within), slope * (1 / _STEP), (2 * square + 6 * t * cube) * (1 / _STEP**2)


def projected(density: Law, x: Floats, shape: float) -> Floats:
    """The convergence of a spherical density, in units of 4 rho_s r_s / Sigma_crit."""
    radii = np.multiply.outer(x, np.cosh(_DEPTHS))
    return np.asarray(np.trapezoid(density(radii, shape) * radii, _DEPTHS) / 2)


def _integral(integrand: Floats, log_radius: Floats) -> Floats:
    """Over ln x from the centre, where the integrand is taken for a power law."""
    from scipy.interpolate import make_interp_spline

    slope = np.log(integrand[1] / integrand[0]) / (log_radius[1] - log_radius[0])
    if not (np.isfinite(integrand).all() and (integrand >= 0).all() and (slope > 0).all()):
        raise InputError("a profile must be finite and not negative, with a positive and finite mass near its centre")
    return np.asarray(integrand[0] / slope + make_interp_spline(log_radius, integrand, 5).antiderivative()(log_radius))


def tabulate(convergence: Law, density: Law | None, limits: tuple[float, float], pivot: float, shapes: bool) -> Floats:
    """The table, for shapes within the limits. They are spaced evenly in the log of their distance from the pivot."""
    from scipy.interpolate import make_interp_spline

    steps, (low, high) = _SHAPES if shapes else 1, sorted(np.log(abs(np.subtract(limits, pivot))))
    nodes = np.array([0, 1 / 3, *range(1, steps), steps - 1 / 3, steps])  # as many as there are coefficients
    values = pivot + np.sign(limits[0] - pivot) * np.exp(low + (high - low) / steps * nodes)
    log_radius = _LEAST + _STEP * np.arange(KNOTS - 2)
    x = np.exp(log_radius)
    with np.errstate(all="ignore"):
        mass = _integral(np.transpose([2 * x * x * convergence(x, value) for value in values]), log_radius)
        sphere = _integral(np.transpose([x**3 * density(x, v) for v in values]), log_radius) if density else mass
    logs = np.log([mass, _integral(mass, log_radius), sphere])
    along = make_interp_spline(np.arange(len(x)), logs, t=np.arange(-3.0, KNOTS + 1), bc_type="natural", axis=1).c
    both = make_interp_spline(nodes, along, t=np.arange(-3.0, steps + 4), axis=2).c
    return np.append([pivot, low, (high - low) / steps, steps], both.transpose(2, 0, 1))
