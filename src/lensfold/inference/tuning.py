"""Fitting the chains' moves to a sample of their target, so that nobody has to set a step size."""

import numpy as np

from lensfold.inference.chains import STEP, Chains, Target
from lensfold.inference.mixture import Mixture, memberships, prior_mixture
from lensfold.runtime.arrays import Floats

_JUMP_SHARE = 0.25
_ACCEPTANCE = 0.35
_FIRM = 0.8  # how often a component that is far narrower than the prior reacts to another
_NARROW = 6.0  # e-folds of prior volume, from which a member counts as firm


def prior_target(most: int, size: int, jumps: bool) -> Target:
    """The prior itself, and moves that draw from it."""
    ones = np.ones((most, 1))
    return Target(
        0.0,
        np.zeros(most + 1),
        prior_mixture(size),
        ones,
        ones,
        np.zeros(1),
        np.full(most + 1, 0.7),
        _JUMP_SHARE * jumps,
    )


def with_steps_tuned(target: Target, chains: Chains) -> Target:
    """With longer or shorter steps for each n, by how these chains fared."""
    steps, size = chains.kinds == STEP, len(target.least_steps)
    sizes, chances = chains.sizes[steps], np.exp(np.minimum(chains.log_ratios[steps], 0))
    surplus = np.bincount(sizes, chances - _ACCEPTANCE, size) / (np.bincount(sizes, None, size) + 5)
    return target._replace(least_steps=np.clip(target.least_steps * np.exp(6 * surplus), 1e-4, 0.7))


def with_mixture(target: Target, mixture: Mixture, components: list[Floats]) -> Target:
    """With moves that suit a sample of the `components` of states of each n from 1."""
    # A birth should bring whatever states with one more component have more of.
    numbers = np.array([memberships(mixture, points).mean(axis=0) * n for n, points in enumerate(components, 1)])
    births = np.maximum(np.diff(numbers, axis=0, prepend=0), 0) + 0.15 * mixture.shares
    births[1:, 0] += 0.1
    births /= births.sum(axis=1, keepdims=True)
    narrowing = mixture.log_heights - np.log(mixture.shares)
    return target._replace(
        mixture=mixture,
        births=births,
        removable=births / (numbers + 0.2 * births),
        firmness=_FIRM * np.clip((narrowing - _NARROW) / 4, 0, 1),
    )
