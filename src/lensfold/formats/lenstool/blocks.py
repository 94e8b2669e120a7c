"""The blocks of a Lenstool parameter file, with their keywords in one spelling."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from lensfold.formats.lines import Line, content_lines
from lensfold.runtime.errors import InputError, unknown

_SPELLINGS = {
    **{"potentiel": "potential", "grille": "grid", "cosmologie": "cosmology", "champ": "field", "fini": "finish"},
    **{"profil": "profile", "ellipticite": "ellipticity", "zlens": "z_lens", "nlentille": "nlens", "nombre": "number"},
    **{"polaire": "polar", "x_center": "x_centre", "y_center": "y_centre", "masse": "mass", "m200": "mass"},
    **{"omega": "omegam", "lambda": "omegax", "exponent": "alpha", "form": "forme", "nlentille_opt": "nlens_opt"},
}
_READ = ("runmode", "grid", "image", "potential", "limit", "potfile", "cosmology", "cosmolimit")
_OUTPUT_ONLY = ("cline", "grande", "field", "observ", "source", "cleanlens")
_UNSUPPORTED = ("shapemodel", "shapelimit", "dynfile", "vfield", "vfieldlimit", "x-ray")


def _spelt(word: str) -> str:
    return _SPELLINGS.get(word.lower(), word.lower())


@dataclass(frozen=True)
class Block:
    """A heading, and the lines down to its `end`."""

    kind: str
    heading: Line
    lines: list[tuple[str, Line]]  # each with its keyword

    def by_keyword(self, known: Collection[str]) -> dict[str, Line]:
        """The last line of each. The prefix NO switches a line off, and any other unknown keyword is an error."""
        for keyword, line in self.lines:
            if keyword not in known and not (keyword.startswith("no") and _spelt(keyword[2:]) in known):
                raise line.error(f"{unknown(f'or unsupported {self.kind} keyword', line.words[0], known)}")
        return {keyword: line for keyword, line in self.lines if keyword in known}


def read_blocks(path: Path) -> list[Block]:
    """Those that say something of the model, in their order."""
    blocks, lines = list[Block](), iter(content_lines(path))
    for heading in lines:
        kind = _spelt(re.sub(r"^(potfile)\d+$", r"\1", heading.keyword))
        if kind == "finish":
            return blocks
        if kind in _UNSUPPORTED:
            raise heading.error(f"the block {heading.words[0]!r} is not supported")
        if kind not in (*_READ, *_OUTPUT_ONLY) and not kind.startswith("no"):
            raise heading.error(unknown("Lenstool block", heading.words[0], (*_READ, *_OUTPUT_ONLY)))
        body = []
        for line in lines:
            if line.keyword == "end":
                break
            body.append((_spelt(line.keyword), line))
        if kind in _READ:
            blocks.append(Block(kind, heading, body))
    raise InputError("does not end with `finish` or `fini`; is the file cut off?", path)
