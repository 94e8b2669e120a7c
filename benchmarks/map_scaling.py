"""Time and memory of a whole map command as the catalogue grows at 80 galaxies a square arcmin.

python benchmarks/map_scaling.py [--methods halos maxent ks] [--galaxies 1000 10000 100000] [other options of map]
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from common import run_command

import lensfold

HALO = {"profile": "nfw_potential", "concentration": 4, "q": 0.8, "angle": 30}
TRUTH = {"main": HALO | {"mass": 6e14, "x": 0, "y": 0}, "second": HALO | {"mass": 1.3e14, "x": 45, "y": -40}}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["halos", "maxent", "ks"])
    parser.add_argument("--galaxies", type=int, nargs="+", default=[1000, 10000, 100000])
    arguments, options = parser.parse_known_args()
    lens = lensfold.load({"redshift": 0.55, "components": TRUTH}).lens
    for count in arguments.galaxies:
        catalogue = lensfold.mock_shear(lens, 1.2, np.random.default_rng(0), count=count, side=60 * (count / 80) ** 0.5)
        with tempfile.TemporaryDirectory() as temporary:
            path, output = Path(temporary) / "shear.fits", Path(temporary) / "out"
            lensfold.shear_table(catalogue).write(path)
            for method in arguments.methods:
                seconds, memory = run_command("map", path, "--z-lens", 0.55, "--method", method, "-o", output, *options)
                summary = json.loads((output / "summary.json").read_text())
                print(
                    f"{count:7} galaxies, {method:6}: {seconds:6.1f} s, of which {summary['seconds']:6.1f} s at work; "
                    f"{memory:.0f} MB; {summary.get('runs', '-')} runs, {len(summary['peaks'])} peaks",
                    flush=True,
                )
