"""What each of many lenses predicts for a catalogue's images, and intervals over them."""

import warnings
from dataclasses import dataclass

import numpy as np

from lensfold.likelihood.objective import Objective
from lensfold.likelihood.positions import IMAGE
from lensfold.optics.observables import Field
from lensfold.runtime.arrays import Floats, Mask

QUANTITIES = ("magnification", "kappa", "gamma1", "gamma2", "gamma")
INTERVALS = {"": 50.0, "_low": 15.865, "_high": 84.135, "_low95": 2.5, "_high95": 97.5}


def intervals(draws: dict[str, Floats]) -> dict[str, Floats]:
    """The median and the central 68% and 95% intervals along the first axis, over the draws that are not NaN."""
    columns: dict[str, Floats] = {}
    for name, values in draws.items():
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about a column without any
            found = (
                np.nanpercentile(values, list(INTERVALS.values()), axis=0).reshape(len(INTERVALS), -1)
                if values.size
                else np.empty((len(INTERVALS), 0))
            )
        columns |= {name + suffix: row for suffix, row in zip(INTERVALS, found, strict=True)}
    return columns


def quantities(field: Field) -> Floats:
    """A row for each of QUANTITIES."""
    return np.array(
        [field.magnification, field.kappa, field.gamma1, field.gamma2, np.hypot(field.gamma1, field.gamma2)]
    )


@dataclass(frozen=True)
class ImageDraws:
    """A row for each lens, with NaN where it lacks a source's images.

    `values` has x, y, QUANTITIES and the arrival time, with a column for each image.
    """

    values: dict[str, Floats]
    sources: Floats  # x and y along the last axis
    redshifts: Floats

    def delays(self, objective: Objective, times: Floats) -> Floats:
        """In days after the image of each source that arrives first by these other `times`."""
        first = [own.start + np.argmin(np.nan_to_num(times[own], nan=np.inf)) for own in objective.catalogue.slices]
        return self.values["time"] - self.values["time"][:, np.array(first, int)[objective.catalogue.source_index]]


def image_draws(
    objective: Objective, points: Floats, noise: Floats, offsets: Floats, held: Mask | None = None
) -> ImageDraws:
    """The exact images behind each point's lens, for a source placed on the observed images plus a row of `noise`.

    Noise of the images' own errors gives each source position the scatter that its data leave it. The images are
    followed from `offsets`, where NaN marks one to leave out. Coordinates that are not `held` are refitted.
    """
    catalogue, missing = objective.catalogue, np.isnan(offsets[0])
    shifts = noise[:, objective.sections["images"]].reshape(len(points), -1, 2).mT * catalogue.sigma
    options = {"noise": noise, "missing": missing, "offsets": np.nan_to_num(offsets) - shifts, "held": held}
    found = objective.minimise_many(
        points, IMAGE, objective.all_sources, max_steps=0 if held is None else 100, **options
    )
    places, rows = catalogue.positions + shifts + found.offsets, []
    for point, (x, y) in zip(found.points, np.nan_to_num(places), strict=True):
        lens, redshifts = objective.coordinates.decode(point)
        weights = point[objective.n_lens :, None] if objective.plain else lens.weights(redshifts)
        field = lens.traced_field(x, y, weights[catalogue.source_index], potential=True)
        rows.append([x, y, *quantities(field), field.time])
    values = np.array(rows) + 0 * places[:, :1]
    named = dict(zip(("x", "y", *QUANTITIES, "time"), values.transpose(1, 0, 2), strict=True))
    return ImageDraws(named, found.sources, objective.coordinates.values(found.points)[1])


def source_noise(objective: Objective, scales: Floats, generator: np.random.Generator) -> Floats:
    """Rows of noise on the images alone, each times its scale."""
    noise = np.zeros((len(scales), len(objective.noise)))
    images = noise[:, objective.sections["images"]]
    images[:] = scales[:, None] * generator.standard_normal(images.shape)
    return noise + objective.noise
