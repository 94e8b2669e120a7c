"""The lines of glafic's and Lenstool's files, with errors that point at them."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lensfold.runtime.errors import InputError
from lensfold.runtime.files import read_lines

_PUNCTUATION = re.compile('[,;"]')


@dataclass(frozen=True)
class Line:
    """A line's words."""

    path: Path
    number: int
    words: list[str]

    @property
    def keyword(self) -> str:
        """The first word."""
        return self.words[0].lower()

    @property
    def place(self) -> str:
        """For messages."""
        return f"line {self.number}"

    def error(self, cause: str) -> InputError:
        """Bad input on this line."""
        return InputError(cause, self.path, self.place)

    def word(self, index: int) -> str:
        """A word that must be there."""
        if index >= len(self.words):
            raise self.error(f"ends too soon: {' '.join(self.words)!r}")
        return self.words[index]

    def number_at(self, index: int) -> float:
        """A finite number."""
        word = self.word(index)
        try:
            value = float(word)
        except ValueError:
            value = math.nan
        if not abs(value) < 1e100:
            raise self.error(f"{word!r} is not a finite number")
        return value if abs(value) > 1e-100 else 0.0

    def numbers(self, first: int, count: int) -> list[float]:
        """Several in a row."""
        return [self.number_at(index) for index in range(first, first + count)]

    def integer(self, index: int, least: int, most: int, meaning: str) -> int:
        """A whole number within limits."""
        if (value := self.number_at(index)) != int(value) or not least <= value <= most:
            raise self.error(f"{meaning} must be a whole number from {least} to {most}, not {self.words[index]}")
        return int(value)


def _words(text: str) -> list[str]:
    """A comma between digits is a decimal one, and so an error later, unless nothing else separates the words."""
    if not _PUNCTUATION.search(text):
        return text.split()
    words = re.split(r"\s*;\s*|,\s+|,$|\s+" if re.search(r"[\s;]", text) else ",", text)
    while words and not words[-1]:
        words.pop()
    return [word.strip('"') for word in words]


def content_lines(path: Path) -> list[Line]:
    """The lines that are not blank or comments. Commas or semicolons may separate words, as a spreadsheet has it."""
    rows = (_words(text.partition("#")[0].strip()) for text in read_lines(path))
    return [Line(path, number, words) for number, words in enumerate(rows, 1) if words]


def text_of(rows: Iterable[Iterable[object]]) -> str:
    """Lines of words, with every digit of each number."""
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)
