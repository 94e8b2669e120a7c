"""A square mesh whose nodes are evaluated when first needed, and then shared by every source's search."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lensfold.optics.fields import PackedLens
from lensfold.optics.rays import empty_trace, trace_rays
from lensfold.runtime.arrays import Floats, Integers
from lensfold.runtime.compilation import ZERO, entry, inner

CELLS = 20  # along a side, before any is split
LEVELS = 15  # of splitting
SPAN = 1 << LEVELS  # an unsplit cell's side, in the units of a node's coordinates
CAPACITY = 1 << 15  # nodes
BASE_NODES = (CELLS + 1) ** 2  # these come first, with x varying fastest

_SLOT_BITS = 16
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class Mesh(NamedTuple):
    """The nodes so far, and a hash table that finds them by their integer coordinates."""

    origin: Floats  # x and y of node (0, 0), and the arcsec in one unit
    cusps: Floats
    hidden: Floats  # for each unsplit cell, the deflection that cusps may hide in it
    used: Integers  # its one element counts the nodes
    slots: NDArray[np.uint16]  # one more than a node's number, or 0
    keys: Integers
    points: Floats
    trace: Floats


def empty_mesh(lens: PackedLens, x: float, y: float, side: float, cusps: Floats) -> Mesh:
    """A mesh with this lower corner, for `lay_out` to fill."""
    return Mesh(
        np.array([x, y, side / (CELLS * SPAN)]),
        cusps,
        np.empty((CELLS, CELLS)),
        np.zeros(1, np.int64),
        np.empty(1 << _SLOT_BITS, np.uint16),
        np.empty(CAPACITY, np.int64),
        np.empty((2, CAPACITY)),
        empty_trace(lens, CAPACITY),
    )


@inner
def node(mesh: Mesh, ix: int, iy: int) -> int:
    """A node's number. A new node is appended, and its field is left for the caller to compute."""
    key = ix << 32 | iy
    slot = np.uint64(key) * _SCRAMBLE >> np.uint64(64 - _SLOT_BITS)
    while mesh.slots[slot]:
        if mesh.keys[mesh.slots[slot] - 1] == key:
            return int(mesh.slots[slot] - 1)
        slot = (slot + np.uint64(1)) % np.uint64(len(mesh.slots))
    number = mesh.used[0]
    mesh.used[0] = mesh.slots[slot] = number + 1
    mesh.keys[number] = key
    mesh.points[0, number] = mesh.origin[0] + ix * mesh.origin[2]
    mesh.points[1, number] = mesh.origin[1] + iy * mesh.origin[2]
    return int(number)


@inner
def keep_base_only(mesh: Mesh) -> None:
    """Forget the nodes of split cells."""
    mesh.used[0] = 0
    for slot in range(len(mesh.slots)):
        mesh.slots[slot] = 0
    for k in range(BASE_NODES):
        node(mesh, k % (CELLS + 1) * SPAN, k // (CELLS + 1) * SPAN)


@inner
def hidden_deflection(mesh: Mesh, ix: int, iy: int, span: int) -> float:
    """The most that cusps in or beside a cell can deflect."""
    size = span * mesh.origin[2]
    x, y = mesh.origin[0] + ix * mesh.origin[2] + size / 2, mesh.origin[1] + iy * mesh.origin[2] + size / 2
    total = 0.0
    for k in range(len(mesh.cusps)):
        if max(abs(mesh.cusps[k, 0] - x), abs(mesh.cusps[k, 1] - y)) < 0.75 * size:
            total += mesh.cusps[k, 2]
    return total


@entry
def lay_out(lens: PackedLens, mesh: Mesh) -> None:
    """Evaluate the unsplit mesh."""
    keep_base_only(mesh)
    trace_rays(lens, mesh.points, ZERO, mesh.used[0], ZERO, mesh.trace)
    for row in range(CELLS):
        for column in range(CELLS):
            mesh.hidden[row, column] = hidden_deflection(mesh, column * SPAN, row * SPAN, ZERO + SPAN)
