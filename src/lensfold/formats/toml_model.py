"""lensfold's own model files."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from lensfold.model.model import Model
from lensfold.model.spec import FORMAT_VERSION, ModelSpec
from lensfold.runtime.errors import InputError
from lensfold.runtime.files import read_lines


def read_toml(path: Path) -> Model:
    """A model and the catalogues that it names."""
    try:
        table = tomllib.loads("\n".join(read_lines(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"is not valid TOML: {error}", path) from None
    return Model.from_dict(table, path)


def toml_text(spec: ModelSpec) -> str:
    """A model file with one line for each parameter."""
    table: dict[str, Any] = {"format_version": FORMAT_VERSION} | spec.model_dump(exclude_defaults=True)
    sections = {"images": table.pop("images")} if "images" in table else {}
    for kind in ("components", "sources"):
        sections |= {f"{kind}.{_key(name)}": entries for name, entries in table.pop(kind, {}).items()}
    return "\n".join([_lines(table), *(f"[{name}]\n{_lines(entries)}" for name, entries in sections.items())])


def _lines(table: dict[str, Any]) -> str:
    return "".join(f"{_key(key)} = {_inline(value)}\n" for key, value in table.items())


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def _inline(value: Any) -> str:
    """tomli_w writes the scalars, but has no setting for inline tables."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()
