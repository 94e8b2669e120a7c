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
