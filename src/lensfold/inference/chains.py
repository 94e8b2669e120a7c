"""Markov chains over any number of interchangeable components, which change one or two at a time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lensfold.inference.least_squares import copy, dot
from lensfold.inference.mixture import Mixture, draw_near, log_excess
from lensfold.runtime.arrays import Floats, Integers
from lensfold.runtime.compilation import ZERO, inner, template

# A redraw comes from the mixture. A step stays near the component's own member of it. A walk borrows any member's
# shape, which lets a component climb a peak that the mixture does not know.
BIRTH, DEATH, REDRAW, WALK, STEP, IDLE = range(6)
IMPOSSIBLE = -1e30  # stands for a log-likelihood of minus infinity, which could not be tempered

Change = tuple[int, int, int, int]  # the slots removed and added for one component, then for another; -1 for none


class Target(NamedTuple):
    """The density exp(log_weights[n]) prior likelihood^power, and how to move on it.

    `births[n]` holds the shares of the mixture's members in proposing a birth from n components, and
    `removable[n]` how readily a component of each member is offered for the death that leads back.
    `firmness` is how much a component of each member gains by reacting to a change in another.
    """

    power: float
    log_weights: Floats
    mixture: Mixture
    births: Floats
    removable: Floats
    firmness: Floats
    least_steps: Floats  # for each n
    jump_share: float  # of the moves that are births, and again of deaths


class Chains(NamedTuple):
    """Random numbers for every move, and what came of them. The first axis is the chain."""

    uniforms: Floats
    normals: Floats
    counts: Integers  # of components, at each recorded state; the first is given
    points: Floats
    log_likelihoods: Floats
    kinds: Integers  # of each move
    sizes: Integers  # the number of components before it
    log_ratios: Floats  # its Metropolis-Hastings ratio, without the weights


class _State(NamedTuple):
    """A chain's components. The first n of `slots` are in use, and the rest are spare."""

    slots: Integers
    points: Floats  # these three by slot
    excess: Floats
    memberships: Floats
    odds: Floats  # working space, with an element for each slot


def chains_from(counts: Integers, points: Floats, records: int, stride: int, generator: np.random.Generator) -> Chains:
    """Chains that start at these states, and record `records` more, one every `stride` moves."""
    states, moves = (len(counts), records + 1), (len(counts), records * stride)
    chains = Chains(
        generator.random((*moves, 6)),
        generator.standard_normal((*moves, points.shape[2])),
        np.empty(states, np.int64),
        np.empty((*states, *points.shape[1:])),
        np.empty(states),
        np.empty(moves, np.int64),
        np.empty(moves, np.int64),
        np.zeros(moves),
    )
    chains.counts[:, 0], chains.points[:, 0] = counts, points
    return chains


@inner
def _pick(odds: Floats, share: float) -> int:
    """The index at which the running sum of `odds` passes `share`, or the last."""
    index = 0
    while index < len(odds) - 1 and (share := share - odds[index]) > 0:
        index += 1
    return index


@inner
def _score_components(state: _State, n: int, by_member: Floats, skipped: int) -> float:
    """Put in `odds` each component's mean of `by_member`, but 0 for the skipped one. Return their sum."""
    total = 0.0
    for k in range(n):
        state.odds[k] = dot(state.memberships[state.slots[k]], by_member) if k != skipped else 0.0
        total += state.odds[k]
    return total


@inner
def _log_birth_factor(target: Target, state: _State, n: int, k: int) -> float:
    """All but the likelihood in the ratio for the birth of the k-th of n components, from the n - 1 others."""
    slot, density = state.slots[k], 0.0
    for m in range(len(target.firmness)):
        density += state.memberships[slot, m] * target.births[n - 1, m] / target.mixture.shares[m]
    total = _score_components(state, n, target.removable[n - 1], ZERO - 1)
    return float(math.log(n * state.odds[k] / (total * density)) - state.excess[slot])


@inner
def _log_prior_ratio(new: Floats, old: Floats) -> float:
    return 0.5 * (dot(old, old) - dot(new, new))


@inner
def _swap(slots: Integers, one: int, other: int) -> None:
    slots[one], slots[other] = slots[other], slots[one]


@inner
def _choose_partner(target: Target, state: _State, n: int, k: int, share: float) -> tuple[int, int, float]:
    """A component other than k to react, and the member that it reacts as, in proportion to their firmness.

    With little firmness about, none may be chosen: that is -1. The last number normalises the choice.
    """
    norm = max(_score_components(state, n, target.firmness, k), 1.0)
    share *= norm
    for other in range(n):
        for m in range(len(target.firmness) if other != k else 0):
            if (share := share - state.memberships[state.slots[other], m] * target.firmness[m]) < 0:
                return other, m, norm
    return -1, -1, norm


@inner
def _choose_kind(target: Target, n: int, share: float) -> int:
    if share < target.jump_share:
        return BIRTH if n < len(target.births) else IDLE
    if n == 0:
        return IDLE
    if share < 2 * target.jump_share:
        return DEATH
    return REDRAW if share > 0.9 else WALK if share > 0.75 else STEP


@inner
def _classify(mixture: Mixture, state: _State, slot: int) -> None:
    state.excess[slot] = log_excess(mixture, state.points[slot], state.memberships[slot])


@inner
def _draw(target: Target, state: _State, kind: int, n: int, old: int, u: Floats, noise: Floats) -> float:
    """Propose a point for the first spare slot. Return its part of the log ratio, unless this is a birth."""
    new, odds = state.slots[n], target.mixture.shares
    if kind == BIRTH:
        odds = target.births[n]
    elif kind == STEP:
        odds = state.memberships[old]
    step = target.least_steps[n] ** u[2] if kind in (STEP, WALK) else 1.0
    draw_near(target.mixture, _pick(odds, u[3]), state.points[old], step, kind == WALK, noise, state.points[new])
    _classify(target.mixture, state, new)
    if kind == WALK:
        return _log_prior_ratio(state.points[new], state.points[old])
    return 0.0 if kind == BIRTH else float(state.excess[old] - state.excess[new])


@inner
def _move_partner(target: Target, state: _State, n: int, k: int, partner: int, member: int, norm: float) -> float:
    """Swap the partner for its shifted self in the last slot. Return what that adds to the log ratio."""
    before, moved = state.slots[partner], state.slots[-1]
    _classify(target.mixture, state, moved)
    _swap(state.slots, partner, len(state.slots) - 1)
    back = state.memberships[moved, member] / max(_score_components(state, n, target.firmness, k), 1.0)
    choice = math.log(back * norm / state.memberships[before, member])
    return choice + _log_prior_ratio(state.points[moved], state.points[before])


@template
def run_chains(
    clear: Callable[[Any], None],
    place: Callable[[Any, int, Floats], None],
    react: Callable[[Any, int, int, int, Floats], None],
    score: Callable[[Any, Change], float],
    accept: Callable[[Any, Change], None],
    problem: Any,
    target: Target,
    chains: Chains,
) -> None:
    """Fill in the chains.

    The problem keeps each component's contribution in a numbered slot, with two more slots than components.
    `clear(problem)` removes all components, and `place(problem, slot, point)` computes one.
    `score(problem, change)` is the log-likelihood, over that of no components, if the change were made, and
    `accept(problem, change)` makes it.

    `react(problem, member, old, new, point)` shifts the `point` of a component that lies in this member of the
    mixture, to make up for slot `new` replacing slot `old`. The shift must not depend on `point`, and must
    reverse with `old` and `new`. No shift at all is correct too, but mixes slowly where components compete.
    """
    most, size, mixture = chains.points.shape[2], chains.points.shape[3], target.mixture
    stride, none = chains.kinds.shape[1] // (chains.counts.shape[1] - 1), ZERO - 1
    slots, points = np.arange(most + 2), np.zeros((most + 2, size))
    state = _State(slots, points, np.zeros(most + 2), np.zeros((most + 2, len(mixture.shares))), np.zeros(most + 2))
    for c in range(len(chains.counts)):
        clear(problem)
        n = chains.counts[c, 0]
        for k in range(n):
            copy(chains.points[c, 0, k], points[slots[k]])
            _classify(mixture, state, slots[k])
            place(problem, slots[k], points[slots[k]])
            accept(problem, (none, slots[k], none, none))
        current = score(problem, (none, none, none, none))
        chains.log_likelihoods[c, 0] = current = current if current > IMPOSSIBLE else IMPOSSIBLE
        for t in range(chains.kinds.shape[1]):
            u = chains.uniforms[c, t]
            kind = _choose_kind(target, n, u[0])
            chains.kinds[c, t], chains.sizes[c, t] = kind, n
            if kind != IDLE:
                after, k, log_ratio = n + (kind == BIRTH) - (kind == DEATH), n if kind == BIRTH else int(u[1] * n), 0.0
                if kind == DEATH:
                    k = _pick(state.odds[:n], u[1] * _score_components(state, n, target.removable[after], none))
                    log_ratio = -_log_birth_factor(target, state, n, k)
                old, new = slots[k] if kind != BIRTH else none, slots[n] if kind != DEATH else none
                if new >= 0:
                    log_ratio = _draw(target, state, kind, n, old, u, chains.normals[c, t])
                    place(problem, new, points[new])

                partner, member, norm = _choose_partner(target, state, n, k, u[5])
                change = old, new, none, none
                if partner >= 0:
                    before, moved = slots[partner], slots[most + 1]
                    copy(points[before], points[moved])
                    react(problem, member, old, new, points[moved])
                    place(problem, moved, points[moved])
                    log_ratio += _move_partner(target, state, n, k, partner, member, norm)
                    change = old, new, before, moved
                if kind == BIRTH:
                    log_ratio += _log_birth_factor(target, state, after, n)

                proposed = score(problem, change)
                possible = proposed > IMPOSSIBLE
                log_ratio += target.power * ((proposed if possible else IMPOSSIBLE) - current)
                chains.log_ratios[c, t] = log_ratio
                if possible and math.log(u[4]) < log_ratio + target.log_weights[after] - target.log_weights[n]:
                    accept(problem, change)
                    _swap(slots, k, min(n, after))
                    n, current = after, proposed
                elif partner >= 0:
                    _swap(slots, partner, most + 1)
            if (t + 1) % stride == 0:
                record = (t + 1) // stride
                chains.counts[c, record], chains.log_likelihoods[c, record] = n, current
                for k in range(most):
                    copy(points[slots[k]], chains.points[c, record, k])
