"""Compiling, or loading, everything that any model needs, before the clock starts."""

from functools import cache

from lensfold.data.images import Image, ImageCatalogue, Source
from lensfold.likelihood.objective import Objective
from lensfold.likelihood.positions import LINEAR
from lensfold.model.model import Model
from lensfold.profiles.registry import PROFILES
from lensfold.runtime.compilation import on_compile
from lensfold.runtime.progress import notify


@cache
def _announce() -> None:
    notify("Compiling lensfold for this machine. This takes about half a minute, once, for all models.")


@cache
def warm_up() -> None:
    """Run a toy model through every compiled function."""
    with on_compile(_announce):
        for profile in PROFILES.values():
            _ = profile.address
        toy = Model.from_dict({"redshift": 0.5, "components": {"toy": {"profile": "point_mass"}}})
        images = [Image("a", "1", 3.0, 0.0, 0.1), Image("b", "1", -2.0, 0.0, 0.1)]
        objective = Objective(toy.with_catalogue(ImageCatalogue.build([Source("1", 2.0)], images)))
        objective.evaluate(objective.coordinates.start, LINEAR, objective.all_sources)
        toy.lens.images(1.0, 0.0, 2.0)
