"""Opening a model in any supported format."""

from pathlib import Path

from lensfold.formats.glafic.reader import read_glafic
from lensfold.formats.toml_model import read_toml
from lensfold.model.model import Model
from lensfold.runtime.errors import InputError

_READERS = {".toml": read_toml, ".input": read_glafic, ".in": read_glafic}


def read_model(path: Path) -> Model:
    """The suffix says which format a file is in."""
    if reader := _READERS.get(path.suffix.lower()):
        return reader(path)
    raise InputError("a model must be a lensfold .toml file or a glafic .input file", path)
