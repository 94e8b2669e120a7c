"""A mixture of Gaussians that learns where a posterior puts its components, to propose more of the same.

Coordinates are such that the prior is a standard normal. That prior is always the mixture's first member.
"""

import math
from typing import NamedTuple

import numpy as np

from lensfold.runtime.arrays import Floats
from lensfold.runtime.compilation import entry, inner

_LEAST_PRIOR_SHARE = 0.15
_WIDENING = 1.1
_TAIL_SHARE, _TAIL_TEMPERATURE = 0.3, 6.0
_ITERATIONS = 8


class Mixture(NamedTuple):
    """Each member's share and mean, the Cholesky factor of its covariance, and that factor's inverse."""

    shares: Floats
    means: Floats
    factors: Floats
    inverses: Floats
    log_heights: Floats  # of the share times the density at the mean, over the prior's there


def make_mixture(shares: Floats, means: Floats, covariances: Floats) -> Mixture:
    """The prior, with whatever share these Gaussians leave it."""
    size = means.shape[1]
    shares, means = np.append(1 - shares.sum(), shares), np.vstack([np.zeros(size), means])
    factors = np.linalg.cholesky(np.concatenate([np.eye(size)[None], covariances]))
    log_heights = np.log(shares) - np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
    return Mixture(shares, means, factors, np.asarray(np.linalg.inv(factors), dtype=np.float64), log_heights)


def prior_mixture(size: int) -> Mixture:
    """The prior alone."""
    return make_mixture(np.empty(0), np.empty((0, size)), np.empty((0, size, size)))


@inner
def log_excess(mixture: Mixture, point: Floats, memberships: Floats) -> float:
    """The log of the mixture's density over the prior's. Fills in each member's share of that density."""
    highest = -math.inf
    for m in range(len(mixture.shares)):
        square = 0.0
        for j in range(len(point)):
            whitened = 0.0
            for k in range(j + 1):
                whitened += mixture.inverses[m, j, k] * (point[k] - mixture.means[m, k])
            square += whitened * whitened - point[j] * point[j]
        memberships[m] = mixture.log_heights[m] - 0.5 * square
        highest = max(highest, memberships[m])
    total = 0.0
    for m in range(len(mixture.shares)):
        memberships[m] = math.exp(memberships[m] - highest)
        total += memberships[m]
    for m in range(len(mixture.shares)):
        memberships[m] /= total
    return highest + math.log(total)


@inner
def draw_near(mixture: Mixture, m: int, point: Floats, step: float, noise: Floats, new: Floats) -> None:
    """Take a step that leaves the member m invariant. A step of 1 forgets `point`."""
    kept = math.sqrt(1 - step * step)
    for j in range(len(new)):
        kick = 0.0
        for k in range(j + 1):
            kick += mixture.factors[m, j, k] * noise[k]
        new[j] = mixture.means[m, j] + kept * (point[j] - mixture.means[m, j]) + step * kick


@entry
def _fill_memberships(mixture: Mixture, points: Floats, shares: Floats) -> None:
    for i in range(len(points)):
        log_excess(mixture, points[i], shares[i])


def memberships(mixture: Mixture, points: Floats) -> Floats:
    """Each member's share of the density, with a row for each point."""
    shares = np.empty((len(points), len(mixture.shares)))
    _fill_memberships(mixture, np.ascontiguousarray(points), shares)
    return shares


def refit(mixture: Mixture, points: Floats, members: int, generator: np.random.Generator) -> Mixture:
    """Fit to `points` by expectation-maximisation, from the old members and new ones seeded among the points."""
    size = points.shape[1]
    kept = 1 + np.argsort(-mixture.shares[1:])[: members - 1]
    seeds = points[generator.choice(len(points), min(2, members - len(kept)))]
    # A seed starts with the spread of its nearest neighbours.
    nearest = np.argsort(((points - seeds[:, None]) ** 2).sum(axis=2), axis=1)[:, : max(len(points) // 8, 2)]
    spreads = (points[nearest].var(axis=1) + 1e-3 * points.var(axis=0) + 1e-12)[:, None] * np.eye(size)
    covariances = np.concatenate([mixture.factors[kept] @ mixture.factors[kept].mT, spreads])
    shares = np.append(0.7 * mixture.shares[kept], np.full(len(seeds), 0.1))
    means = np.vstack([mixture.means[kept], seeds])
    for _ in range(_ITERATIONS):
        weights = memberships(make_mixture(shares, means, covariances), points)[:, 1:].T
        weights = weights[weights.sum(axis=1) > 2 * size]
        counts = weights.sum(axis=1)
        means = weights @ points / counts[:, None]
        offsets = points - means[:, None]
        covariances = (offsets.mT * weights[:, None]) @ offsets / counts[:, None, None]
        # Few points give too flat a Gaussian, so a small member leans towards its own diagonal.
        covariances += (4 * size / counts)[:, None, None] * covariances * np.eye(size) + 1e-14 * np.eye(size)
        shares = counts / max(len(points), counts.sum() / (1 - _LEAST_PRIOR_SHARE))
    return make_mixture(shares, means, _WIDENING**2 * covariances)


def with_tails(mixture: Mixture) -> Mixture:
    """With a hotter copy of each member, which reaches modes that the fit has missed."""
    variances, axes = np.linalg.eigh(covariances := mixture.factors[1:] @ mixture.factors[1:].mT)
    hotter = np.maximum(variances, 1 / (1 + (1 / variances - 1) / _TAIL_TEMPERATURE))
    shares = np.outer([1 - _TAIL_SHARE, _TAIL_SHARE], mixture.shares[1:]).ravel()
    covariances = np.concatenate([covariances, (axes * hotter[:, None]) @ axes.mT])
    return make_mixture(shares, np.tile(mixture.means[1:], (2, 1)), covariances)
