"""Simulated clusters of any size, for the benchmarks."""

import numpy as np
import tomli_w
from astropy.table import Table

import lensfold

TRUTH = {
    "main": {"profile": "nfw", "mass": 1.2e15, "concentration": 4, "x": 0, "y": 0, "q": 0.6, "angle": 40},
    "second": {"profile": "nfw", "mass": 2e14, "concentration": 5, "x": -25, "y": 30, "q": 0.8, "angle": 0},
    "shear": {"profile": "shear", "gamma": 0.04, "angle": 10},
}
SECOND = {"profile": "nfw", "mass": {"start": 1e14}, "x": {"start": -20}, "y": {"start": 25}}
SIMPLE = {
    "main": {"profile": "nfw"},
    "shear": {"profile": "shear"},
    "galaxies": {"profile": "members", "file": "members.csv"},
}


def write_cluster(folder, n_sources, n_members):
    """A cluster's catalogues, a roughly guessed model of it, one that lacks its second halo, and the true one.

    With fewer than ten sources, the cluster has one halo, and the simpler model lacks its shear.
    """
    lacking = "second" if n_sources >= 10 else "shear"
    true = {name: component for name, component in TRUTH.items() if name != "second" or lacking == "second"}
    generator = np.random.default_rng([n_sources, n_members])
    x, y = generator.normal(0, 50, (2, n_members))
    shapes = {"q": generator.uniform(0.4, 1, n_members), "angle": generator.uniform(0, 180, n_members)}
    members = Table(
        {"x": x, "y": y, "luminosity": 10 ** generator.normal(-1.3, 0.5, n_members) * min(300 / n_members, 1), **shapes}
    )
    members.write(folder / "members.csv")
    galaxies = {"profile": "members", "file": str(folder / "members.csv"), "sigma": 240, "truncation": 15}
    lens = lensfold.load({"redshift": 0.4, "components": true | {"galaxies": galaxies}}).lens
    truth = lensfold.draw_sources(lens, n_sources, generator, redshifts=(1.2, 6), images=(3, 5), faintest=1.5)
    catalogue = lensfold.add_noise(truth, generator)
    redshifts = [catalogue.sources[s].z for s in catalogue.source_index]
    columns = [image.name for image in catalogue.images], *catalogue.positions, redshifts
    Table(columns, names=("id", "x", "y", "z")).write(folder / "images.csv")
    guessed = SIMPLE | ({"second": SECOND} if "second" in true else {})
    started = {
        name: {key: value if isinstance(value, str) else {"start": value} for key, value in component.items()}
        for name, component in (true | {"galaxies": galaxies | {"file": "members.csv"}}).items()
    }
    for name, components in (
        ("model", guessed),
        ("simple", {k: v for k, v in guessed.items() if k != lacking}),
        ("truth", started),
    ):
        table = {"redshift": 0.4, "images": {"file": "images.csv", "sigma": 0.4}, "components": components}
        (folder / f"{name}.toml").write_text(tomli_w.dumps(table))


def write_shapes(folder, count):
    """Behind two halos, at 80 galaxies a square arcmin."""
    halo = {"profile": "nfw_potential", "concentration": 4, "q": 0.8, "angle": 30}
    truth = {"main": halo | {"mass": 6e14, "x": 0, "y": 0}, "second": halo | {"mass": 1.3e14, "x": 45, "y": -40}}
    lens = lensfold.load({"redshift": 0.55, "components": truth}).lens
    shapes = lensfold.mock_shear(lens, 1.2, np.random.default_rng(0), count=count, side=60 * (count / 80) ** 0.5)
    lensfold.shear_table(shapes).write(folder / "shear.fits")
