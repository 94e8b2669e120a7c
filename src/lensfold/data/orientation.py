"""Whether a sky catalogue's shapes were measured with +x west or east. The wrong guess erases the signal."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from lensfold.data.shear import ShearCatalogue
from lensfold.optics.matched_filter import search_grid, tangential_signal
from lensfold.runtime.errors import InputError

DECISIVE = 5.0  # in the log of the odds


def _detection(catalogue: ShearCatalogue) -> tuple[float, float]:
    """The log of the mean likelihood ratio of a round clump over all places and sizes, and the best signal to noise."""
    grid = search_grid(catalogue.extent, len(catalogue))
    heights = np.maximum(tangential_signal(grid, catalogue.positions, catalogue.ellipticities, catalogue.precision), 0)
    return float(logsumexp(heights**2 / 2)), float(heights.max())


def orient(catalogue: ShearCatalogue) -> ShearCatalogue:
    """The catalogue with e2 for +x west, if the data decide that clearly."""
    if catalogue.oriented:
        return catalogue
    choices = {"west": catalogue, "east": catalogue.mirrored_shapes()}
    (west, west_peak), (east, east_peak) = map(_detection, choices.values())
    peaks = f"the strongest tangential signal has S/N {west_peak:.1f} with +x west and {east_peak:.1f} with +x east"
    if abs(west - east) < DECISIVE:
        raise InputError(
            f"the data do not show which way +x points ({peaks}); give --x-axis west or east", catalogue.path
        )
    axis = "west" if west > east else "east"
    return replace(
        choices[axis], oriented=True, notes=(*catalogue.notes, f"The shapes were taken to have +x {axis}: {peaks}.")
    )
