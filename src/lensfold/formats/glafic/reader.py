"""A glafic input file, with its obs, prior and galaxy files, as a model."""

import math
from pathlib import Path
from typing import Any

from lensfold.data.images import NO_IMAGES, ImageCatalogue
from lensfold.formats.glafic.catalogues import read_galaxies, read_observations
from lensfold.formats.glafic.conventions import LENSES, Slot, Translation
from lensfold.formats.glafic.lines import Line, content_lines
from lensfold.formats.glafic.script import Entry, Script, read_script
from lensfold.model.model import Model
from lensfold.model.spec import ModelSpec, validate
from lensfold.profiles.registry import PROFILES
from lensfold.runtime.files import file_hash

Table = dict[str, Any]


def read_glafic(path: Path, images: Path | None = None, sigma: float | None = None) -> Model:
    """Components are named after their glafic lens and its number, as in "anfw1"."""
    script = read_script(path)
    script.data_files |= {"readobs_point": images} if images else {}
    hubble = script.setting("hubble")
    table = _settings(script)
    table["components"] = {
        _name(script, number): _component(entry, table["redshift"], hubble)
        for number, entry in enumerate(script.lenses, 1)
    }
    files, catalogue, members = [path, *script.data_files.values()], NO_IMAGES, {}
    if observations := script.data_files.get("readobs_point"):
        catalogue = read_observations(observations, len(script.points))
        table["sources"] = _sources(script, catalogue)
    for line in content_lines(script.data_files["parprior"]) if "parprior" in script.data_files else ():
        _apply_prior(script, table, line)
    for name, component in table["components"].items():
        if component["profile"] == "members":
            files.append(
                path.parent / (script.settings["galfile"].word(1) if "galfile" in script.settings else "galfile.dat")
            )
            members[name] = read_galaxies(files[-1])
    return Model.assemble(validate(ModelSpec, table, path), catalogue, members, path, {f: file_hash(f) for f in files})


def _settings(script: Script) -> Table:
    if not script.setting("hubble") > 0:
        raise script.settings["hubble"].error("hubble must be positive")
    matter, dark_energy = script.setting("omega"), script.setting("lambda")
    cosmology = {"H0": round(100 * script.setting("hubble"), 10), "Om0": matter, "w0": script.setting("weos")}
    if not script.setting("flatfix") and abs(matter + dark_energy - 1) > 1e-9:
        cosmology["Ode0"] = dark_energy
    kind = (
        script.settings["flag_hodensity"].integer(1, 0, 2, "flag_hodensity") if script.setting("flag_hodensity") else 0
    )
    if not kind and cosmology["w0"] != -1:
        for entry in script.lenses:
            if "nfw" in entry.line.word(1).lower():
                raise script.settings["weos"].error("virial masses need weos = -1; set flag_hodensity to 1 or 2")
    table = {
        "redshift": script.lenses[0].values[0],
        "cosmology": cosmology,
        "mass_definition": f"{script.setting('hodensity'):g}{' mc'[kind]}" if kind else "virial",
        "likelihood": "linear" if script.setting("chi2_splane") else "image",
    }
    if script.setting("addwcs"):
        table["centre"] = {"ra": script.setting("wcs_ra0"), "dec": script.setting("wcs_dec0")}
    return table


def _name(script: Script, number: int) -> str:
    return f"{script.lenses[number - 1].line.word(1).lower()}{number}"


def _translation(entry: Entry) -> Translation:
    if translation := LENSES.get(entry.line.word(1).lower()):
        return translation
    raise entry.line.error(f"the lens {entry.line.word(1)!r} is unknown or not supported; use {', '.join(LENSES)}")


def _component(entry: Entry, redshift: float, hubble: float) -> Table:
    translation = _translation(entry)
    if entry.values[0] != redshift:
        raise entry.line.error(f"several lens planes are not supported: this lens is not at z = {redshift:g}")
    if entry.flags[0]:
        raise entry.line.error("a free lens redshift is not supported")
    valid = {parameter.name: parameter.valid for parameter in PROFILES[translation.profile].parameters}
    table: Table = {"profile": translation.profile, **translation.options}
    for number in range(2, 9):
        if not (slot := translation.slot(number)):
            continue
        value, free = slot.convert(entry.values[number - 1], hubble), entry.flags[number - 1]
        if slot.kind == "option":
            if free:
                raise entry.line.error(f"p[{number}], the {slot.name}, cannot be free")
            table[slot.name] = value
            continue
        least, most = valid[slot.name]
        if not least <= value <= most:
            raise entry.line.error(f"p[{number}] gives {slot.name} = {value:g}, outside {least:g} to {most:g}")
        # Without a range, glafic lets a parameter take any value at which the profile is defined.
        limits = {"uniform": (least, most)} if math.isfinite(least) else {}
        table[slot.name] = {"start": value} | (limits if free else {"fixed": True})
    return table


def _sources(script: Script, catalogue: ImageCatalogue) -> Table:
    sources = {}
    for source in catalogue.sources:
        entry = script.points[int(source.name) - 1]
        if entry.flags[1:] != [1, 1]:
            raise entry.line.error("fixed source positions are not supported; set this source's last two flags to 1")
        if entry.values[0] <= (z_lens := script.lenses[0].values[0]):
            raise entry.line.error(
                f"source {source.name} at z = {entry.values[0]:g} is not behind the lens at z = {z_lens:g}"
            )
        if source.z and not source.z_err and abs(source.z - entry.values[0]) > 1e-4:
            raise entry.line.error(f"source {source.name} has z = {source.z:g} in the obs file, {source.place}")
        z: Table = {"start": entry.values[0], "fixed": not entry.flags[0]}
        sources[source.name] = {"z": z | ({"normal": (source.z, source.z_err)} if source.z and source.z_err else {})}
    return sources


def _lens_parameter(script: Script, line: Line, at: int) -> tuple[str, Slot | None]:
    number = line.integer(at, 1, len(script.lenses), "the lens's number")
    slot = _translation(script.lenses[number - 1]).slot(line.integer(at + 1, 1, 8, "the parameter's number"))
    return _name(script, number), slot if slot and slot.kind != "option" else None


def _apply_prior(script: Script, table: Table, line: Line) -> None:
    kind, subject, hubble = line.keyword, line.word(1).lower(), script.setting("hubble")
    unsupported = line.error(f"this prior is not supported: {' '.join(line.words)!r}")
    if kind == "range" and subject in ("omega", "lambda", "weos", "hubble"):
        return  # the cosmology is fixed
    if subject == "lens" and kind == "match":
        (name, slot), (leader, leading) = _lens_parameter(script, line, 2), _lens_parameter(script, line, 4)
        ratio, tolerance = line.numbers(6, 2)
        if tolerance or not (slot and leading) or slot.kind != leading.kind or (slot.name == "q" and ratio != 1):
            raise unsupported
        table["components"][name][slot.name] = {"tie": f"{leader}.{leading.name}", "ratio": ratio}
        return
    if kind not in ("range", "gauss") or subject not in ("lens", "point"):
        raise unsupported
    if subject == "lens":
        name, slot = _lens_parameter(script, line, 2)
        prior = table["components"][name][slot.name] if slot else None
    else:
        name, slot = str(line.integer(2, 1, len(script.points), "the source's number")), Slot("z")
        if line.integer(3, 1, 3, "the parameter's number") != 1:
            raise unsupported
        if name not in table.get("sources", {}):
            return  # a source without multiple images is not in the model
        prior = table["sources"][name]["z"]
    first, second = line.numbers(4, 2)
    if slot is None or prior is None or "tie" in prior:
        if kind == "gauss" or (prior and "tie" in prior):
            raise unsupported
    elif kind == "range":
        lower, upper = sorted(slot.convert(value, hubble) for value in (first, second))
        if first > second or not lower <= prior["start"] <= upper:
            raise line.error(f"the start of {subject} {line.word(2)}'s p[{line.word(3)}] is outside this range")
        prior.update({"uniform": (lower, upper)} if lower < upper else {"fixed": True})
    elif slot.kind == "potential_ellipticity" or (second < 0 and (slot.kind == "ellipticity" or subject == "point")):
        raise unsupported
    elif second < 0:
        prior["log_normal"] = slot.convert(first, hubble), -second
    elif second > 0:
        prior["normal"] = slot.convert(first, hubble), second / hubble if slot.kind == "mass" else second
