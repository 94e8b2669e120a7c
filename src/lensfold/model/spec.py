"""The model as its author states it. A TOML file is this structure, and other readers translate to it."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_serializer, model_validator

from lensfold.cosmology.distances import Cosmology, Expansion
from lensfold.cosmology.from_astropy import AstropyCosmology, astropy_settings
from lensfold.cosmology.plane import parse_mass_definition
from lensfold.data.sheet import parse_angle
from lensfold.profiles.registry import PROFILES
from lensfold.runtime.defaults import Likelihood
from lensfold.runtime.errors import InputError, unknown

FORMAT_VERSION = 1
MAX_COMPONENTS = 1000

Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]


class Spec(BaseModel):
    """A table of the model file. An unknown key is an error that suggests the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _read(cls, table: Any) -> Any:
        table = cls.expand(table)
        for key in table if isinstance(table, Mapping) else ():
            if key not in cls.model_fields:
                raise InputError(unknown("key", str(key), cls.model_fields))
        return table

    @classmethod
    def expand(cls, table: Any) -> Any:
        """Spell out a short form."""
        return table


AnySpec = TypeVar("AnySpec", bound=Spec)


class ParameterSpec(Spec):
    """A parameter's first guess and prior. `log_normal` is a median and a width in dex."""

    start: Number | None = None
    fixed: bool = False
    uniform: tuple[Number, Number] | None = None
    log_uniform: tuple[Positive, Positive] | None = None
    normal: tuple[Number, Positive] | None = None
    log_normal: tuple[Positive, Positive] | None = None
    tie: str | None = None
    ratio: Number = 1.0

    @classmethod
    def expand(cls, table: Any) -> Any:
        if isinstance(table, str):
            return {} if table.lower() == "free" else {"tie": table}
        if isinstance(table, list | tuple):
            raise InputError(f"a list is not a parameter; for a range, write {{ uniform = {list(table)} }}")
        return table if isinstance(table, Mapping | cls) else {"start": table, "fixed": True}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.uniform and self.log_uniform) or (self.normal and self.log_normal):
            raise InputError("give at most one range (uniform, log_uniform) and one Gaussian (normal, log_normal)")
        if (bounds := self.uniform or self.log_uniform) and bounds[0] >= bounds[1]:
            raise InputError(f"the range {list(bounds)} must go from low to high")
        if self.fixed and self.start is None:
            raise InputError("a fixed parameter needs its value in `start`")
        if self.model_fields_set - {"tie", "ratio"} if self.tie else "ratio" in self.model_fields_set:
            raise InputError("`tie` takes `ratio` and nothing else")
        return self

    @model_serializer(mode="wrap")
    def _shorten(self, serialise: Any) -> Any:
        table = serialise(self)
        return self.start if table.keys() == {"start", "fixed"} else table or "free"


class ComponentSpec(Spec):
    """A profile with its parameters and options, which the file gives side by side."""

    profile: str
    parameters: dict[str, ParameterSpec] = {}
    options: dict[str, int | float | str] = {}
    file: str | None = None
    columns: dict[str, str] = {}
    reference_magnitude: Number | None = None

    @classmethod
    def expand(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        if "profile" not in table:
            raise InputError(f"needs a profile, one of {', '.join(PROFILES)}")
        if not (profile := PROFILES.get(str(table["profile"]).lower())):
            raise InputError(unknown("profile", str(table["profile"]), PROFILES))
        homes = {parameter.name: "parameters" for parameter in profile.parameters}
        homes |= dict.fromkeys(profile.options, "options") | {"profile": ""}
        if homes.pop("galaxies", None):
            homes |= dict.fromkeys(("file", "columns", "reference_magnitude"), "")
        nested: dict[str, Any] = {"parameters": {}, "options": {}}
        for key, value in table.items():
            if key not in homes:
                raise InputError(unknown(f"{profile.name} key", key, homes))
            (nested[homes[key]] if homes[key] else nested)[key] = value
        return nested | {"profile": profile.name}

    @model_serializer(mode="wrap")
    def _flatten(self, serialise: Any) -> Any:
        table = serialise(self)
        parameters, options = table.pop("parameters", {}), table.pop("options", {})
        return table | options | parameters


class CosmologySpec(Spec):
    """Flat unless Ode0 is given. With `astropy`, the other keys are that cosmology's arguments."""

    H0: Annotated[Number, Field(ge=10, le=200)] = 70.0
    Om0: Annotated[Number, Field(gt=0, le=2)] = 0.3
    Ode0: Annotated[Number, Field(ge=0, le=1.2)] | None = None
    w0: Annotated[Number, Field(ge=-5, le=0)] = -1.0
    astropy: str | None = None
    arguments: dict[str, float | list[float]] = {}

    @classmethod
    def expand(cls, table: Any) -> Any:
        if isinstance(table, str):
            return {"astropy": table}
        if hasattr(table, "efunc"):
            table = astropy_settings(table)
        if isinstance(table, Mapping) and "astropy" in table:
            return {"astropy": table["astropy"], "arguments": {k: v for k, v in table.items() if k != "astropy"}}
        return table

    @model_serializer(mode="wrap")
    def _flatten(self, serialise: Any) -> Any:
        table = serialise(self)
        return table.pop("arguments", {}) | table

    def build(self) -> Expansion:
        """The cosmology itself."""
        if self.astropy:
            return AstropyCosmology(self.astropy, self.arguments)
        curvature = 0.0 if self.Ode0 is None else round(1 - self.Om0 - self.Ode0, 12)
        return Cosmology(self.H0, self.Om0, curvature, self.w0)


class CentreSpec(Spec):
    """The origin of x and y, in degrees or sexagesimal."""

    ra: Number
    dec: Annotated[Number, Field(ge=-90, le=90)]

    @field_validator("ra", "dec", mode="before")
    @classmethod
    def _degrees(cls, value: Any, info: Any) -> Any:
        if isinstance(value, str):
            return (
                float(value) if value.strip("+-").replace(".", "", 1).isdigit() else parse_angle(value, info.field_name)
            )
        return value


class ImagesSpec(Spec):
    """The catalogue of multiple images. `columns` maps lensfold's column names to the file's."""

    file: str
    sigma: Positive | None = None
    columns: dict[str, str] = {}


class SourceSpec(Spec):
    """A source's redshift, overriding the catalogue."""

    z: ParameterSpec


class ModelSpec(Spec):
    """The whole model."""

    format_version: Annotated[int, Field(ge=1)] = FORMAT_VERSION
    redshift: Annotated[Number, Field(ge=1e-3, le=10)]
    centre: CentreSpec | None = None
    cosmology: CosmologySpec = CosmologySpec()
    mass_definition: str = "200c"
    likelihood: Likelihood = "image"
    images: ImagesSpec | None = None
    components: Annotated[dict[str, ComponentSpec], Field(min_length=1, max_length=MAX_COMPONENTS)]
    sources: dict[str, SourceSpec] = {}

    @classmethod
    def expand(cls, table: Any) -> Any:
        version = table.get("format_version") if isinstance(table, Mapping) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(f"format version {version} needs a newer lensfold; this one reads up to {FORMAT_VERSION}")
        return table

    @field_validator("mass_definition")
    @classmethod
    def _check_definition(cls, definition: str) -> str:
        parse_mass_definition(definition)
        return definition


def validate(kind: type[AnySpec], table: Any, file: object = None, place: str = "") -> AnySpec:
    """A checked specification, or one error for the first fault."""
    try:
        return kind.model_validate(table)
    except ValidationError as errors:
        error = errors.errors()[0]
        keys = [str(key) for key in error["loc"] if key not in ("parameters", "options", "arguments")]
        if error["type"] == "value_error":
            cause = str(error["ctx"]["error"])
        elif error["type"] == "missing":
            cause = "is missing"
        else:
            cause = f"{error['msg'].replace('Input should', 'must')}; got {error['input']!r}"
        raise InputError(cause, file, ".".join([place, *keys] if place else keys)) from None
