"""A lens's maps as FITS files, named as in the Frontier Fields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from lensfold.formats.fits_maps import fits_image
from lensfold.optics.lens import Lens
from lensfold.optics.observables import Field
from lensfold.optics.tiling import Tiling
from lensfold.runtime.arrays import Floats
from lensfold.runtime.executor import SERIAL, Runner


def _gamma(field: Field) -> Floats:
    return np.sqrt(field.gamma1**2 + field.gamma2**2)


# By name: how each comes from a field, its unit, and its meaning.
_MAPS: dict[str, tuple[Callable[[Field], Floats], str, str]] = {
    "kappa": (attrgetter("kappa"), "", "convergence"),
    "gamma": (_gamma, "", "shear"),
    "gamma1": (attrgetter("gamma1"), "", "shear along west less along north"),
    "gamma2": (attrgetter("gamma2"), "", "shear along north-west less along north-east"),
    "x-arcsec-deflect": (attrgetter("alpha_x"), "arcsec", "deflection to the west"),
    "y-arcsec-deflect": (attrgetter("alpha_y"), "arcsec", "deflection to the north"),
    "psi": (attrgetter("potential"), "arcsec2", "lensing potential"),
}


def redshift_tag(z: float) -> str:
    """As in z02 and z06.5."""
    return f"z{'0' * (z < 10)}{z:g}"


def _lens_cards(lens: Lens, z_lens: float) -> dict[str, Any]:
    """Its redshifts and cosmology."""
    cosmology = lens.plane.cosmology
    cards = {"Z_LENS": lens.plane.redshift if len(lens.planes) == 1 else z_lens, "NPLANES": len(lens.planes)}
    cards |= {"H0": cosmology.H0, "OM0": cosmology.Om0, "OK0": cosmology.Ok0}
    return cards | ({"W0": cosmology.w0} if hasattr(cosmology, "w0") else {})


def _map(field: Field, name: str, cards: Mapping[str, Any]) -> bytes:
    values, unit, meaning = _MAPS[name]
    return fits_image(values(field), {**cards, "BUNIT": unit, "QUANTITY": meaning})


def _magnification(field: Field, weight: float, cards: Mapping[str, Any]) -> bytes:
    xx, yy, w = field.psi_xx, field.psi_yy, np.float32(weight)
    with np.errstate(divide="ignore"):
        values = 1 / ((1 - w * xx) * (1 - w * yy) - (w * field.psi_xy) ** 2 + field.rotation**2)
    return fits_image(values, {**cards, "BUNIT": "", "QUANTITY": "magnification, negative if mirrored"})


def _field_files(field: Field, z: float | None, cards: Mapping[str, Any]) -> dict[str, Callable[[], bytes]]:
    """Of a field for sources at z, or for D_ls/D_s = 1."""
    cards = {**cards, **({"Z_SOURCE": z} if z else {"DLS_DS": (1.0, "scaled to this D_ls / D_s")})}
    names = [name for name in _MAPS if name != "psi" or field.potential is not None]
    return {f"{redshift_tag(z) + '-' if z else ''}{name}.fits": partial(_map, field, name, cards) for name in names}


def _magnification_file(
    field: Field, weight: float, z: float, cards: Mapping[str, Any]
) -> dict[str, Callable[[], bytes]]:
    """For sources at z, which feel `weight` times the field."""
    return {f"{redshift_tag(z)}-magnif.fits": partial(_magnification, field, weight, {**cards, "Z_SOURCE": z})}


@dataclass(frozen=True)
class Sheets:
    """The maps of any lens on one image."""

    tiling: Tiling
    cards: dict[str, Any]
    redshifts: tuple[float, ...]
    z_lens: float

    def files(self, lens: Lens, fields: Mapping[float | None, Field]) -> dict[str, Callable[[], bytes]]:
        """By name, each as the function that makes it."""
        files, cards = dict[str, Callable[[], bytes]](), self.cards | _lens_cards(lens, self.z_lens)
        for z, field in fields.items():
            files |= _field_files(field, z, cards)
            for own in [z] if z else self.redshifts:
                files |= _magnification_file(field, 1.0 if z else float(lens.plane.weight(own)), own, cards)
        return files

    def fields(self, lens: Lens, potential: bool, runner: Runner) -> dict[float | None, Field]:
        """Under None for D_ls/D_s = 1 or, with several planes, by source redshift."""
        if len(lens.planes) == 1:
            return {None: lens.maps(self.tiling, np.ones(1), potential, runner)}
        return {z: lens.maps(self.tiling, lens.weights(z), runner=runner) for z in self.redshifts}

    def draw(self, names: Sequence[str], lens: Lens) -> list[bytes]:
        """Some files of a posterior draw."""
        files = self.files(lens, self.fields(lens, False, SERIAL))
        return [files[name]() for name in names]
