"""The compiled search for every image of a source.

A square cell of the image plane is dropped once its map in the source plane clearly misses the source, and is
handed to Newton's method once that map is clearly one to one. Any other cell is split in four. The search
sees the lens only as rays and their Jacobians, which it does not assume to be symmetric.
"""

import math
from typing import NamedTuple

import numpy as np

from lensfold.optics.fields import FIELD_ROWS, PackedLens, compute_field
from lensfold.runtime.arrays import Floats
from lensfold.runtime.compilation import ZERO, entry, inlined, inner

MAX_CELLS = 2048  # split at one level; only a nearly perfect Einstein ring needs more
MAX_SEEDS = 4096
_LEVELS = 15
# A cell is a row: its lower corner, the deflection that cusps may hide in it, and a ray at each corner.
_HIDDEN, _RAYS, _RAY = 2, 3, 6  # a ray: its miss of the source in x and y, then the Jacobian by rows
_CELL = _RAYS + 4 * _RAY
_MISSES, _ONE_TO_ONE, _UNCLEAR = range(3)


class Grid(NamedTuple):
    """The lens on a square grid, which every source's search starts from."""

    points: Floats  # x varies fastest
    field: Floats
    hidden: Floats  # for each cell, the deflection that cusps may hide in it
    cusps: Floats


class Scratch(NamedTuple):
    """The search's arrays."""

    cells: Floats
    points: Floats
    field: Floats
    seeds: Floats  # rows of x, y and the size of the cell


def scratch() -> Scratch:
    """Working space, of which a search touches only the little that it needs."""
    points = 5 * MAX_CELLS
    shapes = (2, MAX_CELLS + 1, _CELL), (2, points), (FIELD_ROWS, points), (MAX_SEEDS, 3)
    return Scratch(*map(np.empty, shapes))


@inlined
def _ray(points: Floats, field: Floats, i: int, source: Floats) -> tuple[float, float, float, float, float, float]:
    weight = source[2]
    miss_x, miss_y = points[0, i] - weight * field[0, i] - source[0], points[1, i] - weight * field[1, i] - source[1]
    return (
        miss_x,
        miss_y,
        1 - weight * field[2, i],
        -weight * field[4, i],
        -weight * field[4, i],
        1 - weight * field[3, i],
    )


@inner
def _set_corner(cell: Floats, corner: int, points: Floats, field: Floats, i: int, source: Floats) -> None:
    ray = _ray(points, field, i, source)
    for k in range(_RAY):
        cell[_RAYS + corner * _RAY + k] = ray[k]


@inner
def _hidden_deflection(cusps: Floats, x: float, y: float, size: float) -> float:
    """The most that cusps in or beside a cell can deflect."""
    total = 0.0
    for k in range(len(cusps)):
        if abs(cusps[k, 0] - x - size / 2) < 0.8 * size and abs(cusps[k, 1] - y - size / 2) < 0.8 * size:
            total += cusps[k, 2]
    return total


@entry
def mark_cusps(grid: Grid) -> None:
    """Fill in `grid.hidden`."""
    n, size = len(grid.hidden), grid.points[0, 1] - grid.points[0, 0]
    for row in range(n):
        for column in range(n):
            x, y = grid.points[0, column], grid.points[1, row * (n + 1)]
            grid.hidden[row, column] = _hidden_deflection(grid.cusps, x, y, size)


@inner
def _judge(cell: Floats, size: float, weight: float) -> tuple[int, float, float]:
    """What to do with a cell, and the best guess of its image."""
    x0, x1, x2, x3 = cell[_RAYS], cell[_RAYS + _RAY], cell[_RAYS + 2 * _RAY], cell[_RAYS + 3 * _RAY]
    y0, y1, y2, y3 = cell[_RAYS + 1], cell[_RAYS + _RAY + 1], cell[_RAYS + 2 * _RAY + 1], cell[_RAYS + 3 * _RAY + 1]
    mean_x, mean_y, half = (x0 + x1 + x2 + x3) / 4, (y0 + y1 + y2 + y3) / 4, 0.5 / size
    a, b = (x1 - x0 + x3 - x2) * half, (x2 - x0 + x3 - x1) * half
    c, d = (y1 - y0 + y3 - y2) * half, (y2 - y0 + y3 - y1) * half
    determinant, worst = abs(a * d - b * c), 0.0
    # Look for a gap towards the source, and across each side of the cell's map.
    for axis in range(3):
        nx, ny = (mean_x, mean_y) if axis == 0 else (d, -b) if axis == 1 else (-c, a)
        low, high, bend = math.inf, -math.inf, 0.0
        for at in range(_RAYS, _CELL, _RAY):
            along = nx * cell[at] + ny * cell[at + 1]
            low, high = min(low, along), max(high, along)
            in_x, in_y = (
                nx * (cell[at + 2] - a) + ny * (cell[at + 4] - c),
                nx * (cell[at + 3] - b) + ny * (cell[at + 5] - d),
            )
            bend = max(bend, abs(in_x) + abs(in_y))
        margin = 0.5 * size * bend  # twice what a quadratic map can stray
        if cell[_HIDDEN]:
            margin += 2 * weight * cell[_HIDDEN] * math.sqrt(nx * nx + ny * ny)
        if low > margin or high < -margin or not low <= high:
            return _MISSES, 0.0, 0.0
        worst = max(worst, bend) if axis else 0.0
    x = cell[0] + size / 2 - min(max((d * mean_x - b * mean_y) / (a * d - b * c), -size / 2), size / 2)
    y = cell[1] + size / 2 - min(max((a * mean_y - c * mean_x) / (a * d - b * c), -size / 2), size / 2)
    return _ONE_TO_ONE if worst < 0.5 * determinant and not cell[_HIDDEN] else _UNCLEAR, x, y


@inner
def _file(
    cells: Floats, kept: int, seeds: Floats, found: int, size: float, weight: float, last: bool
) -> tuple[int, int]:
    """Drop the new cell `cells[kept]`, keep it for splitting, or make it a seed. Return the two new counts."""
    verdict, x, y = _judge(cells[kept], size, weight)
    if verdict == _UNCLEAR and not last and kept < MAX_CELLS:
        return kept + 1, found
    if verdict != _MISSES and found < MAX_SEEDS:
        seeds[found, 0], seeds[found, 1], seeds[found, 2] = x, y, size
        return kept, found + 1
    return kept, found


@inner
def _polish(lens: PackedLens, source: Floats, work: Scratch, count: int, images: Floats) -> int:
    """Run Newton's method from the seeds, fill `images` with the distinct roots, and count them."""
    seeds, points, found = work.seeds, work.points, 0
    for _ in range(12):
        for i in range(count):
            points[0, i], points[1, i] = seeds[i, 0], seeds[i, 1]
        compute_field(lens, ZERO, len(lens.kernels), points, count, work.field)
        moving = 0
        for i in range(count):
            miss_x, miss_y, a, b, c, d = _ray(points, work.field, i, source)
            dx, dy = (b * miss_y - d * miss_x) / (a * d - b * c), (c * miss_x - a * miss_y) / (a * d - b * c)
            x, y, size, length = seeds[i, 0] + dx, seeds[i, 1] + dy, seeds[i, 2], abs(dx) + abs(dy)
            if length < 1e-7 and abs(miss_x) + abs(miss_y) < 1e-5:
                new = True
                for k in range(found):
                    new = new and abs(images[0, k] - x) + abs(images[1, k] - y) > 1e-6
                images[0, found], images[1, found] = x, y
                found += new
            elif length < 2 * size:  # a longer step leads to another cell's image
                seeds[moving, 0], seeds[moving, 1], seeds[moving, 2] = x, y, size
                moving += 1
        count = moving
    return found


@entry
def encloses(grid: Grid, source: Floats) -> bool:
    """Whether the grid's whole edge lies beyond the critical curves and the source's outermost images."""
    side = len(grid.hidden) + 1
    for k in range(side):
        for edge in range(4):
            i = (k * side, k * side + side - 1, k, side * (side - 1) + k)[edge]
            miss_x, miss_y, a, b, c, d = _ray(grid.points, grid.field, i, source)
            if not ((-miss_x, miss_x, -miss_y, miss_y)[edge] > 0 and a * d > b * c and a + d > 0):
                return False
    return True


@entry
def search(lens: PackedLens, grid: Grid, source: Floats, work: Scratch, images: Floats) -> int:
    """Fill the columns of `images` with the images of `source` (x, y, D_ls/D_s), and count them."""
    n, size = len(grid.hidden), grid.points[0, 1] - grid.points[0, 0]
    cells, kept, found = work.cells[0], ZERO, ZERO
    for row in range(n):
        for column in range(n):
            cell, i = cells[kept], row * (n + 1) + column
            cell[0], cell[1], cell[_HIDDEN] = grid.points[0, i], grid.points[1, i], grid.hidden[row, column]
            for corner in range(4):
                _set_corner(cell, corner, grid.points, grid.field, i + corner % 2 + corner // 2 * (n + 1), source)
            kept, found = _file(cells, kept, work.seeds, found, size, source[2], n < 0)
    for level in range(1, _LEVELS + 1):
        parents, count, size = cells, kept, size / 2
        cells, kept = work.cells[level % 2], ZERO
        # Number a split cell's nine nodes by rows. The new ones are 1, 3, 4, 5 and 7.
        for k in range(count):
            for new, node in enumerate((1, 3, 4, 5, 7)):
                work.points[0, 5 * k + new] = parents[k, 0] + node % 3 * size
                work.points[1, 5 * k + new] = parents[k, 1] + node // 3 * size
        compute_field(lens, ZERO, len(lens.kernels), work.points, 5 * count, work.field)
        for k in range(count):
            for child in range(4):
                cell = cells[kept]
                cell[0], cell[1] = parents[k, 0] + child % 2 * size, parents[k, 1] + child // 2 * size
                cell[_HIDDEN] = _hidden_deflection(grid.cusps, cell[0], cell[1], size) if parents[k, _HIDDEN] else 0.0
                for corner in range(4):
                    if corner == child:
                        for at in range(_RAYS + corner * _RAY, _RAYS + (corner + 1) * _RAY):
                            cell[at] = parents[k, at]
                    else:
                        node = child % 2 + corner % 2 + 3 * (child // 2 + corner // 2)
                        new = (0, 0, 0, 1, 2, 3, 0, 4)[node]
                        _set_corner(cell, corner, work.points, work.field, 5 * k + new, source)
                kept, found = _file(cells, kept, work.seeds, found, size, source[2], level == _LEVELS)
    return _polish(lens, source, work, found, images)
