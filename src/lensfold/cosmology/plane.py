"""A lens plane: the factors that turn masses into angles and potentials into days."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lensfold.cosmology.distances import (
    ARCSECOND,
    GRAVITATIONAL_CONSTANT,
    MEGAPARSEC,
    SPEED_OF_LIGHT,
    Cosmology,
    Expansion,
    angular_distance,
    lensing_weight,
)
from lensfold.runtime.arrays import Floats
from lensfold.runtime.errors import InputError


def parse_mass_definition(definition: str) -> tuple[float, str] | None:
    """The overdensity and its reference ("c" or "m"), or None for "virial"."""
    if definition == "virial":
        return None
    match = re.fullmatch(r"(\d+\.?\d*)([cm])", definition)
    if not match or float(match[1]) == 0:
        raise InputError(f"unknown mass definition {definition!r}; use 'virial', '200c', '200m' or the like")
    return float(match[1]), match[2]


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
        return 4 * GRAVITATIONAL_CONSTANT / (SPEED_OF_LIGHT**2 * self.distance * ARCSECOND**2)

    def critical_density(self, weight: float) -> float:
        """Sigma_crit in solar masses for each square arcsec, for a source of this D_ls/D_s."""
        return 1 / (np.pi * self.einstein_area * weight)

    def weight(self, z_source: ArrayLike) -> Floats:
        """D_ls / D_s."""
        return lensing_weight(self.cosmology, self.redshift, z_source)

    def delay_days(self, weight: float) -> float:
        """Days of delay for each arcsec^2 of Fermat potential, for a source of this D_ls/D_s."""
        seconds = (1 + self.redshift) * self.distance / weight * MEGAPARSEC / SPEED_OF_LIGHT
        return seconds * ARCSECOND**2 / 86400

    def halo_radius(self, definition: str) -> float:
        """The radius, in arcsec, of a halo of one solar mass. It grows as the cube root of the mass."""
        expansion = float(self.cosmology.efunc(self.redshift))
        critical = 3 * (self.cosmology.H0 * expansion) ** 2 / (8 * np.pi * GRAVITATIONAL_CONSTANT)
        matter = self.cosmology.Om0 * (1 + self.redshift) ** 3 / expansion**2
        overdensity, reference = parse_mass_definition(definition) or (self._virial_overdensity(matter), "m")
        density = overdensity * critical * (matter if reference == "m" else 1.0)
        return float(np.cbrt(3 / (4 * np.pi * density)) / (self.distance * ARCSECOND))

    def _virial_overdensity(self, matter: float) -> float:
        """Over the mean density, from Nakamura and Suto (1997)."""
        if abs(self.cosmology.Ok0) > 1e-6:
            raise InputError("virial masses are defined for flat cosmologies only; use '200c' or '200m'")
        return 18 * np.pi**2 * (1 + 0.40929 * max(1 / matter - 1, 0.0) ** 0.90524)
