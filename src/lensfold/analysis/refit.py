"""The best fit without some sources. The full fit serves only as a start."""

from collections.abc import Iterator

import numpy as np

from lensfold.analysis.fitting import BestFit
from lensfold.analysis.minima import RIVAL, linear_minima, lowest, polished, random_starts, strong_chi2
from lensfold.likelihood.matching import fit_images, image_costs
from lensfold.likelihood.objective import Solution
from lensfold.runtime.arrays import Mask
from lensfold.runtime.defaults import DEFAULT_STARTS
from lensfold.runtime.errors import ConvergenceError

_BARELY = 0.15  # of the offsets' rms
_LINEAR_ERROR = 0.1  # of chi2: how far the `linear` likelihood is trusted to rank new minima


def _barely_moved(minimum: Solution, before: Solution) -> bool:
    return bool(np.nansum((minimum.offsets - before.offsets) ** 2) < _BARELY**2 * np.nansum(minimum.offsets**2))


def _exact_minima(best: BestFit, kept: Mask, minima: list[Solution]) -> Iterator[Solution]:
    """Pairing images is slow, so where a `linear` minimum has barely moved, the full fit's pairing is the start."""
    objective, starts = best.objective, [best.solution]
    held_out = ~kept[objective.catalogue.source_index]
    for minimum in minima:
        pairs = zip(best.minima, best.rivals, strict=True)
        rival = next((rival for before, rival in pairs if rival.converged and _barely_moved(minimum, before)), None)
        if rival is None:
            if minimum.chi2 < minima[0].chi2 + RIVAL + _LINEAR_ERROR * strong_chi2(objective, minima[0]):
                yield polished(objective, kept, "image", minimum)
        elif all(rival is not start for start in starts):
            spared = image_costs(objective, rival.offsets)[held_out].sum()
            starts += [rival] if rival.chi2 - spared < best.solution.chi2 + RIVAL else []
    for start in starts:
        yield fit_images(objective, start.point, kept, offsets=start.offsets, verify=False, paired=True)


def refit(best: BestFit, kept: Mask, starts: int, generator: np.random.Generator) -> Solution:
    """To the `kept` sources, with up to a quarter as many random starts as the full fit's `starts`."""
    objective = best.objective
    constraints, parameters = objective.model.counts(kept)
    if parameters > constraints:
        raise ConvergenceError(f"the other sources give only {constraints} constraints for {parameters} parameters")
    near = [minimum.point for minimum in best.minima]
    # The less a fold holds out, the less likely it is to have a minimum that the full fit's starts did not find.
    for extra in (int(starts * min(0.25, 4 * np.mean(~kept))), DEFAULT_STARTS):
        rough = [objective.coordinates.start, *random_starts(objective, extra - 1, generator)] if extra else []
        minima = linear_minima(objective, kept, near, rough)
        if solution := lowest(_exact_minima(best, kept, minima) if best.likelihood == "image" else minima):
            return solution
    raise ConvergenceError("the refit did not converge")
