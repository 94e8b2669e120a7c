"""What a profile declares: its parameters, its options and its kernel."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from lensfold.cosmology.plane import Plane
from lensfold.profiles.tile import SIGNATURE
from lensfold.runtime.arrays import Floats
from lensfold.runtime.compilation import callback

Options = Mapping[str, Any]


@dataclass(frozen=True)
class Parameter:
    """One number of a profile.

    `valid` is where the profile is defined. `prior` is the range when the model says only "free", and `start`
    the first guess. Left out of a model, the parameter is free, fixed at `start`, or an error, by `omitted`.
    A "log" parameter is optimised by its logarithm. If the field is proportional to a power of the parameter,
    `power` is that power.
    """

    name: str
    unit: str
    valid: tuple[float, float]
    prior: tuple[float, float]
    start: float
    omitted: Literal["free", "fixed", "error"] = "free"
    scale: Literal["linear", "log", "axis_ratio", "angle"] = "linear"
    power: int = 0
    prior_follows_start: bool = False


UNBOUNDED = (-math.inf, math.inf)
CENTRE_X = Parameter("x", "arcsec", (-36000, 36000), (-30, 30), 0.0, prior_follows_start=True)
CENTRE_Y = replace(CENTRE_X, name="y")
FIXED_X, FIXED_Y = replace(CENTRE_X, omitted="fixed"), replace(CENTRE_Y, omitted="fixed")
AXIS_RATIO = Parameter("q", "", (0.01, 1), (0.2, 1), 0.7, scale="axis_ratio")
ANGLE = Parameter("angle", "deg", UNBOUNDED, UNBOUNDED, 0.0, scale="angle")


def _no_constants(plane: Plane, options: Options) -> list[float]:
    return []


def _no_cusps(values: Floats) -> Floats:
    return np.empty((0, 3))


def _twofold(options: Options) -> int:
    return 2


def _no_check(parameters: Mapping[str, float]) -> None:
    pass


@dataclass(frozen=True)
class Profile:
    """A kind of mass component. `tile.py` describes the kernel.

    `options` holds the settings that are not fitted, with their defaults, and `constants` turns them into the
    numbers that follow the parameters in the kernel's `values`. From those same values, `cusps` gives a row
    (x, y, largest deflection) for each peak that may be too narrow for a grid to see.
    `oriented` names the parameter whose direction is `angle`, and `symmetry` gives how many times that pattern
    repeats in a full turn. `check` refuses parameters that are valid alone but not together.
    None of these may be a lambda, since a profile is pickled for other processes.
    """

    name: str
    parameters: tuple[Parameter, ...]
    kernel: Callable[..., None]
    options: Options = field(default_factory=dict)
    constants: Callable[[Plane, Options], Floats | list[float]] = _no_constants
    cusps: Callable[[Floats], Floats] = _no_cusps
    oriented: str = "q"
    symmetry: Callable[[Options], int] = _twofold
    check: Callable[[Mapping[str, float]], None] = _no_check

    @property
    def address(self) -> int:
        """Where the compiled kernel is in this process."""
        return int(callback(self.kernel, SIGNATURE).address)
