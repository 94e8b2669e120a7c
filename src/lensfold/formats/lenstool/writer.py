"""A model as Lenstool's parameter file and catalogues."""

import math
from dataclasses import replace

import numpy as np

from lensfold.formats.export import Export, Number, Piece
from lensfold.formats.lenstool.conventions import COSMOLOGY, potentials, potfile_units
from lensfold.formats.lines import text_of
from lensfold.formats.translation import Unit
from lensfold.model.parameters import ModelParameter
from lensfold.model.priors import redshift_guess

Rows = list[list[object]]

_PROFILES = {"dpie": 81, "pseudo_jaffe": 81, "point_mass": 7, "shear": 14, "isothermal_potential": 1}
_PROFILES |= {"nfw_potential": 12, "generalised_nfw_potential": 12}
_MAGNITUDE = 20.0  # of the reference galaxy


def _block(heading: str, rows: Rows) -> Rows:
    return [[heading], *(["   ", *row] for row in rows), ["   ", "end"]]


def _number(export: Export, parameter: ModelParameter, unit: Unit) -> Number:
    if parameter.leader or parameter.prior.relation:
        raise export.refusal(f"how {parameter.name} follows another parameter", True)
    number = export.number(parameter.name, parameter.prior, unit, parameter.definition.valid)
    if number.gaussian and (number.limits or not number.free):
        raise export.refusal(f"both a Gaussian and a range, or a fixed value, for {parameter.name}", True)
    if number.free and not (number.gaussian or number.limits):
        ends = (
            (number.value - 90, number.value + 90)
            if unit.name == "angle"
            else map(unit.theirs, parameter.definition.valid)
        )
        low, high = sorted(ends)
        return replace(number, limits=(low, high))
    return number


def _prior(number: Number) -> list[object]:
    return [3, *number.gaussian] if number.gaussian else [1, *number.limits] if number.limits else [0, number.value, 0]


def _potential(export: Export, piece: Piece) -> tuple[Rows, Rows]:
    """Its values, and its limits."""
    name = piece.profile.name
    factors = dict[str, float]()
    is_round = "q" in piece.parameters and piece.is_fixed_at("q", 1)
    if is_round and (name in ("nfw", "generalised_nfw") or (name == "isothermal" and piece.is_fixed_at("core", 0))):
        name += "_potential"
    elif name not in _PROFILES or (
        name.endswith("_potential") and piece.options["radius"] != "quadratic" and not is_round
    ):
        raise export.refusal(
            f"{piece.name}, a {name} of this shape; its NFW and isothermal halos have elliptical potentials"
        )
    code = _PROFILES[name]
    if code == 81:
        factors = export.dpie_factors(piece, True, True)
    if code == 14 and piece.options["z_source"]:
        factors = dict.fromkeys(("gamma", "kappa"), float(piece.plane.weight(piece.options["z_source"])))
    if code == 14 and not (piece.is_fixed_at("x", 0) and piece.is_fixed_at("y", 0)):
        raise export.refusal(f"{piece.name}, a shear about another point than the origin")
    if code == 12 and piece.options["mass_definition"] != "200c":
        raise export.refusal(f"{piece.name}, whose mass is not M200c")
    if "inner_slope" in piece.parameters and "concentration" in piece.parameters:
        if piece.free("inner_slope"):
            raise export.refusal(f"{piece.name}, with a concentration and a free slope", True)
        factors = {"concentration": 1 / (2 - piece["inner_slope"])}
    values, limits, left = [["profile", code], ["z_lens", piece.plane.redshift]], [], dict(piece.parameters)
    for key, unit in (dict(potentials(piece.plane)[code].units) | {"z_lens": Unit("redshift")}).items():
        if parameter := left.pop(unit.name, None):
            number = _number(export, parameter, unit.times(factors.get(unit.name, 1)))
            key = "masse" if key == "mass" else key
            values += [[key, number.value]] * (key != "z_lens")
            limits += [[key, *_prior(number), 0.01]] * number.free
    return values, limits


def _potfile(export: Export, piece: Piece, file: str) -> Rows:
    rows: Rows = [
        ["filein", 1, file],
        ["type", 81],
        ["zlens", piece.plane.redshift],
        ["mag0", _MAGNITUDE],
        ["core", piece["core"]],
    ]
    for key, unit in potfile_units(piece.plane).items():
        if key in ("sigma", "cut", "slope", "vdslope"):
            if unit.on and piece.parameters[unit.name].prior.lower <= 0:
                raise export.refusal(f"{piece.name}.{unit.name} at or below 0")
            rows.append([key, *_prior(_number(export, piece.parameters[unit.name], unit))])
    if piece.free("sigma", "truncation", "sigma_exponent", "truncation_exponent"):
        export.notes.append(
            f"A potfile has priors but no values, so the free parameters of {piece.name} lose their starts."
        )
    return rows


def _images(export: Export, file: str) -> tuple[Rows, Rows]:
    """The image block, and the catalogue's rows. Images are renamed, since their ids must name their systems."""
    model, rows = export.model, []
    if model.spec.constraints or any(i.delay or i.brightness or i.parity for i in model.catalogue.images):
        raise export.refusal("constraints other than positions")
    for parameter in model.parameters.values():
        if parameter.source:
            raise export.refusal(f"the tie or prior of {parameter.name}")
    block: Rows = [["multfile", 1, file], ["forme", -10 if model.spec.likelihood == "image" else 10]]
    for s, (prior, own) in enumerate(zip(model.redshifts, model.catalogue.slices, strict=True), 1):
        if prior.free:
            started = replace(prior, start=redshift_guess(prior, model.spec.redshift))
            block.append(["z_m_limit", 1, f"{s}.0", *_prior(export.number(f"source {s}'s z", started, Unit("z"))), 0.1])
        for k, i in enumerate(model.catalogue.images[own], 1):
            rows.append([f"{s}.{k}", i.x, i.y, i.sigma, i.sigma, 0, 0 if prior.free else prior.start, 0])
    return block, rows


def lenstool_files(export: Export, name: str) -> dict[str, str]:
    """By file name, with the parameter file first."""
    model, stem, files = export.model, "_".join(name.rpartition(".")[0].split()), {}
    if len(model.lens.planes) > 1:
        raise export.refusal("rays that bend at several planes")
    reference = [3, model.frame.ra, model.frame.dec] if model.frame else [3, 0.0, 0.0]
    rows = _block("runmode", [*[["reference", *reference]] * bool(model.frame), ["inverse", 3, 0.1, 100]])
    header: Rows = [["#REFERENCE", *reference]]
    if model.catalogue.images:
        block, arcs = _images(export, f"{stem}_images.cat")
        rows, files[f"{stem}_images.cat"] = rows + _block("image", block), text_of(header + arcs)
    pieces, potfiles, count = [], [], 0
    for piece in export.pieces:
        if piece.galaxies is None:
            pieces.append(piece)
        elif (piece.options["radius"] == "arithmetic" or (piece.galaxies[3] == 1).all()) and not piece.free("core"):
            file, (x, y, luminosity, q, angle) = f"{stem}_members{len(files)}.cat", piece.galaxies
            columns = np.transpose(
                [x, y, q**0, q, angle + 90, _MAGNITUDE - 2.5 * np.log10(luminosity), luminosity]
            ).tolist()
            files[file], count = text_of(header + [[k, *row] for k, row in enumerate(columns, 1)]), count + len(x)
            potfiles += _block(f"potfile {len(files)}", _potfile(export, piece, file))
        elif piece.free():
            raise export.refusal(f'{piece.name}: its members have a fixed core and radius = "arithmetic"', True)
        else:
            pieces += piece.separate()
    rows += _block("grid", [["number", 128], ["nlens", count + len(pieces)], ["nlens_opt", len(pieces)]])
    for piece in pieces:
        (values, limits), label = _potential(export, piece), "_".join(piece.name.replace("#", " ").split())
        rows += _block(f"potential {label}", values) + _block(f"limit {label}", limits)
    constants = {key: float(model.values[model.slot(f"cosmology.{unit.name}")]) for key, unit in COSMOLOGY.items()}
    stated = {
        key: f"cosmology.{unit.name}" for key, unit in COSMOLOGY.items() if model.varies(f"cosmology.{unit.name}")
    }
    limits = [[key, *_prior(_number(export, model.parameters[full], COSMOLOGY[key]))] for key, full in stated.items()]
    rows += (
        potfiles
        + _block("cosmology", [[key, value] for key, value in constants.items()])
        + _block("cosmolimit", limits)
    )
    reach = math.ceil(1.5 * abs(model.catalogue.positions).max()) if model.catalogue.images else 60
    return {name: text_of([*rows, *_block("field", [["dmax", reach]]), ["finish"]])} | files
