"""What glafic's numbered lens parameters mean in lensfold's terms."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Slot:
    """One of p[2] to p[8]: a parameter, with how its value converts, or an option."""

    name: str
    kind: Literal["same", "mass", "ellipticity", "potential_ellipticity", "option"] = "same"

    def convert(self, value: float, hubble: float) -> float:
        """From glafic's value to lensfold's."""
        if self.kind == "mass":
            return value / hubble
        if self.kind == "potential_ellipticity":
            return math.sqrt(max(1 - value, 0) / max(1 + value, 1e-9))
        return 1 - value if self.kind == "ellipticity" else value


@dataclass(frozen=True)
class Translation:
    """A glafic lens as a profile. `slots` runs from p[2], with None for those that glafic ignores."""

    profile: str
    slots: tuple[Slot | None, ...]
    options: Mapping[str, Any] = field(default_factory=dict)

    def slot(self, number: int) -> Slot | None:
        """What p[number] is."""
        return self.slots[number - 2] if 2 <= number < len(self.slots) + 2 else None


_MASS, _SIGMA, _FIDUCIAL = Slot("mass", "mass"), Slot("sigma"), Slot("z_source", "option")
_CENTRE, _ANGLE = (Slot("x"), Slot("y")), Slot("angle")
_ELLIPSE = (*_CENTRE, Slot("q", "ellipticity"), _ANGLE)
_NFW = Translation("nfw", (_MASS, *_ELLIPSE, Slot("concentration")))

LENSES = {
    "nfw": _NFW,
    "anfw": _NFW,
    "nfwpot": Translation(
        "nfw_potential",
        (_MASS, *_CENTRE, Slot("q", "potential_ellipticity"), _ANGLE, Slot("concentration")),
        {"radius": "quadratic"},
    ),
    "jaffe": Translation("pseudo_jaffe", (_SIGMA, *_ELLIPSE, Slot("truncation"), Slot("core"))),
    "sie": Translation("isothermal", (_SIGMA, *_ELLIPSE, Slot("core"))),
    "point": Translation("point_mass", (_MASS, *_CENTRE)),
    "pert": Translation("shear", (_FIDUCIAL, *_CENTRE, Slot("gamma"), _ANGLE, None, Slot("kappa"))),
    "mpole": Translation(
        "multipole", (_FIDUCIAL, *_CENTRE, Slot("amplitude"), _ANGLE, Slot("order", "option"), Slot("slope"))
    ),
    "gals": Translation("members", (_SIGMA, None, None, None, None, Slot("truncation"), Slot("truncation_exponent"))),
}
