"""Astropy's cosmologies, which are slow to import and so are used only when asked for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lensfold.runtime.arrays import Floats
from lensfold.runtime.errors import InputError, unknown


class AstropyCosmology:
    """One of Astropy's named cosmologies, such as Planck18, or one of its classes with the arguments."""

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        import astropy.cosmology as library

        classes = [key for key in library.__all__ if key.endswith("CDM")]
        if name not in (choices := [*library.available, *classes]):
            raise InputError(unknown("Astropy cosmology", name, choices))
        found = getattr(library, name)
        try:
            self._model = found(**arguments) if name in classes else found.clone(**arguments)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name}: {error}") from None
        self.H0, self.Om0, self.Ok0 = float(self._model.H0.value), float(self._model.Om0), float(self._model.Ok0)

    def efunc(self, z: Floats | float) -> Floats | float:
        """H(z) / H0."""
        return np.asarray(self._model.efunc(z))


def astropy_settings(model: Any) -> dict[str, Any]:
    """The plain values that describe an Astropy cosmology in a model file."""
    values = {key: getattr(value, "value", value) for key, value in model.parameters.items() if value is not None}
    return {"astropy": type(model).__name__} | {key: np.asarray(value).tolist() for key, value in values.items()}
