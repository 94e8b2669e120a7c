"""Draw the README's figures from the examples."""

from pathlib import Path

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
