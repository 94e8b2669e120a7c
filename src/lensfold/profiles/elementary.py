"""Elementary functions without branches or library calls, so that loops over points vectorise."""

import math

import numpy as np

from lensfold.runtime.compilation import inlined

_ROUNDER = 1.5 * 2.0**52  # added to a double, leaves its nearest integer in the low bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LOG_SERIES = tuple(2 / (2 * k + 1) for k in reversed(range(10)))
_EXP_SERIES = tuple(1 / math.factorial(k) for k in reversed(range(13)))
_LN2 = math.log(2)

Rational = tuple[tuple[float, ...], tuple[float, ...]]  # the coefficients above and below the line


@inlined
def polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Horner's rule, highest power first."""
    total = coefficients[0]
    for k in range(1, len(coefficients)):
        total = total * x + coefficients[k]
    return total


@inlined
def log(x: float) -> float:
    """The natural logarithm of a positive, finite number."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    t = (mantissa - 1) / (mantissa + 1)
    power = np.int64(exponent + _ROUNDER_BITS).view(np.float64) - _ROUNDER
    return float(power * _LN2 + t * polynomial(_LOG_SERIES, t * t))


@inlined
def exp(x: float) -> float:
    """The exponential, with its argument limited to +-700."""
    x = min(max(x, -700.0), 700.0)
    shifted = x * (1 / _LN2) + _ROUNDER
    power = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return float(power * polynomial(_EXP_SERIES, x - (shifted - _ROUNDER) * _LN2))


def fit_atan_ratio(root_limit: float, degree: int) -> Rational:
    """Approximate g(w) = atan(sqrt w) / sqrt w, from w = 0, where it is exact, to sqrt(1 + w) = root_limit.

    Below zero the same function is atanh(sqrt -w) / sqrt -w. It is interpolated at Chebyshev nodes in ln(1 + w).
    """
    nodes = (1 - np.cos(np.pi * np.arange(1, 2 * degree + 1) / (2 * degree + 0.5))) / 2
    w = root_limit ** (2 * nodes) - 1
    exact = (np.arctan(np.sqrt(w + 0j)) / np.sqrt(w + 0j)).real
    powers = w[:, None] ** np.arange(degree, 0, -1)
    solution = np.linalg.solve(np.hstack([powers, -exact[:, None] * powers]), exact - 1).tolist()
    return (*solution[:degree], 1.0), (*solution[degree:], 1.0)


@inlined
def rational(coefficients: Rational, x: float) -> float:
    """One polynomial over another."""
    return polynomial(coefficients[0], x) / polynomial(coefficients[1], x)


@inlined
def halve_angle(w: float) -> tuple[float, float]:
    """A factor and a smaller w' such that g(w) = factor g(w')."""
    inverse = 1 / (1 + math.sqrt(1 + w))
    return 2 * inverse, w * inverse * inverse
