"""A mixture of Gaussians that learns where a posterior puts its components, to propose more of the same.

Coordinates are such that the prior is a standard normal. That prior is always the mixture's first member.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lensfold.runtime.arrays import Floats, Integers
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

    @property
    def covariances(self) -> Floats:
        """Of the members."""
        return self.factors @ self.factors.mT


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
def draw_near(mixture: Mixture, m: int, point: Floats, step: float, walk: bool, noise: Floats, new: Floats) -> None:
    """Take a step that leaves the member m invariant. A step of 1 forgets `point`. A `walk` has no drift."""
    kept = 1.0 if walk else math.sqrt(1 - step * step)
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


def _most_needed(densities: Floats, background: Floats, count: int) -> Integers:
    """Drop members one by one, each time the one whose points the rest explain best."""
    kept = np.arange(densities.shape[1])
    while len(kept) > count:
        shares = densities[:, kept] / (background + densities[:, kept].sum(axis=1) + 1e-300)[:, None]
        kept = np.delete(kept, np.log1p(-0.999 * shares).sum(axis=0).argmax())
    return kept


def refit(mixture: Mixture, points: Floats, members: int, generator: np.random.Generator) -> Mixture:
    """Fit to `points` by expectation-maximisation, from the old members and new ones seeded among the points."""
    size = points.shape[1]
    owners = memberships(mixture, points)
    # New members are seeded mostly where only the prior explains the points.
    kept = 1 + _most_needed(owners[:, 1:], owners[:, 0], members - 2)
    unexplained = owners[:, 0] + 0.02
    seeds = points[generator.choice(len(points), 2, p=unexplained / unexplained.sum())]
    spreads = np.empty((2, size, size))
    for spread, seed, share in zip(spreads, seeds, (1 / 8, 1 / 40), strict=True):
        nearest = points[np.argsort(((points - seed) ** 2).sum(axis=1))[: max(int(share * len(points)), 4)]]
        spread[:] = np.diag(nearest.var(axis=0) + 1e-3 * points.var(axis=0) + 1e-12)
    covariances = np.concatenate([mixture.covariances[kept], spreads])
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
    variances, axes = np.linalg.eigh(mixture.covariances[1:])
    hotter = np.maximum(variances, 1 / (1 + (1 / variances - 1) / _TAIL_TEMPERATURE))
    tails = make_mixture(mixture.shares[1:], mixture.means[1:], (axes * hotter[:, None]) @ axes.mT)
    return blend([mixture, tails], [1 - _TAIL_SHARE, _TAIL_SHARE])


def blend(mixtures: Sequence[Mixture], shares: Sequence[float]) -> Mixture:
    """Several mixtures as one."""
    parts = [
        (share * one.shares[1:], one.means[1:], one.covariances[1:])
        for one, share in zip(mixtures, shares, strict=True)
    ]
    return make_mixture(*map(np.concatenate, zip(*parts, strict=True)))
