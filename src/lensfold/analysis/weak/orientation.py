"""Whether a sky catalogue's shapes were measured with +x west or east. The wrong guess erases the signal."""

from dataclasses import replace

import numpy as np
from scipy import fft
from scipy.special import logsumexp

from lensfold.data.shear import ShearCatalogue
from lensfold.optics.grid import Grid
from lensfold.runtime.errors import InputError

DECISIVE = 5.0  # in the log of the odds
_CORES = (1.5, 3.0, 6.0)  # of the filters, in pixels


def _detection(catalogue: ShearCatalogue) -> tuple[float, float]:
    """The log of the mean likelihood ratio of a round clump over all places and sizes, and the best signal to noise."""
    grid = Grid.covering(catalogue.extent, int(np.clip(1.5 * np.sqrt(len(catalogue)), 32, 512)))
    binning, weights = grid.interpolator(catalogue.positions).T, 1 / (catalogue.intrinsic + catalogue.observed)
    shape = 2 * grid.shape[0], 2 * grid.shape[1]
    shapes, coverage = (
        fft.fft2((binning @ (weights * values)).reshape(grid.shape), shape)
        for values in ([1, 1j] @ catalogue.ellipticities, 1)
    )
    offset = fft.fftfreq(shape[1], 1 / shape[1]) + 1j * fft.fftfreq(shape[0], 1 / shape[0])[:, None]
    ratios = []
    for core in _CORES:
        template = (
            -(offset.conj() ** 2) / (abs(offset) ** 2 + core**2) ** 1.5 * np.exp(-((abs(offset) / (12 * core)) ** 2))
        )
        signal, variance = (
            fft.ifft2(shapes * fft.fft2(template)).real,
            fft.ifft2(coverage * fft.fft2(abs(template) ** 2)).real,
        )
        ratios.append((signal / np.sqrt(np.maximum(variance, 1e-3 * variance.max())))[: grid.shape[0], : grid.shape[1]])
    heights = np.maximum(ratios, 0)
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
