"""The mock cluster of Nishida et al. (2025), Table 1, and the models that the studies fit to it."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

import lensfold

SIGMA = 0.4
HALO = {"mass": 6e14 / 0.7, "concentration": 8, "x": 0, "y": 0, "q": 0.5, "angle": -45}
SHEAR = {"gamma": 0.05, "angle": 60}
SECOND_HALO = {"mass": 6e13, "concentration": 6, "x": 25, "y": 15, "q": 0.8, "angle": 20}
MEMBERS = {"sigma": 220, "truncation": 20, "truncation_exponent": 0.5}


def started(profile, values, **options):
    """A component that is free to move from these values."""
    return {"profile": profile, **options, **{name: {"start": value} for name, value in values.items()}}


def model(**others):
    """The paper's lens, with any other components."""
    components = {"halo": started("nfw", HALO), "shear": started("shear", SHEAR, z_source=2), **others}
    return lensfold.load({"redshift": 0.6, "mass_definition": "virial", "components": components})


def multipoles():
    """The components of the paper's overfitted model."""
    return {f"order{m}": {"profile": "multipole", "order": m, "z_source": 2} for m in (3, 4, 5)}


def second_halo():
    """A true one, in place of which a model may have none."""
    return {"second": started("nfw", SECOND_HALO)}


def members(folder):
    """Forty simulated galaxies, with three parameters. Their catalogue is written into the folder."""
    generator = np.random.default_rng(647)
    radius, angle = 6 + generator.gamma(2, 15, 40), generator.uniform(0, 2 * np.pi, 40)
    luminosity, q = np.minimum(0.05 + generator.gamma(0.6, 0.5, 40), 2), generator.uniform(0.6, 1, 40)
    rows = np.column_stack(
        [radius * np.cos(angle), radius * np.sin(angle), luminosity, q, generator.uniform(0, 180, 40)]
    )
    np.savetxt(folder / "members.txt", rows, header="x y luminosity q angle")
    return {"galaxies": started("members", MEMBERS, file=str(folder / "members.txt"))}


def triples(count):
    """The paper's sources: three images each, with photometric redshifts."""
    return lensfold.Population(count, SIGMA, z_err=0.1, images=(3, 3))


def in_processes(function, tasks):
    """The outcomes, one process on each core."""
    with ProcessPoolExecutor() as pool:
        return list(pool.map(function, tasks))
