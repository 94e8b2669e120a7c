"""Splitting a text catalogue into its header and rows, however it was saved."""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from lensfold.runtime.errors import InputError
from lensfold.runtime.files import read_lines

_DELIMITERS = (",", ";", "\t", "|", " ")
_UNIT = re.compile(r"\s*[\[(](.*?)[\])]\s*$")
_COMMENT = re.compile(r'[ \t"]*#(?!N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!)')  # a spreadsheet's error is a cell
_BLANK = " \t,;|\"'-=+\xa0"  # all that an empty row or a ruled line is made of


@dataclass(frozen=True)
class TextTable:
    """Cells as text, so that an id such as 1.10 keeps its spelling."""

    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    delimiter: str


def plain_name(heading: str) -> str:
    """A heading without its case, punctuation and unit."""
    return re.sub(r"[^a-z0-9]", "", _UNIT.sub("", heading).lower())


def heading_unit(heading: str) -> str | None:
    """The unit in brackets at the end of a heading."""
    return match[1] if (match := _UNIT.search(heading)) else None


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = " ".join(re.sub(r"\s+(?=[\[(])|\s#.*", "", line).split())
    elif delimiter == "|":
        line = line.strip().removeprefix("|")
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _is_content(line: str) -> bool:
    return bool(line.strip(_BLANK)) and not _COMMENT.match(line)


def read_text_table(path: Path, known: Collection[str]) -> TextTable:
    """The header is the line above the data, commented or not, that best fits the data and names `known` columns."""
    lines = read_lines(path)
    candidates: list[tuple[int, int, str, list[str]]] = []
    first_row = None
    for number, line in enumerate(lines):
        splits = [(delimiter, _split(line.lstrip("#% "), delimiter)) for delimiter in _DELIMITERS]
        scored = [(sum(plain_name(cell) in known for cell in cells), number, d, cells) for d, cells in splits]
        if headers := [candidate for candidate in scored if candidate[0] >= 2]:
            candidates += headers
        elif candidates and _is_content(line):
            first_row = line
            break
    if not candidates:
        raise InputError("has no header line that names its columns, such as ra and dec, or x and y", path)
    if first_row is None:
        raise InputError("has a header but no rows", path)
    _, start, delimiter, header = max(
        candidates,
        key=lambda found: (_is_content(lines[found[1]]), len(_split(first_row, found[2])) == len(found[3]), found[0]),
    )
    while not header[-1]:
        header.pop()
    table = TextTable(header, [], [], delimiter)
    for number, line in enumerate(lines[start + 1 :], start + 2):
        if not _is_content(line) or (cells := _split(line, delimiter))[: len(header)] == header:
            continue
        if len(cells) < len(header) or any(cells[len(header) :]):
            cause = f"has {len(cells)} values, but the header on line {start + 1} names {len(header)} columns"
            raise InputError(cause, path, f"line {number}")
        table.rows.append(cells[: len(header)])
        table.lines.append(number)
    return table
