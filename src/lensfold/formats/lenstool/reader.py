"""A Lenstool parameter file, with its catalogues, as a model."""

from dataclasses import replace
from pathlib import Path
from statistics import mode

from lensfold.data.images import NO_IMAGES, ImageCatalogue
from lensfold.data.sky import Frame
from lensfold.formats.lenstool.blocks import Block, read_blocks
from lensfold.formats.lenstool.catalogues import read_arcs, read_potfile
from lensfold.formats.lenstool.components import Components, prior_on, required
from lensfold.formats.lenstool.conventions import COSMOLOGY
from lensfold.formats.lines import Line
from lensfold.formats.translation import Table, Unit
from lensfold.model.model import Model
from lensfold.model.parameter_spec import validate
from lensfold.model.spec import CentreSpec, CosmologySpec, ModelSpec
from lensfold.runtime.errors import InputError, unknown
from lensfold.runtime.files import file_hash

_IMAGE = ("multfile", "mult_wcs", "forme", "sigposarcsec", "z_m_limit", "newton", "sigell", "z_arclet", "z_a_limit")
_OTHER_DATA = {"arcletstat": "arclets (give them as [shear] in a TOML model)", "critic": "critical points"}


def read_lenstool(path: Path, images: Path | None = None, sigma: float | None = None) -> Model:
    """Components are named after their potentials' labels."""
    blocks = read_blocks(path)

    def merged(kind: str) -> Block:
        found = [block for block in blocks if block.kind == kind]
        return Block(
            kind, found[0].heading if found else Line(path, 1, [kind]), [row for b in found for row in b.lines]
        )

    frame, cosmology = _frame(merged("runmode")), _cosmology(merged("cosmology"))
    components = Components(validate(CosmologySpec, cosmology, path, "cosmology").build(), frame)
    grid = merged("grid").by_keyword(("number", "polar", "nlens", "nlens_opt", "nlens_crit"))
    optimised = grid["nlens_opt"].number_at(1) if "nlens_opt" in grid else len(blocks)
    for k, (potential, limit) in enumerate(_with_limits(blocks)):
        components.add_potential(potential, limit if k < optimised else None)
    files, members = [path], {}
    for name, line, magnitude in [components.add_potfile(block) for block in blocks if block.kind == "potfile"]:
        if line.number_at(1) not in (1, 3):
            raise line.error("only catalogues of kind 1 (arcsec) and 3 (degrees) are supported")
        files.append(path.parent / line.word(2))
        members[name] = read_potfile(files[-1], frame, line.number_at(1) == 3, magnitude)
    if not (count := len(components.tables) + sum(galaxies.shape[1] - 1 for galaxies in members.values())):
        raise InputError("has no potential", path)
    excess = int(max(count - grid["nlens"].number_at(1), 0)) if "nlens" in grid else 0
    if excess:
        if not members or excess >= members[name].shape[1]:
            raise grid["nlens"].error(f"Lenstool would use only this many of the {count} potentials; raise it")
        members[name] = members[name][:, :-excess]
    table, catalogue = _images(merged("image"), frame, images, sigma)
    table |= {
        "components": components.tables,
        "cosmology": _with_cosmolimits(merged("cosmolimit"), cosmology, components),
    }
    planes = [c["redshift"] for c in components.tables.values()]
    table["redshift"] = mode(z["start"] if isinstance(z, dict) else z for z in planes)
    for component in components.tables.values():
        if component["redshift"] == table["redshift"]:
            del component["redshift"]
    if frame:
        table["centre"] = {"ra": frame.ra, "dec": frame.dec, "projection": "flat"}
    hashes = {file: file_hash(file) for file in filter(None, [*files, catalogue.path])}
    model = Model.assemble(validate(ModelSpec, table, path), catalogue, members, path, hashes)
    return replace(model, notes=_notes(model, components.restarted, excess))


def _notes(model: Model, restarted: list[str], excess: int) -> tuple[str, ...]:
    profiles = {c.profile for c in model.spec.components.values() if c.profile == "shear" or "nfw" in c.profile}
    notes = {
        f"The last {excess} members are left out, as in Lenstool, since nlens is too small for them.": excess,
        f"Started in mid-range, since their values lie outside their limits: {', '.join(restarted)}.": restarted,
        "The potentials lie at several redshifts. Lenstool adds their deflections along a straight ray; lensfold bends "
        "the ray at each plane, so the same values give other images.": len(model.lens.planes) > 1,
        "A shear's angle and an NFW halo's ellipticity follow Lenstool's documentation, but have not been checked "
        "against its output. Compare chi2_barycentre with its chi2.": profiles,
    }
    return tuple(note for note, applies in notes.items() if applies)


def _frame(block: Block) -> Frame | None:
    """Every other keyword of the runmode steers Lenstool's own sampler or output."""
    if not (line := dict(block.lines).get("reference")) or not line.integer(1, 0, 3, "the kind of reference"):
        return None
    if line.number_at(1) == 2:
        raise line.error("a reference in pixels is not supported; use 1 (sexagesimal) or 3 (degrees)")
    stated = (line.word(2), line.word(3)) if line.number_at(1) == 1 else line.numbers(2, 2)
    centre = validate(CentreSpec, dict(zip(("ra", "dec"), stated, strict=True)), f"{line.path}: {line.place}")
    return Frame(centre.ra, centre.dec, True)


def _cosmology(block: Block) -> Table:
    lines = block.by_keyword([*map(str.lower, COSMOLOGY), "model", "omegak", "wa"])
    if not lines:
        raise InputError("has no cosmology block, and Lenstool's default is not documented", block.heading.path)
    if "wa" in lines and lines["wa"].number_at(1):
        raise lines["wa"].error("an evolving equation of state is not supported here; use an Astropy cosmology in TOML")
    table = {"H0": required(block, lines, "h0").number_at(1), "Om0": required(block, lines, "omegam").number_at(1)}
    curvature = lines["omegak"].number_at(1) if "omegak" in lines else None
    if curvature is None or "omegax" in lines:
        stated = 1 - table["Om0"] - required(block, lines, "omegax").number_at(1)
        if curvature is not None and abs(stated - curvature) > 1e-3:
            raise lines["omegak"].error("omegaM, omegaX and omegaK do not add up to 1")
        curvature = stated
    table |= {"Ode0": 1 - table["Om0"] - curvature} if abs(curvature) > 1e-9 else {}
    return table | {"w0": lines["wx"].number_at(1) if "wx" in lines else -1.0}


def _with_cosmolimits(block: Block, cosmology: Table, components: Components) -> Table:
    units, table = {key.lower(): unit for key, unit in COSMOLOGY.items()}, dict(cosmology)
    for key, line in block.by_keyword([*units, "wa"]).items():
        if line.number_at(1):
            if not (unit := units.get(key)):
                raise line.error("a free wa is not supported")
            table[unit.name] = components.started(key, cosmology.get(unit.name, 1 - cosmology["Om0"]), line, unit)
    return table


def _with_limits(blocks: list[Block]) -> list[tuple[Block, Block | None]]:
    """Labels can repeat or mismatch, so the first limit goes with the first potential, and so on."""
    potentials: list[Block] = []
    limits: list[Block] = []
    total = sum(block.kind == "potential" for block in blocks)
    for block in blocks:
        if block.kind == "potential":
            potentials.append(block)
        elif block.kind == "limit":
            limits.append(block)
            labels = [other.heading.words[1:2] for other in potentials]
            skipped = (
                len(limits) < len(potentials) and labels[-1] == block.heading.words[1:2] != labels[len(limits) - 1]
            )
            if len(limits) > total or skipped:
                raise block.heading.error(
                    f"is limit number {len(limits)}; give every potential before it a limit block, if only an empty one"
                )
    return list(zip(potentials, [*limits, *[None] * total], strict=False))


def _images(block: Block, frame: Frame | None, file: Path | None, sigma: float | None) -> tuple[Table, ImageCatalogue]:
    """The model's likelihood and its priors on redshifts, and the catalogue."""
    lines = block.by_keyword([*_IMAGE, *_OTHER_DATA])
    for key, what in _OTHER_DATA.items():
        if key in lines and lines[key].number_at(1):
            raise lines[key].error(f"{what} are not supported as constraints")
    form = lines["forme"].integer(1, -99, 10, "forme") if "forme" in lines else -1
    if form in (1, 2, 3):
        raise lines["forme"].error("shapes and fluxes in the multfile are not supported as constraints")
    table: Table = {"likelihood": "image" if form < 0 else "linear"}
    if not file and "multfile" in lines and lines["multfile"].number_at(1):
        file = block.heading.path.parent / lines["multfile"].word(2)
    if not file:
        return table, NO_IMAGES
    if not sigma and abs(form) != 10:
        if not (line := lines.get("sigposarcsec")):
            raise InputError("gives no sigposArcsec; give the positional error with --sigma", block.heading.path)
        if len(line.words) > 3 and line.number_at(1):
            raise line.error("a prior on sigposArcsec is not supported; give --sigma, and sample with --free-sigma")
        sigma = line.number_at(2 if len(line.words) > 3 else 1)
    on_sky = bool(lines["mult_wcs"].number_at(1)) if "mult_wcs" in lines else None
    catalogue = read_arcs(file, frame, on_sky, sigma)
    limits = (line for key, line in block.lines if key == "z_m_limit" and line.number_at(1))
    return table | {"sources": {k: v for line in limits for k, v in _redshifts(line, catalogue).items()}}, catalogue


def _redshifts(line: Line, catalogue: ImageCatalogue) -> Table:
    """One line may list several systems, by name or by an image, which then share a redshift."""
    owners = {image.name: image.source for image in catalogue.images}
    for name in (*(source.name for source in catalogue.sources), *catalogue.single):
        owners |= {name: name, f"{name}.0": name}
    at = 3
    while line.word(at)[0].isalpha():
        at += 1
    for word in set(line.words[2:at]) - owners.keys():
        raise line.error(unknown("system", word, owners))
    first, *others = dict.fromkeys(owners[word] for word in line.words[2:at])
    z = prior_on(line, at, Unit("z")) or line.number_at(at + 1)
    return {first: {"z": z}} | {other: {"z": f"sources.{first}.z"} for other in others}
