"""A fit as a model file that stands alone: the same priors, started at the best values."""

from lensfold.analysis.diagnostics import Fit
from lensfold.formats.tables import ecsv_text, image_catalogue, member_catalogue
from lensfold.formats.toml_model import toml_text
from lensfold.model.priors import Prior
from lensfold.model.spec import ImagesSpec, ParameterSpec, SourceSpec

BEST_MODEL = "best.toml"
_IMAGES = "best_images.ecsv"


def _restarted(stated: ParameterSpec | None, prior: Prior, value: float) -> ParameterSpec:
    """A default range can depend on the start, so it is written out."""
    stated = stated or ParameterSpec()
    open_ended = (
        stated.uniform or stated.log_uniform or stated.normal or stated.log_normal or prior.upper == float("inf")
    )
    return stated.model_copy(update={"start": value} | ({} if open_ended else {"uniform": (prior.lower, prior.upper)}))


def best_model_files(fit: Fit) -> dict[str, str]:
    """The model file and its catalogues, by file name."""
    model, files = fit.model, {_IMAGES: ecsv_text(image_catalogue(fit.model.images))}
    components = {}
    for name, component in model.spec.components.items():
        parameters = dict(component.parameters)
        for free in model.free_parameters:
            if free.component == name:
                key = free.definition.name
                parameters[key] = _restarted(parameters.get(key), free.prior, fit.parameters[free.name])
        changes: dict[str, object] = {"parameters": parameters}
        if name in model.members:
            file = f"best_members{len(files) if len(model.members) > 1 else ''}.ecsv"
            files[file] = ecsv_text(member_catalogue(model.members[name]))
            changes |= {"file": file, "columns": {}, "reference_magnitude": None}
        components[name] = component.model_copy(update=changes)
    sources = {}
    for source, prior in zip(fit.sources, model.redshifts, strict=True):
        if prior.free:
            z = ParameterSpec(start=source.z, uniform=(prior.lower, prior.upper), normal=prior.gaussian)
            sources[source.source] = SourceSpec(z=z)
        elif source.source in model.spec.sources:
            sources[source.source] = model.spec.sources[source.source]
    changes = {
        "components": components,
        "sources": sources,
        "images": ImagesSpec(file=_IMAGES),
        "likelihood": fit.likelihood,
    }
    return {BEST_MODEL: toml_text(model.spec.model_copy(update=changes))} | files
