"""Which sources are held out together. Knots of one galaxy would otherwise give each other away."""

import numpy as np
import scipy

from lensfold.model.model import Model
from lensfold.runtime.arrays import Floats
from lensfold.runtime.defaults import Grouping

KNOT_DISTANCE = 3.0  # arcsec


def _same_redshift(model: Model, redshifts: Floats, one: int, other: int) -> bool:
    """Spectroscopic redshifts must agree to 600 km/s, and fitted ones to 4% in 1 + z."""
    tolerance = 0.04 if model.redshifts[one].free or model.redshifts[other].free else 0.002
    return bool(abs(redshifts[one] - redshifts[other]) <= tolerance * (1 + redshifts[one]))


def find_knots(model: Model, redshifts: Floats) -> list[list[int]]:
    """Sets of sources at one redshift whose images lie side by side.

    Two sources are linked if at least two images of each, and most of those of the one with fewer, are
    neighbours. Neighbours are within KNOT_DISTANCE, and within a tenth of the span of the catalogue.
    """
    catalogue, n = model.images, len(model.images.sources)
    owner, sizes = catalogue.source_index.tolist(), np.bincount(catalogue.source_index)
    reach = min(KNOT_DISTANCE, 0.1 * np.ptp(catalogue.positions, axis=1).max())
    neighbours: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for i, k in scipy.spatial.KDTree(catalogue.positions.T).query_pairs(reach):
        if owner[i] != owner[k]:
            neighbours.setdefault((owner[i], owner[k]), []).append((i, k))
    links = []
    for (one, other), pairs in neighbours.items():
        shared = min(len(set(side)) for side in zip(*pairs, strict=True))
        if shared >= 2 and 2 * shared > min(sizes[one], sizes[other]) and _same_redshift(model, redshifts, one, other):
            links.append((one, other))
    if not links:
        return []
    graph = scipy.sparse.coo_array((np.ones(len(links)), np.transpose(links)), shape=(n, n))
    labels = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    return [np.flatnonzero(labels == label).tolist() for label in np.flatnonzero(np.bincount(labels) > 1)]


def make_folds(model: Model, redshifts: Floats, grouping: Grouping) -> tuple[list[list[int]], list[list[int]]]:
    """The sources of each fold, and the knots that were found, which are sought only if no groups are given."""
    sources = model.images.sources
    knots = [] if any(source.group for source in sources) else find_knots(model, redshifts)
    keys: list[object] = list(range(len(sources)))
    if grouping == "auto":
        first = {s: knot[0] for knot in knots for s in knot}
        keys = [source.group.casefold() or first.get(s, s) for s, source in enumerate(sources)]
    folds: dict[object, list[int]] = {}
    for s, (key, own) in enumerate(zip(keys, model.images.slices, strict=True)):
        if own.stop - own.start > 1:  # one image predicts nothing
            folds.setdefault(key, []).append(s)
    return list(folds.values()), knots
