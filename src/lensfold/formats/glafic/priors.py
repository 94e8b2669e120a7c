"""glafic's file of priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lensfold.formats.lines import Line
from lensfold.formats.translation import Table, Unit


@dataclass(frozen=True)
class Slot:
    """One of glafic's numbers, and its entry in the model file, which the priors change."""

    owner: str
    unit: Unit
    entry: Table

    @property
    def name(self) -> str:
        """The parameter's."""
        return f"{self.owner}.{self.unit.name}"


@dataclass(frozen=True)
class Slots:
    """Those of the lenses and of the point sources, in rows from p[1], and those of the cosmology."""

    rows: Mapping[str, Sequence[Sequence[Slot | None]]]
    cosmology: Mapping[str, Slot]

    def at(self, line: Line, kind: str, index: int) -> Slot | None:
        """The one that two words of a line number; None if glafic ignores it, or it is no parameter."""
        row = self.rows[kind][line.integer(index, 1, len(self.rows[kind]), f"the {kind}'s number") - 1]
        return row[line.integer(index + 1, 1, len(row), "the parameter's number") - 1]


def _unsupported(line: Line) -> Exception:
    return line.error(f"this prior is not supported: {' '.join(line.words)!r}")


def apply_prior(slots: Slots, line: Line) -> None:
    """Enter one line's prior."""
    kind, subject = line.keyword, line.word(1).lower()
    if kind in ("range", "gauss") and subject in slots.cosmology:
        _constrain(line, slots.cosmology[subject], *line.numbers(2, 2))
    elif kind in ("range", "gauss") and subject in slots.rows:
        _constrain(line, slots.at(line, subject, 2), *line.numbers(4, 2))
    elif kind in ("match", "relrange") and subject in (*slots.rows, "poilens"):
        own, other = ("point", "lens") if subject == "poilens" else (subject, subject)
        _relate(line, slots.at(line, own, 2), slots.at(line, other, 4), *line.numbers(6, 2))
    else:
        raise _unsupported(line)


def _constrain(line: Line, slot: Slot | None, first: float, second: float) -> None:
    if slot is None and line.keyword == "range":
        return
    if (
        slot is None
        or "tie" in slot.entry
        or (second < 0 and line.keyword == "gauss" and (slot.unit.offset or slot.unit.on))
    ):
        raise _unsupported(line)
    if line.keyword == "range":
        lower, upper = sorted(map(slot.unit.ours, (first, second)))
        if first > second or not lower <= slot.entry["start"] <= upper:
            raise line.error(f"the start of {slot.name} is outside this range")
        slot.entry.update(slot.unit.uniform(first, second) if lower < upper else {"fixed": True})
    elif second:
        slot.entry.update(
            slot.unit.normal(first, second) if second > 0 else {"log_normal": [slot.unit.ours(first), -second]}
        )


def _relate(line: Line, slot: Slot | None, other: Slot | None, first: float, second: float) -> None:
    if not (slot and other) or slot.entry.keys() & {"tie", "relative_to"}:
        raise _unsupported(line)
    unit, matched, factor = slot.unit, line.keyword == "match", slot.unit.scale / other.unit.scale
    ellipticity = unit.offset or unit.on or other.unit.offset or other.unit.on  # which can only equal another
    if ellipticity and (unit != other.unit or not matched or first != 1 or (second and unit.on)):
        raise _unsupported(line)
    if not matched:
        slot.entry.update(relative_to=other.name, ratio_range=[first * factor, second * factor])
    elif second > 0:
        slot.entry.update(relative_to=other.name, ratio=first * factor, within=second * abs(unit.scale))
    elif slot.entry.keys() & {"normal", "log_normal"}:
        raise _unsupported(line)
    else:
        slot.entry.clear()
        slot.entry.update(tie=other.name, ratio=first * factor)
