"""Priors that were centred on a fit to the very images that the jackknife holds out."""

import numpy as np

from lensfold.analysis.fitting import BestFit
from lensfold.inference.least_squares import global_covariance

_CENTRED = 0.15  # of a prior's standard deviation; an honest prior comes this close about one time in ten
_INFORMATIVE = 10.0  # a prior this many times wider than the data's own error tells a fold nothing


def leaking_priors(best: BestFit) -> list[str]:
    """The informative priors centred on the best fit, if there are too many of them for chance."""
    coordinates, linear = best.objective.coordinates, best.solution.linear
    values = coordinates.parameters(best.solution.point)[0]
    data_rows = linear.local >= 0
    from_data = linear._replace(global_slopes=linear.global_slopes * data_rows)
    loose = 1 / (30 * np.maximum(coordinates.space.scale, coordinates.usual_scale)) ** 2
    loose[coordinates.space.lower == coordinates.space.upper] = np.inf
    errors = np.sqrt(np.diag(global_covariance(from_data, loose)))
    informative, centred = [], []
    for j, parameter in enumerate(coordinates.free):
        prior, value = parameter.prior, values[parameter.name]
        stated = best.objective.model.spec.components[parameter.component].parameters.get(parameter.definition.name)
        if prior.gaussian:
            width = 1 / np.linalg.norm(linear.global_slopes[j, ~data_rows])
            distance = ((np.log10(value) if prior.log_gaussian else value) - prior.gaussian[0]) / prior.gaussian[1]
        elif (
            stated
            and (stated.uniform or stated.log_uniform)
            and coordinates.space.scale[j] < coordinates.usual_scale[j]
        ):
            width = (coordinates.space.upper[j] - coordinates.space.lower[j]) / 12**0.5
            lower, upper, value = (
                np.log([prior.lower, prior.upper, value]) if prior.log_uniform else (prior.lower, prior.upper, value)
            )
            distance = (value - (lower + upper) / 2) / (upper - lower) * 12**0.5
        else:
            continue
        # A prior far tighter than the data holds its parameter at its centre, leak or no leak.
        if errors[j] / 3 < width < _INFORMATIVE * errors[j]:
            informative.append(parameter.name)
            centred += [parameter.name] * bool(abs(distance) < _CENTRED)
    return centred if len(centred) >= 3 and 3 * len(centred) >= 2 * len(informative) else []
