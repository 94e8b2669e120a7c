"""The mock of Nishida et al. (2025), Table 1: does the jackknife tell an overfitted model from the correct one?

python studies/overfitting.py [--sources 5 20] [--layouts 9] [--realisations 100] [--likelihood linear]
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import lensfold

SIGMA = 0.4
HALO = {"mass": 6e14 / 0.7, "concentration": 8, "x": 0, "y": 0, "q": 0.5, "angle": -45}
SHEAR = {"gamma": 0.05, "angle": 60}


def model(multipoles=()):
    """The paper's lens, free to move from its true values, with extra multipoles of these orders."""
    components = {
        "halo": {"profile": "nfw", **{name: {"start": value} for name, value in HALO.items()}},
        "shear": {"profile": "shear", "z_source": 2, **{name: {"start": value} for name, value in SHEAR.items()}},
        **{f"order{m}": {"profile": "multipole", "order": m, "z_source": 2} for m in multipoles},
    }
    return lensfold.load({"redshift": 0.6, "mass_definition": "virial", "components": components})


def jackknives(fitted, catalogues, **options):
    """One result for each catalogue, and the number of those on which the fit or every fold failed."""
    results = []
    for catalogue in catalogues:
        try:
            results.append(lensfold.jackknife(fitted.with_catalogue(catalogue), groups="none", workers=1, **options))
        except lensfold.ConvergenceError:
            continue
    return results, len(catalogues) - len(results)


def statistics(results, failures):
    """Figures over all realisations of one layout."""
    offsets = np.concatenate([result.jackknife.offsets for result in results])
    studentised = np.concatenate([result.jackknife.studentised for result in results])
    return {
        "dof": results[0].dof,
        "chi2": np.mean([result.chi2 for result in results]),
        "width": offsets.std(),
        "robust": 1.4826 * np.median(abs(offsets)),
        "expected": np.nanmedian([result.jackknife.expected_width for result in results]),
        "studentised": 1.4826 * np.median(abs(studentised)),
        "unmatched": np.mean([len(result.jackknife.unmatched) / len(result.images) for result in results]),
        "flexible": np.mean(["too_flexible" in result.verdict.findings for result in results]),
        "mispredicts": np.mean(["mispredicts" in result.verdict.findings for result in results]),
        "passed": np.mean([result.verdict.passed for result in results]),
        "failed folds": np.mean([len(result.jackknife.failed) / len(result.sources) for result in results]),
        "failed runs": failures,
    }


def run_layout(n_sources, layout, realisations, likelihood="linear", starts=8):
    """The statistics of the correct model, and of the overfitted one with its sigma rescaled (the paper's Eq. 8)."""
    generator = np.random.default_rng([n_sources, layout])
    correct, overfitted = model(), model(multipoles=(3, 4, 5))
    truth = lensfold.draw_sources(correct.lens, n_sources, generator, sigma=SIGMA, z_err=0.1, images=(3, 3))
    catalogues = [lensfold.add_noise(truth, generator) for _ in range(realisations)]
    options = {"likelihood": likelihood, "starts": starts}
    fits = [lensfold.fit(overfitted.with_catalogue(catalogue), workers=1, **options) for catalogue in catalogues]
    sigma = SIGMA * np.sqrt(np.mean([fit.chi2 for fit in fits]) / fits[0].dof)
    rescaled = [lensfold.with_sigma(catalogue, sigma) for catalogue in catalogues]
    options["held_out_redshift"] = "catalogue"
    return (
        statistics(*jackknives(correct, catalogues, **options)),
        statistics(*jackknives(overfitted, rescaled, **options)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=int, nargs="+", default=[5, 20])
    parser.add_argument("--layouts", type=int, default=9)
    parser.add_argument("--realisations", type=int, default=100)
    parser.add_argument("--likelihood", default="linear")
    arguments = parser.parse_args()
    for n_sources in arguments.sources:
        run = partial(run_layout, n_sources, realisations=arguments.realisations, likelihood=arguments.likelihood)
        with ProcessPoolExecutor() as pool:
            layouts = list(pool.map(run, range(arguments.layouts)))
        print(f"\n{n_sources} sources: median (least to most) over {len(layouts)} layouts")
        print(f"{'':14}{'correct':>26}{'overfitted':>26}")
        for key in layouts[0][0]:
            columns = (np.percentile([layout[k][key] for layout in layouts], [50, 0, 100]) for k in (0, 1))
            print(f"{key:14}" + "".join("{:.3g} ({:.3g} to {:.3g})".format(*column).rjust(26) for column in columns))
        print(f"mean chi2 of the correct model: {np.mean([correct['chi2'] for correct, _ in layouts]):.2f}")
        ratios = np.percentile([over["robust"] / correct["robust"] for correct, over in layouts], [50, 0, 100])
        print("robust width, overfitted over correct: {:.2f} ({:.2f} to {:.2f})".format(*ratios))


if __name__ == "__main__":
    main()
