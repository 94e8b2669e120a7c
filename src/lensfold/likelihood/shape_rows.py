"""The likelihood of galaxy shapes as residuals, for the optimiser that fits images too.

Each galaxy has two. The variances' logarithms go in one last residual, as the root of their sum and a large
constant. Its square has the right slope, and adds next to no curvature.
"""

import math
from typing import NamedTuple

import numpy as np

from lensfold.likelihood.component_cache import ComponentCache
from lensfold.likelihood.shear import E1, E2, INTRINSIC, OBSERVED, galaxy_term
from lensfold.profiles.elementary import log
from lensfold.runtime.arrays import Floats
from lensfold.runtime.compilation import inlined_sum


class Shapes(NamedTuple):
    """Galaxies as `ShearData` has them, and working arrays."""

    galaxies: Floats
    points: Floats
    cache: ComponentCache
    trace: Floats
    change: Floats
    offset: float  # the constant
    perturbed: bool  # whether noise moves the residuals, and not the data


def variance_offset(galaxies: Floats) -> float:
    """A constant that the variances' logarithms are most unlikely to outweigh."""
    return 100.0 + 2 * galaxies.shape[1] if galaxies.shape[1] else 0.0


@inlined_sum
def shape_residuals(shapes: Shapes, changed: bool, noise: Floats, residuals: Floats) -> None:
    """For the traced field, with the `change` or without. Noise is in units of the scatter without a lens."""
    galaxies, field, change, count, logs = shapes.galaxies, shapes.trace[0], shapes.change, shapes.points.shape[1], 0.0
    for i in range(count):
        xx, yy, xy = field[2, i], field[3, i], field[4, i]
        if changed:
            xx, yy, xy = xx + change[2, i], yy + change[3, i], xy + change[4, i]
        _, mean1, mean2, variance = galaxy_term(galaxies, i, (xx + yy) / 2, (xx - yy) / 2, xy)
        unlensed = galaxies[INTRINSIC, i] + galaxies[OBSERVED, i]
        inverse = 1 / math.sqrt(variance)
        other, gain = np.uint64(count + i), 1.0 if shapes.perturbed else math.sqrt(unlensed) * inverse
        residuals[i] = (mean1 - galaxies[E1, i]) * inverse - gain * noise[i]
        residuals[other] = (mean2 - galaxies[E2, i]) * inverse - gain * noise[other]
        logs += log(variance / unlensed)
    residuals[2 * count] = math.sqrt(shapes.offset + 2 * logs)
