"""lensfold's own model files."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from lensfold.model.model import Model
from lensfold.model.spec import FORMAT_VERSION, ModelSpec
from lensfold.runtime.errors import InputError
from lensfold.runtime.files import read_lines


def read_toml(path: Path, images: Path | None = None, sigma: float | None = None) -> Model:
    """A model and the catalogues that it names, or these `images` with this `sigma` where they have no errors."""
    return Model.from_dict(with_images(parse_toml("\n".join(read_lines(path)), path), images, sigma), path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """A model file's structure."""
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"is not valid TOML: {error}", path) from None


def with_images(table: Mapping[str, Any], images: Path | None, sigma: float | None) -> Mapping[str, Any]:
    """A model file's structure, with another catalogue or another default error."""
    stated, changes = table.get("images", {}), {"file": images and str(images.absolute()), "sigma": sigma}
    if not isinstance(stated, Mapping) or not (images or stated):
        return table
    return {**table, "images": {**stated, **{key: value for key, value in changes.items() if value}}}


def toml_text(spec: ModelSpec) -> str:
    """A model file with one line for each parameter."""
    table: dict[str, Any] = {"format_version": FORMAT_VERSION} | spec.model_dump(exclude_defaults=True)
    sections: dict[str, Any] = {name: table.pop(name) for name in ("images", "shear") if name in table}
    constraints = [f"[[constraints]]\n{_lines(entries)}" for entries in table.pop("constraints", ())]
    for kind in ("components", "sources"):
        sections |= {f"{kind}.{_key(name)}": entries for name, entries in table.pop(kind, {}).items()}
    return "\n".join(
        [_lines(table), *(f"[{name}]\n{_lines(entries)}" for name, entries in sections.items()), *constraints]
    )


def _lines(table: dict[str, Any]) -> str:
    return "".join(f"{_key(key)} = {inline_toml(value)}\n" for key, value in table.items())


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def inline_toml(value: Any) -> str:
    """tomli_w writes the scalars, but has no setting for inline tables."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {inline_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inline_toml, value)) + "]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()
