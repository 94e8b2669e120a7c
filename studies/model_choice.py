"""How often `compare`, the p-value and the verdict are right, over mocks that each have their own sources.

python studies/model_choice.py [--mocks 400] [--sources 5]
"""

import argparse
from functools import partial

import numpy as np
import paper_mock

import lensfold


def judged(catalogue, **others):
    """Whether the p-value is below 0.05, and whether the verdict has each of two findings."""
    result = lensfold.jackknife(paper_mock.model(**others).with_catalogue(catalogue), starts=8, workers=1)
    small = result.jackknife.p_value is not None and result.jackknife.p_value.value < 0.05
    return small, *(finding in result.verdict.findings for finding in ("mispredicts", "too_flexible"))


def chosen(catalogue):
    """Whether the correct model wins, though the other's sigma is rescaled."""
    overfitted = paper_mock.model(**paper_mock.multipoles()).with_catalogue(catalogue.scaled(0.7))
    models = {"correct": paper_mock.model().with_catalogue(catalogue), "overfitted": overfitted}
    ranking = lensfold.compare(models, starts=8, workers=1).ranking
    return ranking[0].model == "correct", min(ranking, key=lambda rank: rank.aic).model == "correct"


def attempt(test, n_sources, two_halos, seed):
    truth = paper_mock.model(**(paper_mock.second_halo() if two_halos else {}))
    try:
        return test(lensfold.simulate(truth, paper_mock.triples(n_sources), seed=seed).model.images)
    except lensfold.ConvergenceError:
        return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mocks", type=int, default=400)
    parser.add_argument("--sources", type=int, default=5)
    arguments = parser.parse_args()
    verdicts = "p < 0.05", "mispredicts", "too_flexible"
    for title, test, two_halos, names, count in (
        ("The true model", judged, False, verdicts, arguments.mocks),
        ("A model that lacks a halo", judged, True, verdicts, arguments.mocks // 2),
        ("The correct model is chosen", chosen, False, ("by compare", "by AIC"), arguments.mocks),
    ):
        found = paper_mock.in_processes(partial(attempt, test, arguments.sources, two_halos), range(count))
        rates = np.mean([row for row in found if row], axis=0)
        shares = ", ".join(f"{name} {rate:.1%}" for name, rate in zip(names, rates, strict=True))
        print(f"{title}: {shares} ({found.count(None)} of {count} failed)", flush=True)


if __name__ == "__main__":
    main()
