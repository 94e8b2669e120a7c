"""Reading inputs, and writing results atomically."""

import hashlib
import tempfile
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer

from lensfold.runtime.errors import InputError, LensfoldError

Content = str | bytes | Callable[[], bytes]  # a function is called when its turn comes, so that few are in memory


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to open `path` into bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror or error})", path) from None


def read_lines(path: Path) -> list[str]:
    """The lines of a text file in UTF-8, UTF-16 or Windows-1252."""
    with reading(path):
        text = charset_normalizer.from_path(path, threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError("is not a text file", path)
    return unicodedata.normalize("NFC", str(text)).splitlines()


def file_hash(path: Path) -> str:
    """The SHA-256 of a file."""
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def replace_files(folder: Path, files: Mapping[str, Content], outdated: Collection[str]) -> None:
    """Put `files` in place of the `outdated` ones. If anything goes wrong, the folder is left as it was."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as temporary:
            staging = Path(temporary)
            for name, content in files.items():
                content = content() if callable(content) else content
                (staging / name).write_bytes(content.encode() if isinstance(content, str) else content)
            moves = [(folder / name, staging / f"old-{name}") for name in outdated if (folder / name).exists()]
            _move_all([*moves, *((staging / name, folder / name) for name in files)])
    except OSError as error:
        raise LensfoldError(f"{folder}: the results could not be written ({error.strerror or error})") from None


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                target.replace(source)
        raise
