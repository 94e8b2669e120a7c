"""Time and memory of a whole jackknife command as the cluster grows, on one core.

python benchmarks/scaling.py [SOURCES:MEMBERS ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from astropy.table import Table
from common import run_command, use_one_core

import lensfold

TRUTH = {
    "main": {"profile": "nfw", "mass": 1.2e15, "concentration": 4, "x": 0, "y": 0, "q": 0.6, "angle": 40},
    "second": {"profile": "nfw", "mass": 2e14, "concentration": 5, "x": -25, "y": 30, "q": 0.8, "angle": 0},
    "shear": {"profile": "shear", "gamma": 0.04, "angle": 10},
}
MODEL = """redshift = 0.4
images = { file = "images.csv", sigma = 0.4 }
components.main = { profile = "nfw" }
components.second = { profile = "nfw", mass = { start = 1e14 }, x = { start = -20 }, y = { start = 25 } }
components.shear = { profile = "shear" }
components.galaxies = { profile = "members", file = "members.csv" }
"""


def write_cluster(folder, n_sources, n_members):
    """A two-halo cluster's catalogues, and a roughly guessed model of it."""
    generator = np.random.default_rng([n_sources, n_members])
    x, y = generator.normal(0, 50, (2, n_members))
    shapes = {"q": generator.uniform(0.4, 1, n_members), "angle": generator.uniform(0, 180, n_members)}
    members = Table({"x": x, "y": y, "luminosity": 10 ** generator.normal(-1.3, 0.5, n_members), **shapes})
    members.write(folder / "members.csv")
    galaxies = {"profile": "members", "file": str(folder / "members.csv"), "sigma": 240, "truncation": 15}
    lens = lensfold.load({"redshift": 0.4, "components": TRUTH | {"galaxies": galaxies}}).lens
    truth = lensfold.draw_sources(lens, n_sources, generator, redshifts=(1.2, 6), images=(3, 5), faintest=1.5)
    catalogue = lensfold.add_noise(truth, generator)
    redshifts = [catalogue.sources[s].z for s in catalogue.source_index]
    columns = [image.name for image in catalogue.images], *catalogue.positions, redshifts
    Table(columns, names=("id", "x", "y", "z")).write(folder / "images.csv")
    (folder / "model.toml").write_text(MODEL)


if __name__ == "__main__":
    use_one_core()
    for size in sys.argv[1:] or ["10:30", "40:100", "120:300"]:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            write_cluster(folder, *map(int, size.split(":")))
            for likelihood in ("linear", "image"):
                arguments = folder / "model.toml", "-o", folder / "out", "--likelihood", likelihood
                seconds, memory = run_command("jackknife", *arguments)
                summary = json.loads((folder / "out" / "summary.json").read_text())
                print(
                    f"{size:8} {summary['n_images']:4} images, {likelihood:6}: {seconds:5.1f} s, of which "
                    f"{summary['seconds']:5.1f} s computing; {memory:.0f} MB; chi2 {summary['chi2']:.0f} / "
                    f"{summary['dof']}, width {summary['jackknife']['width']:.2f}, {summary['jackknife']['findings']}",
                    flush=True,
                )
