"""One run of sequential Monte Carlo that gives the evidence for every number of components at once.

A population of states for each number n is annealed from the prior to the posterior, and each rise of the
likelihood's power multiplies that n's evidence by a mean weight. Births and deaths carry states between
neighbouring n, and how often they would succeed measures the ratio of those evidences (Bennett 1976). A Kalman
filter joins the two, so that each counts where it is precise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Protocol

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from lensfold.inference.chains import BIRTH, DEATH, IDLE, Chains, Target, chains_from
from lensfold.inference.mixture import Mixture, blend, refit, with_tails
from lensfold.inference.tuning import prior_target, retuned
from lensfold.runtime.arrays import Floats, Integers
from lensfold.runtime.errors import ConvergenceError

_CHAINS = 8  # for each n
_RECORDS = 16  # of each chain in a round
_KEPT_SHARE = 0.6  # effective share of a population that survives one rise of the power
_MAX_ROUNDS = 400
_TUNING_ROUNDS = 4
_MEASURING_ROUNDS = 6
_SPARE_MEMBERS = 4  # of the mixture, beyond one for each component
_CORRELATION = 4.0  # how many successive states are worth one independent one
_DRIFT = 0.4  # the variance of a link in ln Z that lagging may cause, at unit effort


class Components(Protocol):
    """A likelihood of interchangeable components, each with `size` coordinates under a standard normal prior."""

    @property
    def size(self) -> int: ...

    def run(self, target: Target, chains: Chains) -> None:
        """Call `run_chains` from compiled code. Several threads may do so at once."""


@dataclass(frozen=True)
class Run:
    """ln Z for n = 0 to the largest n, and posterior draws for each, shaped (draw, component, coordinate)."""

    log_evidence: Floats
    draws: list[Floats]
    evaluations: int
    mixture: Mixture  # fitted to the posterior's components


class _Evidences:
    """Estimates of ln Z for each n, and their covariance. ln Z is exactly 0 for n = 0."""

    def __init__(self, most: int) -> None:
        self.values, self.covariance = np.zeros(most + 1), np.zeros((most + 1, most + 1))

    def add(self, n: int, change: float, variance: float) -> None:
        self.values[n] += change
        self.covariance[n, n] += variance

    def loosen(self, n: int, variance: float) -> None:
        """Trust ln Z(n + 1) - ln Z(n) less."""
        self.covariance[n + 1 :, n + 1 :] += variance

    def observe(self, n: int, difference: float, variance: float) -> None:
        """Take in a measurement of ln Z(n + 1) - ln Z(n)."""
        shared = self.covariance[n + 1] - self.covariance[n]
        gain = shared / (shared[n + 1] - shared[n] + variance)
        self.values += gain * (difference - self.values[n + 1] + self.values[n])
        self.covariance -= np.outer(gain, shared)


def _weights(log_likelihoods: Floats, rise: float) -> tuple[Floats, float]:
    """Normalised importance weights, and the log of their mean before that."""
    weights = np.exp(rise * (log_likelihoods - log_likelihoods.max()))
    return weights / weights.sum(), float(rise * log_likelihoods.max() + np.log(weights.mean()))


def _next_rise(strata: list[Floats], room: float) -> float:
    """The rise of the power that leaves the populations _KEPT_SHARE effective, on average."""
    shifted = np.concatenate([values - values.max() for values in strata])
    sizes = np.array([len(values) for values in strata])
    edges = np.cumsum(sizes) - sizes

    def surplus(log_rise: float) -> float:
        weights = np.exp(np.exp(log_rise) * shifted)
        return float(
            np.mean(np.log(np.add.reduceat(weights, edges) ** 2 / np.add.reduceat(weights**2, edges) / sizes))
            - np.log(_KEPT_SHARE)
        )

    return room if surplus(np.log(room)) > 0 else float(np.exp(brentq(surplus, -80, np.log(room), xtol=0.01)))


def _bridge(births: Floats, deaths: Floats) -> tuple[float, float] | None:
    """Bennett's estimate of ln Z(n + 1) - ln Z(n) from the jumps' log ratios, with its variance."""
    if min(len(births), len(deaths)) < 5:
        return None
    low, high = min(births.max(), -deaths.max()) - 20, max(births.max(), -deaths.max()) + 20
    if high - low > 1e4:
        return None
    shift = brentq(lambda c: expit(births - c).sum() - expit(deaths + c).sum(), low, high, xtol=1e-4)
    overlap = expit(births - shift).sum()
    return (shift + np.log(len(deaths) / len(births)), 2 * _CORRELATION / overlap) if overlap > 2 else None


def _resample(weights: Floats, count: int, generator: np.random.Generator) -> Integers:
    return np.searchsorted(np.cumsum(weights)[:-1], (generator.random() + np.arange(count)) / count)


class _Annealer:
    """The state of one run."""

    def __init__(
        self,
        problem: Components,
        most: int,
        effort: int,
        generator: np.random.Generator,
        hints: Sequence[Mixture],
        jumps: bool,
    ) -> None:
        self.problem, self.most, self.generator, self.hints = problem, most, generator, hints
        longer = round(effort ** (1 / 3))  # more effort buys mostly more chains, which keep rare modes alive
        self.width = _CHAINS * max(1, 4 // most) * effort // longer
        self.stride = max(3, most + 1, problem.size // 2) * longer
        self.counts = np.repeat(np.arange(most + 1), self.width)
        self.points = generator.standard_normal((len(self.counts), most, problem.size))
        self.evidences, self.evaluations, self.drift = _Evidences(most), 0, _DRIFT / effort
        self.target = prior_target(most, problem.size, jumps)
        self.fitted = self.target.mixture

    def advance(self, records: int, stride: int) -> Chains:
        """Run every chain on from where it stands, and take in what its jumps say."""
        chains = chains_from(self.counts, self.points, records, stride, self.generator)
        self.problem.run(self.target._replace(log_weights=-self.evidences.values), chains)
        self.evaluations += int((chains.kinds != IDLE).sum() + self.counts.sum())
        self.counts, self.points = chains.counts[:, -1], chains.points[:, -1]
        links = range(self.most if self.target.power else 0)
        ratios = [
            [
                chains.log_ratios[(chains.kinds == kind) & (chains.sizes == size)]
                for kind, size in ((BIRTH, n), (DEATH, n + 1))
            ]
            for n in links
        ]
        for n, measured in zip(links, starmap(_bridge, ratios), strict=True):
            if measured:
                # Earlier estimates came from a population that may have lagged, so a good bridge overrides them.
                self.evidences.loosen(n, self.drift if measured[1] < self.drift else 0.0)
                self.evidences.observe(n, *measured)
        return chains

    def restart(self, rounds: list[Chains], rise: float) -> None:
        """Raise the power, and from the rounds' states start equally many chains for each n, with moves to suit."""
        starts, sample = [np.zeros((self.width, *self.points.shape[1:]))], []
        for n in range(1, self.most + 1):
            points = np.concatenate([chains.points[chains.counts == n] for chains in rounds])
            weights, log_mean = _weights(
                np.concatenate([chains.log_likelihoods[chains.counts == n] for chains in rounds]), rise
            )
            self.evidences.add(n, log_mean, 2 * _CORRELATION * (float(weights @ weights) - 1 / len(weights)))
            starts.append(points[_resample(weights, self.width, self.generator)])
            rows = _resample(weights, max(5 * _RECORDS * self.width // (self.most + 1), 40), self.generator)
            sample.append(points[rows, :n].reshape(-1, self.problem.size))
        self.counts, self.points = np.repeat(np.arange(self.most + 1), self.width), np.concatenate(starts)
        power = 1.0 if rise == 1 - self.target.power else self.target.power + rise
        self.fitted = refit(self.fitted, np.concatenate(sample), self.most + _SPARE_MEMBERS, self.generator)
        shares = np.array([3 * max(len(self.hints), 1), *(1 for _ in self.hints)])
        mixture = blend([with_tails(self.fitted), *self.hints], (shares / shares.sum()).tolist())
        self.target = retuned(self.target, rounds[-1], mixture, sample)._replace(power=power)


def anneal(
    problem: Components,
    most: int,
    effort: int,
    generator: np.random.Generator,
    hints: Sequence[Mixture] = (),
    jumps: bool = True,
) -> Run:
    """One independent run for n = 0 to `most`. Its cost grows in proportion to `effort`.

    `hints` are the mixtures of other runs. They add to the proposals, so that no mode found there is missed here.
    """
    run = _Annealer(problem, most, effort, generator, hints, jumps)
    for _ in range(_MAX_ROUNDS):
        chains = run.advance(_RECORDS, run.stride)
        strata = [chains.log_likelihoods[chains.counts == n] for n in range(1, most + 1)]
        run.restart([chains], _next_rise(strata, 1 - run.target.power))
        if run.target.power == 1:
            break
    else:
        raise ConvergenceError(f"annealing did not reach the posterior in {_MAX_ROUNDS} rounds")
    tuning: list[Chains] = []
    for _ in range(_TUNING_ROUNDS):
        tuning.append(run.advance(_RECORDS, run.stride))
        run.restart(tuning[len(tuning) // 3 :], 0.0)
    # Moves that were fitted to the very states they act on would bias ln Z, so they are now left alone.
    settling = run.advance(_RECORDS, run.stride)
    final = run.advance(_RECORDS, run.stride * _MEASURING_ROUNDS)
    draws = [(final if (final.counts == n).any() else settling) for n in range(most + 1)]
    return Run(
        run.evidences.values,
        [chains.points[chains.counts == n, :n] for n, chains in enumerate(draws)],
        run.evaluations,
        run.fitted,
    )
