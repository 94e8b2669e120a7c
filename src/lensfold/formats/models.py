"""Opening a model in any supported format."""

from pathlib import Path

from lensfold.formats.glafic.reader import read_glafic
from lensfold.formats.toml_model import read_toml
from lensfold.model.model import Model
from lensfold.runtime.errors import InputError

_READERS = {".toml": read_toml, ".input": read_glafic, ".in": read_glafic}


def read_model(path: Path, images: Path | None = None, sigma: float | None = None) -> Model:
    """The suffix says which format a file is in. `images` is a catalogue in that format's own layout."""
    if reader := _READERS.get(path.suffix.lower()):
        return reader(path, images, sigma)
    raise InputError("a model must be a lensfold .toml file or a glafic .input file", path)
