"""Fast galaxy-cluster lens models, validated by prediction.

The public names load on first use, so that `lensfold --help` need not wait for Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lensfold.runtime.errors import ConvergenceError, InputError, LensfoldError
from lensfold.runtime.version import __version__

if TYPE_CHECKING:
    from lensfold.analysis.mocks import add_noise, draw_sources, with_sigma
    from lensfold.analysis.weak.mocks import mock_shear
    from lensfold.api.map_result import MapResult
    from lensfold.api.results import FitResult, JackknifeResult
    from lensfold.api.strong_lensing import evaluate, fit, jackknife, load
    from lensfold.api.weak_lensing import load_shear, mass_map
    from lensfold.data.shear import ShearCatalogue
    from lensfold.formats.fits_maps import read_convergence
    from lensfold.formats.map_tables import shear_table
    from lensfold.model.model import Model
    from lensfold.optics.lens import Lens
    from lensfold.report.map_plots import plot_evidence, plot_map
    from lensfold.report.plots import plot_images, plot_offsets

__all__ = [
    "ConvergenceError",
    "FitResult",
    "InputError",
    "JackknifeResult",
    "Lens",
    "LensfoldError",
    "MapResult",
    "Model",
    "ShearCatalogue",
    "__version__",
    "add_noise",
    "draw_sources",
    "evaluate",
    "fit",
    "jackknife",
    "load",
    "load_shear",
    "mass_map",
    "mock_shear",
    "plot_evidence",
    "plot_images",
    "plot_map",
    "plot_offsets",
    "read_convergence",
    "shear_table",
    "with_sigma",
]

_HOMES = {
    "analysis.mocks": ("add_noise", "draw_sources", "with_sigma"),
    "analysis.weak.mocks": ("mock_shear",),
    "api.map_result": ("MapResult",),
    "api.weak_lensing": ("load_shear", "mass_map"),
    "data.shear": ("ShearCatalogue",),
    "formats.fits_maps": ("read_convergence",),
    "formats.map_tables": ("shear_table",),
    "report.map_plots": ("plot_evidence", "plot_map"),
    "api.results": ("FitResult", "JackknifeResult"),
    "api.strong_lensing": ("evaluate", "fit", "jackknife", "load"),
    "model.model": ("Model",),
    "optics.lens": ("Lens",),
    "report.plots": ("plot_images", "plot_offsets"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"lensfold.{module}"), name)
    raise AttributeError(f"module 'lensfold' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
