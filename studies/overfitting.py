"""Table 2 of Nishida et al. (2025), with its Figs. 2, 3, 8 and 9: does the jackknife expose an overfitted model?

python studies/overfitting.py [--realisations 100] [-o overfitting]
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import paper_mock
from matplotlib.figure import Figure

import lensfold


def run_layout(folder, realisations, task):
    """The truth, and the calibrations of the correct model and of the overfitted one at its sigma'."""
    extra, n_sources, layout = task
    base = paper_mock.members(folder) if extra == "members" else {}
    correct = paper_mock.model(**base)
    overfitted = paper_mock.model(
        **base, **(paper_mock.spare_halo() if extra == "two halos" else paper_mock.multipoles())
    )
    options = paper_mock.options(n_sources, layout, realisations=realisations, posteriors=0)
    right = lensfold.calibrate(correct, **options)
    wrong = lensfold.calibrate(correct, [overfitted], rescale=True, **options)
    return right.truth, overfitted, *right.calibrations.values(), *wrong.calibrations.values()


def layout_figure(truth, overfitted, right, wrong):
    """For each model: its fit to one mock, then chi2 and the held-out offsets of all."""
    figure, mock = Figure(figsize=(13, 8.5), layout="constrained"), lensfold.simulate(truth).model
    for axes, model, found, name in zip(
        figure.subplots(2, 3), (truth, overfitted), (right, wrong), ("correct", "overfitted"), strict=True
    ):
        lensfold.plot_images(axes[0], lensfold.fit(model.with_catalogue(mock.images), likelihood="linear"))
        axes[0].get_legend().remove()
        lensfold.plot_chi2(axes[1], found)
        lensfold.plot_offsets(axes[2], found.pooled)
        axes[0].set_title(name)
        axes[2].set_title("width {width:.2f}, robust width {robust_width:.2f}".format(**found.figures))
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--realisations", type=int, default=100)
    parser.add_argument("-o", type=Path, default=Path("overfitting"))
    arguments = parser.parse_args()
    arguments.o.mkdir(exist_ok=True)
    tasks = [("multipoles", n, k) for n, layouts in paper_mock.LAYOUTS.items() for k in range(layouts)]
    tasks += [(extra, 5, k) for extra in ("two halos", "members") for k in range(2)]
    results = paper_mock.in_processes(partial(run_layout, arguments.o, arguments.realisations), tasks)
    overview = Figure(figsize=(15, 10), layout="constrained")
    print("correct | overfitted: constraints, parameters, dof, mean chi2, width, robust width")
    for number, (task, (truth, overfitted, right, wrong)) in enumerate(zip(tasks, results, strict=True), 1):
        title, cells = "{}, {} sources, layout {}".format(*task), []
        for model, found in ((truth, right), (overfitted.with_catalogue(truth.images), wrong)):
            numbers = "{dof:3} {mean_chi2:5.1f} {width:5.2f} {robust_width:5.2f} ({unmatched:.0%} unmatched)"
            cells.append("{:3} {:3} ".format(*model.counts()) + numbers.format(**found.figures))
        print(f"{title:34}", " | ".join(cells))
        axis = overview.add_subplot(4, 5, number)
        lensfold.plot_offsets(axis, wrong.pooled)
        axis.set_title(f"{title}: {np.std(wrong.pooled):.2f}", size=9)
        if task in (("multipoles", 5, 0), ("multipoles", 20, 0), ("members", 5, 0)):
            layout_figure(truth, overfitted, right, wrong).savefig(arguments.o / "{}_{}.png".format(*task), dpi=75)
    overview.savefig(arguments.o / "all_layouts.png", dpi=75)


if __name__ == "__main__":
    main()
