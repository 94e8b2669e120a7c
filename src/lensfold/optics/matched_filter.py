"""A quick search for round clumps in a shear field."""

import numpy as np
import scipy

from lensfold.optics.grid import Grid
from lensfold.runtime.arrays import Floats

_CORES = (1.5, 3.0, 6.0)  # of the filters, in pixels


def tangential_signal(grid: Grid, positions: Floats, shapes: Floats, weights: Floats) -> Floats:
    """For filters of three sizes, the signal to noise of tangential alignment about each pixel."""
    binning, size = grid.interpolator(positions).T, [scipy.fft.next_fast_len(2 * side) for side in grid.shape]
    signal, coverage = (
        scipy.fft.fft2((binning @ (weights * values)).reshape(grid.shape), size) for values in ([1, 1j] @ shapes, 1)
    )
    offset = scipy.fft.fftfreq(size[1], 1 / size[1]) + 1j * scipy.fft.fftfreq(size[0], 1 / size[0])[:, None]
    ratios = []
    for core in _CORES:
        template = (
            -(offset.conj() ** 2) / (abs(offset) ** 2 + core**2) ** 1.5 * np.exp(-((abs(offset) / (12 * core)) ** 2))
        )
        found = scipy.fft.ifft2(signal * scipy.fft.fft2(template)).real
        variance = scipy.fft.ifft2(coverage * scipy.fft.fft2(abs(template) ** 2)).real
        ratios.append((found / np.sqrt(np.maximum(variance, 1e-3 * variance.max())))[: grid.shape[0], : grid.shape[1]])
    return np.array(ratios)


def search_grid(extent: tuple[float, float, float, float], galaxies: int) -> Grid:
    """Pixels a little finer than the galaxies' spacing."""
    return Grid.covering(extent, int(np.clip(1.5 * np.sqrt(galaxies), 32, 512)))
