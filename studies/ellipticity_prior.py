"""The prior on a halo's potential ellipticity, derived again from triaxial halos (Marshall 2006, Fig. 1).

python studies/ellipticity_prior.py [--halos 2000] [-o ellipticity_prior.png]

Axis ratios follow the fits of Jing and Suto (2002). A triaxial NFW halo projects to an NFW with elliptical
density, whose isopotential through the scale radius gives the ellipticity (1 - q) / (1 + q).
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation

import lensfold

REDSHIFT, MATTER = 0.55, 0.615  # the density parameter there
SCALE_RADIUS = 60.0  # arcsec; roughly that of the halo below


def projected_axis_ratios(count, mass_ratio, generator):
    """For halos of `mass_ratio` times the nonlinear mass, seen from random directions."""
    scaling = mass_ratio ** (0.07 * MATTER**0.7)
    least = np.clip(generator.normal(0.54, 0.113, count) / scaling, 0.1, 1)  # a / c
    floor = np.maximum(least, 0.5)
    middle = least / (floor + (1 - floor) * generator.beta(2, 2, count))  # b / c, from a parabola in a / b
    turns = Rotation.random(count, generator).as_matrix()[:, :2]
    squares = np.linalg.eigvalsh((turns * np.column_stack([least, middle, np.ones(count)])[:, None] ** 2) @ turns.mT)
    return np.sqrt(squares[:, 0] / squares[:, 1])


def potential_ellipticity(q):
    """Of the isopotential that crosses the minor axis of this density at the scale radius."""
    halo = {"profile": "nfw", "mass": 6e14, "concentration": 3.5, "x": 0, "y": 0, "q": float(q), "angle": 0}
    lens = lensfold.load({"redshift": REDSHIFT, "components": {"halo": halo}}).lens

    def potential(x, y):
        return float(lens.field(x, y, 2.0, potential=True).potential)

    major = brentq(lambda y: potential(0, y) - potential(SCALE_RADIUS, 0), 0.9 * SCALE_RADIUS, 10 * SCALE_RADIUS)
    return (major - SCALE_RADIUS) / (major + SCALE_RADIUS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--halos", type=int, default=20000)
    parser.add_argument("-o", "--output", default="ellipticity_prior.png")
    arguments = parser.parse_args()
    ratios = np.linspace(0.08, 1, 40)
    table = [potential_ellipticity(q) for q in ratios]
    axis = Figure(figsize=(6, 4), layout="constrained").subplots()
    for mass_ratio in (1, 30, 300):
        found = np.interp(projected_axis_ratios(arguments.halos, mass_ratio, np.random.default_rng(0)), ratios, table)
        print(f"M / M* = {mass_ratio:3}: mean {found.mean():.3f}, width {found.std():.3f}")
        axis.hist(found, np.linspace(0, 0.35, 36), density=True, histtype="step", label=f"M / M* = {mass_ratio}")
    grid = np.linspace(0, 0.35, 200)
    axis.plot(grid, stats.norm.pdf(grid, 0.125, 0.05), "k--", label="Marshall (2006)")
    axis.set(xlabel="ellipticity of the potential", ylabel="probability density")
    axis.legend(frameon=False)
    axis.figure.savefig(arguments.output, dpi=110)


if __name__ == "__main__":
    main()
