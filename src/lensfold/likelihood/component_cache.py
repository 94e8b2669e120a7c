"""Each component's field at fixed points, recomputed only when that component's shape changes."""

from typing import NamedTuple

import numpy as np

from lensfold.optics.fields import FIELD_ROWS, PackedLens, sum_components
from lensfold.optics.lens import Lens
from lensfold.optics.rays import aim, refer_to_sky
from lensfold.runtime.arrays import Floats, Integers
from lensfold.runtime.compilation import ZERO, inner

UNCHANGED, RESCALED, RESHAPED = range(3)


class ComponentCache(NamedTuple):
    """Fields, and the parameters at which they were computed. NaN parameters mark a field as stale."""

    fields: Floats  # one for each component, and a spare one
    parameters: Floats  # a row for each component
    powers: Integers  # of each parameter; -1 past a component's last


def parameter_powers(lens: Lens) -> Integers:
    """The `powers` of a lens's cache."""
    powers = np.full((len(lens.profiles), max(len(profile.parameters) for profile in lens.profiles)), -1)
    for row, profile in zip(powers, lens.profiles, strict=True):
        row[: len(profile.parameters)] = [parameter.power for parameter in profile.parameters]
    return powers[lens.order]


def component_cache(powers: Integers, n_points: int) -> ComponentCache:
    """An empty cache."""
    return ComponentCache(np.empty((len(powers) + 1, FIELD_ROWS, n_points)), np.full(powers.shape, np.nan), powers)


@inner
def _compare(cache: ComponentCache, lens: PackedLens, k: int) -> tuple[int, float]:
    """How component k differs from its stored field, and by what factor if it is only rescaled."""
    change, factor = UNCHANGED, 1.0
    for j in range(cache.powers.shape[1]):
        if cache.powers[k, j] < 0:
            break
        now, stored = lens.values[lens.spans[k, 0] + j], cache.parameters[k, j]
        if now != stored:
            if cache.powers[k, j] == 0 or not abs(stored) > 0:
                return RESHAPED, 1.0
            change = RESCALED
            for _ in range(cache.powers[k, j]):
                factor *= now / stored
    return change, factor


@inner
def _accumulate(total: Floats, factor: float, field: Floats) -> None:
    for row in range(FIELD_ROWS):
        for i in range(total.shape[1]):
            total[row, i] += factor * field[row, i]


@inner
def _clear(field: Floats) -> None:
    for row in range(FIELD_ROWS):
        for i in range(field.shape[1]):
            field[row, i] = 0.0


@inner
def forget(cache: ComponentCache) -> None:
    """Mark every field as stale, as when the points or the distances have changed."""
    for k in range(len(cache.parameters)):
        cache.parameters[k, 0] = np.nan


@inner
def refresh(cache: ComponentCache, lens: PackedLens, points: Floats, trace: Floats) -> None:
    """Bring the cache up to the lens's values, and fill a trace, without potentials, from it."""
    count, spare, rays_moved = points.shape[1], cache.fields[len(lens.kernels)], False
    for p in range(len(trace)):
        aim(lens, points, ZERO, count, trace, p)
        crossings, changed = trace[p], rays_moved
        _clear(spare)
        for k in range(lens.planes[p], lens.planes[p + 1]):
            change, factor = _compare(cache, lens, k)
            if change == RESHAPED or rays_moved or not 1e-3 < factor < 1e3:
                sum_components(lens, k, k + 1, crossings, ZERO, count, cache.fields[k])
            elif change == RESCALED:
                _accumulate(cache.fields[k], factor - 1, cache.fields[k])
            for j in range(cache.powers.shape[1]):
                if cache.powers[k, j] >= 0:
                    cache.parameters[k, j] = lens.values[lens.spans[k, 0] + j]
            _accumulate(spare, 1.0, cache.fields[k])
            changed = changed or change != UNCHANGED
        _clear(trace[p])
        _accumulate(trace[p], 1.0, spare)
        refer_to_sky(lens, ZERO, count, trace, p)
        rays_moved = changed


@inner
def field_change(cache: ComponentCache, lens: PackedLens, points: Floats, scale: float, change: Floats) -> None:
    """Fill `change` with `scale` times the lens's field less the stored one, in one plane. The cache is unchanged."""
    _clear(change)
    spare = cache.fields[len(lens.kernels)]
    for k in range(len(lens.kernels)):
        kind, factor = _compare(cache, lens, k)
        if kind == RESHAPED:
            sum_components(lens, k, k + 1, points, ZERO, points.shape[1], spare)
            _accumulate(spare, -1.0, cache.fields[k])
            _accumulate(change, scale, spare)
        elif kind == RESCALED:
            _accumulate(change, scale * (factor - 1), cache.fields[k])
