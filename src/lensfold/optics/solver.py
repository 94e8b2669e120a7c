"""Solving the lens equation: a grid large enough for each source, and the search on it."""

import numpy as np

from lensfold.optics.fields import FIELD_ROWS, PackedLens, fill_field
from lensfold.optics.search import MAX_SEEDS, Grid, encloses, mark_cusps, scratch, search
from lensfold.runtime.arrays import Floats

_CELLS = 20
_UNIT_GRID = np.array(np.meshgrid(*[np.linspace(-1, 1, _CELLS + 1)] * 2)).reshape(2, -1)
_UNIT_GRID += [[0.00713], [0.00419]]  # keeps nodes and cell edges off a symmetric lens's axes
_MAX_GROWTH = 16


class ImageFinder:
    """Finds all images behind one lens. Each thread needs its own.

    `landmarks` are points (x and y rows) that the first grid should cover, such as the observed images.
    """

    def __init__(self, lens: PackedLens, cusps: Floats, landmarks: Floats) -> None:
        self._lens, self._cusps = lens, cusps
        covered = np.hstack([cusps[:, :2].T, landmarks])
        low, high = covered.min(axis=1), covered.max(axis=1)
        self.centre = (low + high) / 2
        self._half_side = max(0.65 * float((high - low).max()), 1.0)
        self._grids: list[Grid] = []
        self._scratch, self._images = scratch(), np.empty((2, MAX_SEEDS))

    def _grid(self, growth: int) -> Grid:
        if growth == len(self._grids):
            points = self.centre[:, None] + self._half_side * 1.7**growth * _UNIT_GRID
            grid = Grid(points, np.empty((FIELD_ROWS, points.shape[1])), np.empty((_CELLS, _CELLS)), self._cusps)
            fill_field(self._lens, points, grid.field)
            mark_cusps(grid)
            self._grids.append(grid)
        return self._grids[growth]

    def enclosing_grid(self, source: Floats) -> Grid:
        """The smallest grid that holds all images of `source` (x, y, D_ls/D_s).

        No grid does if the lens is critical out to infinity, as with a shear above 1. The largest is then used.
        """
        for growth in range(_MAX_GROWTH):
            if encloses(grid := self._grid(growth), source):
                break
        return grid

    def __call__(self, x: float, y: float, weight: float) -> Floats:
        """The images' x and y, as two rows, for a source of this D_ls/D_s."""
        source = np.array([x, y, weight], dtype=np.float64)
        count = search(self._lens, self.enclosing_grid(source), source, self._scratch, self._images)
        return self._images[:, :count].copy()
