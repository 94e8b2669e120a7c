"""Every feature, through Python and through the command, beside its floor. One core, unless --workers says otherwise.

python benchmarks/everything.py [--sizes small large huge] [--features fit jackknife ...] [--workers 2] [--peers]

The floor is the number of kernel evaluations that the feature made, times each kernel's cost on a large array.
`--peers` then runs the benchmarks against glafic, emcee and dynesty, which take an hour.
"""

import argparse
import ctypes
import json
import subprocess
import sys
import tempfile
from contextlib import chdir, contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numba
import numpy as np
from clusters import write_cluster, write_shapes
from common import run_command, timed, use_one_core

import lensfold
from lensfold.api.warm_up import warm_up_sampling, warm_up_weak_lensing
from lensfold.cosmology.plane import Plane
from lensfold.profiles.base import Profile
from lensfold.profiles.registry import PROFILES
from lensfold.profiles.tile import SIGNATURE

# Sources, members, shapes, and a released map's pixels along a side.
SIZES = {"small": (5, 10, 700, 500), "large": (120, 300, 20_000, 2000), "huge": (1200, 3000, 1_000_000, 6000)}
PEERS = ("jackknife_vs_glafic", "realisations_vs_glafic", "maps_vs_glafic", "sampler", "evidence_vs_dynesty")
# By name: the command, and the same in Python. Later ones read the results of earlier ones.
FEATURES = {
    "evaluate": ("evaluate truth.toml", lambda **_: lensfold.evaluate("truth.toml")),
    "fit": ("fit model.toml", lambda **o: lensfold.fit("model.toml", **o)),
    "jackknife": ("jackknife model.toml", lambda **o: lensfold.jackknife("model.toml", **o)),
    "compare": ("compare model.toml simple.toml", lambda **o: lensfold.compare(["model.toml", "simple.toml"], **o)),
    "grow": ("grow simple.toml", lambda **o: lensfold.grow("simple.toml", **o)),
    "sample": ("sample model.toml", lambda **o: lensfold.sample("model.toml", **o)),
    "predict": ("predict sample", lambda **o: lensfold.predict("sample", **o)),
    "simulate": ("simulate truth.toml", lambda **_: lensfold.simulate("truth.toml")),
    "calibrate": (
        "calibrate truth.toml --realisations 50 --posteriors 0",
        lambda **o: lensfold.calibrate("truth.toml", realisations=50, posteriors=0, **o),
    ),
    "release": ("release fit --pixels {pixels}", lambda **o: lensfold.release("fit", **o)),
    **{
        f"map-{method}": (
            f"map shear.fits --z-lens 0.55 --method {method}",
            lambda method=method, **o: lensfold.mass_map("shear.fits", 0.55, method=method, **o),
        )
        for method in ("halos", "maxent", "ks")
    },
}
# By default the huge size leaves out those that take hours, and maxent, which refuses so wide a field.
HUGE_FEATURES = ("evaluate", "fit", "simulate", "release", "map-ks")
COUNTS = {name: np.zeros(1) for name in PROFILES}


@cache
def counting_kernel(name):
    """Calls the real one, and counts its points and galaxies in the table's place."""
    pointer, integer = ctypes.POINTER(ctypes.c_double), ctypes.c_int64
    real = ctypes.CFUNCTYPE(None, pointer, integer, pointer, pointer, integer, integer)(PROFILES[name].addresses[0])
    members = name == "members"

    @numba.cfunc(SIGNATURE)
    def kernel(values, size, table, tile, count, with_potential):
        table[0] += count * (size // 8 if members else 1)
        real(values, size, table, tile, count, with_potential)

    return kernel


@cache
def kernel_seconds(name):
    galaxies = np.array([*np.random.default_rng(0).normal(0, 30, (2, 100)), *np.full((3, 100), 0.7)])
    lens = lensfold.Lens.build(
        Plane(0.5), [(PROFILES[name], {"galaxies": galaxies, "order": 3})] * (1 if name == "members" else 100)
    )
    points = np.random.default_rng(1).normal(0, 30, (2, 4096))
    return timed(lambda: lens.field(*points, 2), 9)[0] / 409600


@contextmanager
def counting():
    kernels = {
        name: counting_kernel(name) for name in ("nfw", "nfw_potential", "dpie", "shear", "multipole", "members")
    }
    for count in COUNTS.values():
        count[0] = 0
    with patch.object(Profile, "addresses", property(lambda p: (kernels[p.name].address, COUNTS[p.name].ctypes.data))):
        yield


def measure(name, pixels, workers):
    command, function = FEATURES[name]
    with counting():
        seconds = timed(lambda: function(workers=workers, **({"pixels": pixels} if name == "release" else {})))[0]
    floor = sum(count[0] * kernel_seconds(profile) for profile, count in COUNTS.items() if count[0])
    whole, memory = run_command(*command.format(pixels=pixels).split(), "-o", name, "--workers", workers)
    outside = whole - json.loads(Path(name, "summary.json").read_text())["seconds"]
    ratio = f"{seconds / floor:8.1f}" if floor > 1e-4 else f"{'-':>8}"
    print(f"  {name:12}{seconds:9.2f}{floor:9.2f}{ratio}{whole:9.1f}{outside:9.1f}{memory:8.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["small", "large"])
    parser.add_argument("--features", nargs="+", choices=FEATURES)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--peers", action="store_true")
    arguments = parser.parse_args()
    if arguments.workers == 1:
        use_one_core()
    warm_up_sampling(), warm_up_weak_lensing()
    imports = [sys.executable, "-c", "import numba, astropy.table, matplotlib.pyplot"]
    print(f"The three imports: {timed(lambda: subprocess.run(imports, check=True), 5)[0]:.2f} s")
    for size in arguments.sizes:
        sources, members, shapes, pixels = SIZES[size]
        print(f"{size}: {sources} sources, {members} members, {shapes} shapes, {pixels} pixels a side")
        print(f"  {'seconds':12}{'Python':>9}{'floor':>9}{'ratio':>8}{'command':>9}{'outside':>9}{'MB':>8}")
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write_cluster(Path(), sources, members)
            write_shapes(Path(), shapes)
            for name in arguments.features or (HUGE_FEATURES if size == "huge" else FEATURES):
                measure(name, pixels, arguments.workers)
    for peer in PEERS if arguments.peers else ():
        subprocess.run([sys.executable, Path(__file__).with_name(f"{peer}.py")], check=True)


if __name__ == "__main__":
    main()
