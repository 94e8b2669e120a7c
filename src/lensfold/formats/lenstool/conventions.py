"""What the keywords of Lenstool's potentials mean in lensfold's terms."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lensfold.cosmology.distances import ARCSECOND
from lensfold.cosmology.plane import Plane
from lensfold.formats.translation import Unit

_GRAM_PER_SQUARE_CM = 4.78845e15  # solar masses in a square Mpc
_CENTRAL = math.sqrt(1.5)  # a dPIE's sigma_0 over its v_disp

COSMOLOGY = {"H0": Unit("H0"), "omegaM": Unit("Om0"), "omegaX": Unit("Ode0"), "wX": Unit("w0")}


@dataclass(frozen=True)
class Translation:
    """A Lenstool profile as one of lensfold's. Of two keywords for one parameter, the first wins and is written."""

    profile: str
    units: Mapping[str, Unit]
    options: Mapping[str, Any] = field(default_factory=dict)


def _radius(name: str, plane: Plane, *keywords: str) -> dict[str, Unit]:
    return {key + end: Unit(name, scale) for key in keywords for end, scale in (("", 1.0), ("_kpc", plane.kiloparsec))}


def potentials(plane: Plane) -> dict[int, Translation]:
    """By profile number. An elliptical potential has a third of the ellipticity that is stated for its mass."""
    centre, angle = {"x_centre": Unit("x"), "y_centre": Unit("y")}, {"angle_pos": Unit("angle", offset=-90.0)}
    potential = (
        centre | angle | {"ellip_pot": Unit("q", on="distortion"), "ellipticity": Unit("q", 1 / 3, on="distortion")}
    )
    dpie = centre | angle | {"ellipticity": Unit("q", on="distortion"), "v_disp": Unit("sigma", _CENTRAL)}
    dpie |= _radius("core", plane, "core_radius") | _radius("truncation", plane, "cut_radius")
    nfw = potential | _radius("scale_radius", plane, "scale_radius", "core_radius")
    nfw |= {"concentration": Unit("concentration"), "mass": Unit("mass"), "alpha": Unit("inner_slope")}
    sheet = 0.5 * _GRAM_PER_SQUARE_CM * (plane.distance * ARCSECOND) ** 2 / plane.critical_density(1.0)
    return {
        81: Translation("dpie", dpie, {"radius": "arithmetic"}),
        12: Translation("generalised_nfw_potential", nfw, {"radius": "quadratic"}),
        1: Translation("isothermal_potential", potential | {"v_disp": Unit("sigma")}, {"radius": "quadratic"}),
        7: Translation("point_mass", centre | {"mass": Unit("mass", 1e12)}),
        # The angle is that of the stretch, at right angles to the mass that would cause it.
        14: Translation("shear", {"gamma": Unit("gamma"), "angle_pos": Unit("angle"), "kappa": Unit("kappa")}),
        9: Translation("shear", {"pmass": Unit("kappa", sheet)}),
    }


def potfile_units(plane: Plane) -> dict[str, Unit]:
    """Of a block of member galaxies."""
    radii = {"core": Unit("core"), "corekpc": Unit("core", plane.kiloparsec)}
    radii |= {"cut": Unit("truncation"), "cutkpc": Unit("truncation", plane.kiloparsec)}
    slopes = {"slope": Unit("truncation_exponent", 0.5, on="inverse"), "vdslope": Unit("sigma_exponent", on="inverse")}
    return {"sigma": Unit("sigma", _CENTRAL)} | radii | slopes
