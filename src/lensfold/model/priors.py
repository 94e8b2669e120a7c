"""A parameter's start and prior, with the defaults filled in."""

import math
from dataclasses import dataclass

from lensfold.cosmology.distances import MAX_REDSHIFT
from lensfold.data.images import Source
from lensfold.model.spec import ParameterSpec
from lensfold.profiles.base import Parameter
from lensfold.runtime.errors import InputError

FURTHEST_SOURCE = 15.0  # the default upper limit of a fitted redshift
_NEAREST_SOURCE = 1.02  # the default lower limit, over the lens's redshift


@dataclass(frozen=True)
class Prior:
    """A start, hard limits, and an optional Gaussian (mean, sigma), which is in log10 if `log_gaussian`."""

    start: float
    lower: float
    upper: float
    gaussian: tuple[float, float] | None = None
    log_gaussian: bool = False
    log_uniform: bool = False

    @property
    def free(self) -> bool:
        """Whether the parameter can move."""
        return self.lower < self.upper


def resolve_prior(parameter: Parameter, spec: ParameterSpec | None) -> Prior:
    """The prior of a parameter that is not tied."""
    if spec is None and parameter.omitted == "error":
        raise InputError('is missing; give a value, a prior or "free"')
    spec = spec or ParameterSpec.model_validate("free" if parameter.omitted == "free" else parameter.start)
    least, most = parameter.valid
    bounds, bell = spec.uniform or spec.log_uniform, spec.normal or spec.log_normal
    if spec.start is not None and not least <= spec.start <= most:
        raise InputError(f"{spec.start:g} is outside {least:g} to {most:g}, where the profile is defined")
    if bounds:
        lower, upper = max(bounds[0], least), min(bounds[1], most)
        if lower >= upper:
            raise InputError(f"the range {list(bounds)} is outside {least:g} to {most:g}, where the profile is defined")
    elif bell or spec.fixed:
        lower, upper = least, most
    else:
        shift = spec.start if parameter.prior_follows_start and spec.start else 0.0
        lower, upper = parameter.prior[0] + shift, parameter.prior[1] + shift
    if spec.log_normal:
        lower = max(lower, 1e-6 * spec.log_normal[0])
    start = spec.start
    if start is None and bell:
        start = min(max(bell[0], lower), upper)
    elif start is None:
        middle = math.sqrt(lower * upper) if spec.log_uniform or parameter.scale == "log" else (lower + upper) / 2
        start = parameter.start if lower < parameter.start < upper and not parameter.prior_follows_start else middle
    if not lower <= start <= upper:
        origin = "its prior" if bounds or bell else "the default prior"
        raise InputError(f"the start {start:g} is outside {origin}, {lower:g} to {upper:g}")
    gaussian = (math.log10(spec.log_normal[0]), spec.log_normal[1]) if spec.log_normal else spec.normal
    limits = (start, start) if spec.fixed else (lower, upper)
    log_uniform = bool(spec.log_uniform) or (parameter.scale == "log" and not bounds and not bell)
    return Prior(start, *limits, gaussian, bool(spec.log_normal), log_uniform)


def redshift_prior(source: Source, spec: ParameterSpec | None, z_lens: float) -> Prior:
    """A source's redshift: the catalogue's, unless `spec` overrides it. An unknown one starts at NaN."""
    if spec is None:
        known = {} if source.z is None else {"normal": (source.z, source.z_err)} if source.z_err else source.z
        spec = ParameterSpec.model_validate(known)
    if spec.tie or spec.log_normal:
        raise InputError("a source's redshift cannot be tied or log-normal")
    guess = spec.start if spec.start is not None else spec.normal[0] if spec.normal else math.nan
    if guess <= z_lens:
        raise InputError(f"source {source.name} at z = {guess:g} is not behind the lens at z = {z_lens:g}")
    if guess > MAX_REDSHIFT:
        raise InputError(f"source {source.name} at z = {guess:g} is beyond the limit of {MAX_REDSHIFT:g}")
    furthest = max(FURTHEST_SOURCE, guess + 5 * spec.normal[1] if spec.normal else guess)
    lower, upper = spec.uniform or spec.log_uniform or (0.0, furthest)
    if guess < lower or guess > upper:
        raise InputError(f"the start {guess:g} is outside its prior, {lower:g} to {upper:g}")
    lower, upper = max(lower, min(_NEAREST_SOURCE * z_lens, guess)), min(upper, MAX_REDSHIFT)
    if lower >= upper:
        raise InputError(f"source {source.name}'s range of redshifts is not behind the lens at z = {z_lens:g}")
    return Prior(guess, *((guess, guess) if spec.fixed else (lower, upper)), spec.normal)
