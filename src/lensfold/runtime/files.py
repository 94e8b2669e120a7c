"""Reading inputs, and writing results atomically."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer

from lensfold.runtime.errors import InputError

RESULT_MARK = "summary.json"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to open `path` into bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror or error})", path) from None


def read_lines(path: Path) -> list[str]:
    """The lines of a text file in any encoding."""
    with reading(path):
        text = charset_normalizer.from_path(path, threshold=1.0).best()
    if text is None:
        raise InputError("is not a text file", path)
    return str(text).splitlines()


def file_hash(path: Path) -> str:
    """The SHA-256 of a file."""
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
