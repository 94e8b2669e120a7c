"""A specification with the same priors and other starts."""

import math
from collections.abc import Mapping
from typing import Any

from lensfold.model.parameter_spec import ParameterSpec
from lensfold.model.parameters import ModelParameter
from lensfold.model.priors import LOGARITHM, Prior
from lensfold.model.spec import ModelSpec, SourceSpec


def _restarted(stated: ParameterSpec | None, prior: Prior, value: float) -> ParameterSpec:
    """A default range can depend on the start, so it is written out."""
    stated, changes = stated or ParameterSpec(), dict[str, Any](start=value)
    if not (stated.uniform or stated.log_uniform or stated.normal or stated.log_normal or math.isinf(prior.upper)):
        changes["log_uniform" if prior.measure == LOGARITHM else "uniform"] = prior.lower, prior.upper
    return stated.model_copy(update=changes)


def restarted_spec(
    spec: ModelSpec,
    parameters: Mapping[str, ModelParameter],
    values: Mapping[str, float],
    redshifts: Mapping[str, tuple[Prior, float]],
) -> ModelSpec:
    """With these values of the free parameters, and these priors and values of some sources' redshifts."""
    free: dict[str, list[ModelParameter]] = {}
    for parameter in parameters.values():
        if parameter.prior.free:
            free.setdefault(parameter.owner, []).append(parameter)

    def table(owner: str, stated: Mapping[str, Any]) -> dict[str, Any]:
        own = {p.definition.name: p for p in free.get(owner, ())}
        return {**stated, **{key: _restarted(stated.get(key), p.prior, values[p.name]) for key, p in own.items()}}

    sources = {p.source: spec.sources.get(p.source, SourceSpec()) for p in parameters.values() if p.source}
    sources = {name: SourceSpec(**table(f"sources.{name}", dict(s))) for name, s in (spec.sources | sources).items()}
    for name, (prior, value) in redshifts.items():
        z = _restarted(None, prior, value).model_copy(update={"normal": prior.gaussian})
        sources[name] = sources.get(name, SourceSpec()).model_copy(update={"z": z})
    components = {
        name: component.model_copy(update={"parameters": table(name, component.parameters)})
        for name, component in spec.components.items()
    }
    cosmology = spec.cosmology.model_copy(update={"parameters": table("cosmology", spec.cosmology.parameters)})
    return spec.model_copy(update={"components": components, "cosmology": cosmology, "sources": sources})
