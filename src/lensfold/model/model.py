"""A specification joined with its catalogues: all that an analysis needs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lensfold.cosmology.plane import Plane
from lensfold.data.images import ImageCatalogue, read_images
from lensfold.data.members import read_members
from lensfold.data.sky import Frame
from lensfold.model.priors import Prior, redshift_prior, resolve_prior
from lensfold.model.spec import ModelSpec, validate
from lensfold.optics.lens import Lens
from lensfold.profiles.base import Parameter
from lensfold.profiles.registry import PROFILES
from lensfold.runtime.arrays import Floats
from lensfold.runtime.errors import InputError, unknown
from lensfold.runtime.files import file_hash


@dataclass(frozen=True)
class ModelParameter:
    """One parameter of one component. A tied one is `ratio` times its `leader`, whose prior rules it."""

    component: str
    definition: Parameter
    slot: int  # in the lens's values
    prior: Prior
    leader: str | None = None
    ratio: float = 1.0

    @property
    def name(self) -> str:
        """As in "main.mass"."""
        return f"{self.component}.{self.definition.name}"

    @property
    def status(self) -> str:
        """Whether it is free, fixed or tied."""
        return f"tied to {self.leader}" if self.leader else "free" if self.prior.free else "fixed"


@dataclass(frozen=True, eq=False)
class Model:
    """Components with their priors, and the data that they are to fit.

    `lens` has every parameter at its start. `inputs` holds the SHA-256 of each file that was read.
    """

    spec: ModelSpec
    lens: Lens
    parameters: dict[str, ModelParameter]
    catalogue: ImageCatalogue | None
    redshifts: tuple[Prior, ...]  # of the catalogue's sources
    members: Mapping[str, Floats]
    path: Path | None
    inputs: Mapping[Path, str]

    @classmethod
    def from_dict(cls, table: Mapping[str, Any], path: Path | None = None) -> "Model":
        """From a model file's structure. Its catalogues are found beside `path`, or in the working folder."""
        spec = validate(ModelSpec, table, path)
        folder, frame = path.parent if path else Path(), _frame(spec)
        files, catalogue, members = [path] if path else [], None, {}
        if spec.images:
            files.append(folder / spec.images.file)
            catalogue = read_images(files[-1], frame, spec.images.sigma, spec.images.columns)
        for name, component in spec.components.items():
            if "galaxies" in PROFILES[component.profile].options:
                if component.file is None:
                    raise InputError("needs `file`, its catalogue of galaxies", path, f"components.{name}")
                files.append(folder / component.file)
                members[name] = read_members(files[-1], frame, component.reference_magnitude, component.columns)
        return cls.assemble(spec, catalogue, members, path, {file: file_hash(file) for file in files})

    @classmethod
    def assemble(
        cls,
        spec: ModelSpec,
        catalogue: ImageCatalogue | None,
        members: Mapping[str, Floats],
        path: Path | None = None,
        inputs: Mapping[Path, str] | None = None,
    ) -> "Model":
        """From a specification and catalogues that are already read."""
        with _blaming(path, "cosmology"):
            plane = Plane(spec.redshift, spec.cosmology.build())
        blocks = []
        for name, component in spec.components.items():
            profile = PROFILES[component.profile]
            settings = {"mass_definition": spec.mass_definition, "galaxies": members.get(name), **component.options}
            with _blaming(path, f"components.{name}"):
                profile.constants(plane, {**profile.options, **settings})
            blocks.append((profile, settings))
        lens = Lens.build(plane, blocks)
        parameters = _resolve_parameters(spec, lens, path)
        for parameter in parameters.values():
            lens.values[parameter.slot] = parameter.prior.start
        for name, profile, first in zip(spec.components, lens.profiles, lens.bounds, strict=False):
            with _blaming(path, f"components.{name}"):
                profile.check({p.name: lens.values[first + k] for k, p in enumerate(profile.parameters)})
        redshifts = _resolve_redshifts(spec, catalogue, path)
        return cls(spec, lens, parameters, catalogue, redshifts, members, path, inputs or {})

    def with_catalogue(self, catalogue: ImageCatalogue) -> "Model":
        """The same components, to be fitted to other images."""
        names = {source.name for source in catalogue.sources}
        spec = self.spec.model_copy(update={"sources": {k: v for k, v in self.spec.sources.items() if k in names}})
        return replace(self, spec=spec, catalogue=catalogue, redshifts=_resolve_redshifts(spec, catalogue, self.path))

    @property
    def frame(self) -> Frame | None:
        """The sky frame, if the model has a centre."""
        return _frame(self.spec)

    @property
    def images(self) -> ImageCatalogue:
        """The multiple images, for an analysis that needs them."""
        if self.catalogue is None:
            raise InputError("names no catalogue of multiple images", self.path)
        return self.catalogue

    @property
    def free_parameters(self) -> list[ModelParameter]:
        """The lens parameters that a fit varies."""
        return [parameter for parameter in self.parameters.values() if parameter.prior.free]

    def counts(self, sources: np.ndarray | None = None) -> tuple[int, int]:
        """The numbers of constraints and of parameters, for all sources or those in a mask.

        A Gaussian prior is a constraint, and a source's position is two parameters.
        """
        sources = np.ones(len(self.redshifts), bool) if sources is None else sources
        priors = [parameter.prior for parameter in self.parameters.values()]
        priors += [prior for prior, used in zip(self.redshifts, sources, strict=True) if used]
        constraints = 2 * sources[self.images.source_index].sum() + sum(bool(prior.gaussian) for prior in priors)
        return int(constraints), int(2 * sources.sum() + sum(prior.free for prior in priors))

    def check_counts(self) -> None:
        """Refuse a model that its images cannot determine."""
        constraints, parameters = self.counts()
        if parameters > constraints:
            cause = f"has {parameters} free parameters, source positions included, but only {constraints} constraints"
            raise InputError(cause, self.path)


def _frame(spec: ModelSpec) -> Frame | None:
    return Frame(spec.centre.ra, spec.centre.dec) if spec.centre else None


@contextmanager
def _blaming(file: Path | None, place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error), file, place) from None


def _resolve_parameters(spec: ModelSpec, lens: Lens, path: Path | None) -> dict[str, ModelParameter]:
    parameters, ties = {}, {}
    for (name, component), profile, first in zip(spec.components.items(), lens.profiles, lens.bounds, strict=False):
        for slot, definition in enumerate(profile.parameters, int(first)):
            stated, key = component.parameters.get(definition.name), f"{name}.{definition.name}"
            if stated and stated.tie:
                ties[key] = stated.tie, stated.ratio
                stated = stated.model_validate(definition.start)
            with _blaming(path, f"components.{key}"):
                parameters[key] = ModelParameter(name, definition, slot, resolve_prior(definition, stated))
    for key, (leader, ratio) in ties.items():
        with _blaming(path, f"components.{key}"):
            for _ in ties:
                if leader in ties:
                    leader, ratio = ties[leader][0], ratio * ties[leader][1]
            if leader in ties:
                raise InputError("its ties go round in a circle")
            if leader not in parameters:
                raise InputError(unknown("parameter to tie to", leader, parameters))
            start, (least, most) = ratio * parameters[leader].prior.start, parameters[key].definition.valid
            if not least <= start <= most:
                raise InputError(
                    f"the tie gives {start:g}, outside {least:g} to {most:g}, where the profile is defined"
                )
        parameters[key] = replace(parameters[key], prior=Prior(start, start, start), leader=leader, ratio=ratio)
    return parameters


def _resolve_redshifts(spec: ModelSpec, catalogue: ImageCatalogue | None, path: Path | None) -> tuple[Prior, ...]:
    if catalogue is None:
        return ()
    names = [source.name for source in catalogue.sources]
    for name in spec.sources.keys() - {*names, *catalogue.single}:
        raise InputError(unknown("source", name, names), path, "sources")
    priors = []
    for source in catalogue.sources:
        stated = spec.sources.get(source.name)
        with _blaming(*((path, f"sources.{source.name}.z") if stated else (catalogue.path, source.place))):
            priors.append(redshift_prior(source, stated.z if stated else None, spec.redshift))
    return tuple(priors)
