"""A lens plane: the factors that turn masses into angles and potentials into days."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lensfold.cosmology.distances import (
    ARCSECOND,
    GRAVITATIONAL_CONSTANT,
    MAX_REDSHIFT,
    MEGAPARSEC,
    SPEED_OF_LIGHT,
    Cosmology,
    Expansion,
    angular_distance,
    lensing_weight,
)
from lensfold.runtime.arrays import Floats
from lensfold.runtime.compilation import shared
from lensfold.runtime.errors import InputError

# What a profile may need of its plane: the radius in arcsec of a halo of one solar mass, the squared Einstein
# radius of that mass, or the inverse of D_ls/D_s at the option `z_source`.
HALO_RADIUS, EINSTEIN_AREA, INVERSE_WEIGHT = range(3)


def parse_mass_definition(definition: str) -> float:
    """The overdensity: positive over the critical density, negative over the mean one, and 0 for "virial"."""
    if definition == "virial":
        return 0.0
    match = re.fullmatch(r"(\d+\.?\d*)([cm])", str(definition))
    if not match or float(match[1]) == 0:
        raise InputError(f"unknown mass definition {definition!r}; use 'virial', '200c', '200m' or the like")
    return float(match[1]) * (1 if match[2] == "c" else -1)


@shared
def einstein_area(distance: float) -> float:
    """The squared Einstein radius, in arcsec^2, of one solar mass at a distance in Mpc, for D_ls/D_s = 1."""
    return 4 * GRAVITATIONAL_CONSTANT / (SPEED_OF_LIGHT**2 * distance * ARCSECOND**2)


@shared
def clock_rate(z: float, distance: float) -> float:
    """Days of delay for each arcsec^2 of potential."""
    return (1 + z) * distance * (MEGAPARSEC / SPEED_OF_LIGHT * ARCSECOND**2 / 86400)


@shared
def halo_radius(overdensity: float, distance: float, hubble: float, matter: float) -> float:
    """Of one solar mass, in arcsec, given H and Omega_m at the halo. Virial ones follow Nakamura and Suto (1997)."""
    if overdensity == 0:
        overdensity = -18 * np.pi**2 * (1 + 0.40929 * max(1 / matter - 1, 0.0) ** 0.90524)
    contrast = overdensity if overdensity > 0 else -overdensity * matter
    return float((2 * GRAVITATIONAL_CONSTANT / (contrast * hubble**2)) ** (1 / 3) / (distance * ARCSECOND))


@dataclass(frozen=True)
class Plane:
    """A redshift in a cosmology."""

    redshift: float
    cosmology: Expansion = field(default_factory=Cosmology)

    @cached_property
    def distance(self) -> float:
        """Angular diameter distance in Mpc."""
        return float(angular_distance(self.cosmology, 0.0, self.redshift))

    @property
    def einstein_area(self) -> float:
        """The squared Einstein radius, in arcsec^2, of one solar mass for D_ls/D_s = 1."""
        return einstein_area(self.distance)

    @property
    def kiloparsec(self) -> float:
        """In arcsec."""
        return 1 / (1000 * self.distance * ARCSECOND)

    def critical_density(self, weight: float) -> float:
        """Sigma_crit in solar masses for each square arcsec, for a source of this D_ls/D_s."""
        return 1 / (np.pi * self.einstein_area * weight)

    def weight(self, z_source: ArrayLike) -> Floats:
        """D_ls / D_s."""
        return lensing_weight(self.cosmology, self.redshift, z_source)

    def delay_days(self, weight: float) -> float:
        """Days of delay for each arcsec^2 of Fermat potential, for a source of this D_ls/D_s."""
        return clock_rate(self.redshift, self.distance) / weight

    def halo_radius(self, definition: str) -> float:
        """The radius, in arcsec, of a halo of one solar mass. It grows as the cube root of the mass."""
        overdensity, expansion = parse_mass_definition(definition), float(self.cosmology.efunc(self.redshift))
        if not overdensity and abs(self.cosmology.Ok0) > 1e-6:
            raise InputError("virial masses are defined for flat cosmologies only; use '200c' or '200m'")
        matter = self.cosmology.Om0 * (1 + self.redshift) ** 3 / expansion**2
        return halo_radius(overdensity, self.distance, self.cosmology.H0 * expansion, matter)

    def scale(self, kind: int, options: Mapping[str, Any]) -> float:
        """One of HALO_RADIUS, EINSTEIN_AREA and INVERSE_WEIGHT, for a component with these options."""
        if kind != INVERSE_WEIGHT:
            return self.einstein_area if kind == EINSTEIN_AREA else self.halo_radius(options["mass_definition"])
        if (z_source := options["z_source"]) is None:
            return 1.0
        if not isinstance(z_source, int | float) or not self.redshift < z_source <= MAX_REDSHIFT:
            raise InputError(f"z_source must be a redshift behind the lens at {self.redshift:g}, not {z_source!r}")
        return 1 / float(self.weight(z_source))
