"""Lenstool's potentials, their limits and its potfiles, as a model file's components."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lensfold.cosmology.distances import Expansion
from lensfold.cosmology.plane import Plane
from lensfold.data.sky import Frame
from lensfold.formats.lenstool.blocks import Block
from lensfold.formats.lenstool.conventions import potentials, potfile_units
from lensfold.formats.lines import Line
from lensfold.formats.translation import Table, Unit
from lensfold.profiles.registry import PROFILES

_DERIVED = ("mag", "v_disp", "rc_slope", "r200", "virial_radius", "virial_radius_kpc", "virial_mass", "rhos")
_SCATTERS = ("vdscatter", "rcutscatter")
_POTFILE = ("filein", "type", "mag0", "z_lens", *_SCATTERS)
_HALO = ("scale_radius", "concentration", "mass")


def prior_on(line: Line, at: int, unit: Unit) -> Table:
    """From a kind and two numbers: 0 for none, 1 for a range, 3 for a Gaussian."""
    if (kind := line.integer(at, -9999, 9999, "the kind of prior")) not in (0, 1, 3):
        raise line.error(f"the kind of prior {kind} is not supported; use 0 (fixed), 1 (uniform) or 3 (Gaussian)")
    if kind == 1 and line.number_at(at + 1) == line.number_at(at + 2):
        return {"start": unit.ours(line.number_at(at + 1)), "fixed": True}
    return (unit.uniform if kind == 1 else unit.normal)(*line.numbers(at + 1, 2)) if kind else {}


def required(block: Block, lines: Mapping[str, Line], keyword: str) -> Line:
    """A line that the block must have."""
    if keyword not in lines:
        raise block.heading.error(f"this {block.kind} has no {keyword}")
    return lines[keyword]


@dataclass
class Components:
    """Reads them one by one. `restarted` names the parameters whose values lay outside their limits."""

    cosmology: Expansion
    frame: Frame | None
    tables: dict[str, Table] = field(default_factory=dict)
    restarted: list[str] = field(default_factory=list)

    def _name(self, wanted: str) -> str:
        return wanted if wanted and wanted not in self.tables else f"{wanted or 'potential'}_{len(self.tables) + 1}"

    def _plane(self, block: Block) -> Plane:
        line = required(block, dict(block.lines), "z_lens")
        if not 1e-3 <= line.number_at(1) <= 10:
            raise line.error("the lens's redshift must be from 0.001 to 10")
        return Plane(line.number_at(1), self.cosmology)

    def started(self, name: str, value: float, line: Line | None, unit: Unit) -> Table | float:
        """A value with its limit. Lenstool draws from the priors, so the value may lie outside them."""
        prior = prior_on(line, 1, unit) if line else {}
        if line and "uniform" in prior:
            low, high = sorted(map(unit.ours, line.numbers(2, 2)))
            value = low + (value - low) % 180 if unit.name == "angle" else value
            if not low <= value <= high or (not value and unit.name in ("sigma", "truncation", *_HALO)):
                self.restarted.append(name)
                value = (low + high) / 2
        return {"start": value, **prior} if prior else value

    def add_potential(self, block: Block, limit: Block | None) -> None:
        """With its limits, if it is optimised."""
        plane = self._plane(block)
        name = self._name(block.heading.words[1].replace(".", "_") if block.heading.words[1:] else "")
        line, known = required(block, dict(block.lines), "profile"), potentials(plane)
        if not (translation := known.get(line.integer(1, 0, 9999, "the profile"))):
            raise line.error(f"profile {line.words[1]} is not supported; use {', '.join(map(str, sorted(known)))}")
        # Keywords of other profiles do nothing, and Lenstool writes some of them for every profile.
        units, idle = translation.units, [key for other in known.values() for key in other.units]
        lines = block.by_keyword(["profile", "z_lens", "x_centre_wcs", "y_centre_wcs", *idle, *_DERIVED])
        values = {
            unit.name: unit.ours(lines[key].number_at(1)) for key, unit in reversed(list(units.items())) if key in lines
        }
        if lines.keys() & {"x_centre_wcs", "y_centre_wcs"}:
            if not self.frame:
                raise block.heading.error("x_centre_wcs needs `reference` in the runmode")
            sky = [required(block, lines, f"{axis}_centre_wcs").number_at(1) for axis in "xy"]
            values["x"], values["y"] = self.frame.offsets(*sky).tolist()
        units = {**units, "z_lens": Unit("redshift")}
        limits = {
            key: line
            for key, line in (limit.by_keyword([*idle, *_DERIVED, "z_lens"]) if limit else {}).items()
            if line.number_at(1)
        }
        for key in limits.keys() - units.keys():
            raise limits[key].error(f"a limit on {key} is not supported for profile {line.words[1]}")
        limited = {units[key].name: (limits[key], units[key]) for key in reversed(list(units)) if key in limits}
        profile, values = translation.profile, {"q": 1.0, "inner_slope": 1.0, "redshift": plane.redshift} | values
        names = {unit.name for unit in units.values()} | ({"gamma", "angle"} if profile == "shear" else set())
        if "scale_radius" in names:
            profile, names = _halo_form(block, values, limited, names)
        table: Table = {"profile": profile, **translation.options}
        for key in ("redshift", *(p.name for p in PROFILES[profile].variant(names).parameters if p.name in names)):
            if key not in values and key not in limited and key in ("sigma", "truncation", "mass"):
                raise block.heading.error(f"this potential has no {next(k for k, u in units.items() if u.name == key)}")
            default = -90.0 if key == "angle" and profile != "shear" else 0.0
            table[key] = self.started(f"{name}.{key}", values.get(key, default), *limited.get(key, (None, Unit(key))))
        self.tables[name] = table

    def add_potfile(self, block: Block) -> tuple[str, Line, float]:
        """Give the component's name, the line that names its catalogue, and its reference magnitude."""
        plane, name = self._plane(block), self._name("".join(block.heading.words[:2]).replace(".", "_"))
        units = potfile_units(plane)
        lines = block.by_keyword([*_POTFILE, *units])
        if "type" in lines and lines["type"].number_at(1) != 81:
            raise lines["type"].error("only members of type 81 are supported")
        for line in filter(None, map(lines.get, _SCATTERS)):
            if any(line.numbers(1, 2)):
                raise line.error("a scatter about the scaling relations is not supported")
        table: Table = {"profile": "members", "radius": "arithmetic", "redshift": plane.redshift}
        for key, unit in reversed(units.items()):
            if key in lines:
                alone = len((line := lines[key]).words) < 4 and unit.name == "core"
                table[unit.name] = (not alone and prior_on(line, 1, unit)) or unit.ours(
                    line.number_at(1 if alone else 2)
                )
        for key in ("sigma", "cut"):
            if units[key].name not in table:
                required(block, lines, key)
        self.tables[name] = table
        return name, required(block, lines, "filein"), lines["mag0"].number_at(1) if "mag0" in lines else 17.0


def _halo_form(
    block: Block, values: dict[str, float], limited: dict[str, tuple[Line, Unit]], names: set[str]
) -> tuple[str, set[str]]:
    """An NFW halo's profile, and its parameters: of its three sizes, those with limits come first."""
    sizes = sorted(
        (name for name in _HALO if name in limited or values.get(name)), key=lambda name: name not in limited
    )
    if len(sizes) < 2 or limited.keys() >= set(_HALO):
        raise block.heading.error("an NFW halo needs two of scale_radius, concentration and m200")
    names = names - set(_HALO) | set(sizes[:2])
    if "inner_slope" not in limited and values["inner_slope"] == 1:
        return "nfw_potential", names
    if "concentration" in names:  # Lenstool's refers to the scale radius
        if "inner_slope" in limited or not 0 <= values["inner_slope"] < 2:
            raise block.heading.error(
                "alpha must be fixed, and below 2, unless the halo is given by scale_radius and m200"
            )
        values["concentration"] = values.get("concentration", 0.0) / (2 - values["inner_slope"])
        if found := limited.get("concentration"):
            limited["concentration"] = found[0], found[1].times(1 / (2 - values["inner_slope"]))
    return "generalised_nfw_potential", names
