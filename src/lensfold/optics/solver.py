"""Solving the lens equation: a mesh large enough for each source, and the search on it."""

import numpy as np
from numpy.typing import ArrayLike

from lensfold.optics.fields import PackedLens
from lensfold.optics.mesh import Mesh, empty_mesh, lay_out
from lensfold.optics.search import MAX_SEEDS, encloses, scratch, search
from lensfold.runtime.arrays import Floats

_CORNER = np.array([-0.99287, -0.99581])  # nearly -1: keeps nodes and cell edges off a symmetric lens's axes
_MAX_GROWTH = 16


class ImageFinder:
    """Finds all images behind one lens, faster for each further source. Each thread needs its own.

    `landmarks` are points (x and y rows) that the first mesh should cover, such as the observed images.
    """

    def __init__(self, lens: PackedLens, cusps: Floats, landmarks: Floats) -> None:
        self._lens, self._cusps = lens, cusps
        covered = np.hstack([cusps[:, :2].T, landmarks])
        low, high = covered.min(axis=1), covered.max(axis=1)
        self.centre = (low + high) / 2
        self._half_side = max(0.65 * float((high - low).max()), 1.0)
        self._meshes: list[Mesh] = []
        self._scratch, self._images = scratch(lens), np.empty((2, MAX_SEEDS))

    def enclosing_mesh(self, source: Floats) -> Mesh:
        """The smallest mesh that holds all images of `source`, as the search takes it.

        No mesh does if the lens is critical out to infinity, as with a shear above 1. The largest is then used.
        """
        for growth in range(_MAX_GROWTH):
            if growth == len(self._meshes):
                half_side = self._half_side * 1.7**growth
                x, y = self.centre + half_side * _CORNER
                self._meshes.append(empty_mesh(self._lens, x, y, 2 * half_side, self._cusps))
                lay_out(self._lens, self._meshes[-1])
            if encloses(self._meshes[growth], source):
                break
        return self._meshes[growth]

    def __call__(self, x: float, y: float, weights: ArrayLike) -> Floats:
        """The images' x and y, as two rows, for a source with this D_ls/D_s for each plane."""
        source = np.concatenate([(x, y), np.ravel(weights)], dtype=np.float64)
        count = search(self._lens, self.enclosing_mesh(source), source, self._scratch, self._images)
        return self._images[:, :count].copy()
