"""Draw the README's figures from the examples, and the picture of the conventions."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lensfold

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"

result = lensfold.jackknife(EXAMPLES / "simulated" / "model.toml")
figure = Figure(figsize=(11, 6), layout="constrained")
grid = figure.add_gridspec(3, 2, width_ratios=(1.4, 1), height_ratios=(1, 4, 1))
lensfold.plot_images(figure.add_subplot(grid[:, 0]), result, result.jackknife)
lensfold.plot_offsets(figure.add_subplot(grid[1, 1]), result.jackknife.offsets)
figure.savefig(HERE / "jackknife.png", dpi=100)

mapped = lensfold.mass_map(EXAMPLES / "two-halo-shear" / "shear.csv", z_lens=0.55, z_source=1.2)
figure = Figure(figsize=(11, 5.4), layout="constrained")
grid = figure.add_gridspec(3, 2, width_ratios=(1.4, 1), height_ratios=(1, 4, 1))
lensfold.plot_map(figure.add_subplot(grid[:, 0]), mapped.map, mapped.apertures)
lensfold.plot_evidence(figure.add_subplot(grid[1, 1]), mapped.map)
figure.savefig(HERE / "map.png", dpi=100)

figure = Figure(figsize=(7.5, 3.8), layout="constrained")
grid = np.meshgrid(*[np.linspace(-40, 40, 200)] * 2)
examples = {
    "convergence of a halo: q = 0.5, angle = 30": {"profile": "nfw", "q": 0.5, "angle": 30},
    "images stretched by a shear: angle = 30": {"profile": "shear", "gamma": 0.1, "angle": 30},
}
for axis, (title, component) in zip(figure.subplots(1, 2), examples.items(), strict=True):
    field = lensfold.load({"redshift": 0.5, "components": {"a": component}}).lens.field(*grid, 2)
    if component["profile"] == "nfw":
        axis.contour(*grid, field.kappa, [0.35, 0.5, 0.8], colors="#0072b2")
    else:
        turn = np.arctan2(field.gamma2, field.gamma1)[20::40, 20::40] / 2
        sticks = {"headwidth": 0, "headlength": 0, "headaxislength": 0, "pivot": "middle", "color": "#0072b2"}
        axis.quiver(*(values[20::40, 20::40] for values in grid), np.cos(turn), np.sin(turn), scale=10, **sticks)
    for label, tip in {"north": (0, 32), "east": (-32, 0), "angle": (-16, 27.7)}.items():
        axis.annotate(label, (0, 0), tip, ha="center", va="center", arrowprops={"arrowstyle": "<-"})
    axis.set(xlabel="x (arcsec, west)", ylabel="y (arcsec, north)", aspect="equal", xlim=(-40, 40), ylim=(-40, 40))
    axis.set_title(title, size=10)
figure.savefig(HERE / "conventions.png", dpi=90)
