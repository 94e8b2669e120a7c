"""Reading shear catalogues as surveys and pipelines write them."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lensfold.cosmology.distances import MAX_REDSHIFT
from lensfold.data.shape_noise import shape_variances
from lensfold.data.shear import RedshiftDistribution, ShearCatalogue
from lensfold.data.sheet import MAX_OFFSET, POSITION_ALIASES, Sheet
from lensfold.data.sky import Frame
from lensfold.runtime.arrays import Floats, Mask
from lensfold.runtime.defaults import Shape, XAxis
from lensfold.runtime.errors import InputError, check_choice, check_range
from lensfold.runtime.files import file_hash

MAX_GALAXIES = 3_000_000
MIN_GALAXIES = 10
LARGEST_SHAPE = 4.0  # noise can take an ellipticity past 1, but not this far

_ALIASES = POSITION_ALIASES | {
    "ra": (*POSITION_ALIASES["ra"], "xworld"),
    "dec": (*POSITION_ALIASES["dec"], "yworld"),
    **{
        f"e{k}": tuple(f"{stem}{k}" for stem in ("e", "g", "gamma", "eps", "epsilon", "ell", "shear", "chi"))
        for k in "12"
    },
    **{f"e{k}_err": tuple(f"{stem}{k}{end}" for stem in "eg" for end in ("err", "error", "sigma")) for k in "12"},
    "sigma": ("sigma", "sigmae", "eerr", "sigmaobs"),
    "sigma_intrinsic": ("sigmaintrinsic",),
    "weight": ("weight", "w", "wt", "weights"),
    "z": ("z", "redshift", "zs", "zsource", "zphot", "photoz", "zb"),
    "m": ("mbias", "biasm", "mcorr", "shearm"),  # a bare "m" may be a magnitude
    **{f"c{k}": (f"c{k}", f"cbias{k}", f"biasc{k}") for k in "12"},
}
_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}


@dataclass(frozen=True)
class ShearOptions:
    """How to read a shear catalogue. The documentation of `lensfold map` describes each."""

    z_source: float | None = None
    nz: Path | None = None
    sigma_intrinsic: float | None = None
    sigma_obs: float | None = None
    x_axis: XAxis | None = None
    shape: Shape | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    cuts: Sequence[str] = ()
    m: float = 0.0
    c1: float = 0.0
    c2: float = 0.0
    centre: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.z_source is not None and self.nz:
            raise InputError("give either one source redshift or a distribution, not both")
        limits = {
            "z_source": (0, MAX_REDSHIFT),
            "sigma_intrinsic": (0, 1),
            "sigma_obs": (0, 10),
            "m": (-0.9, 9),
            "c1": (-1, 1),
            "c2": (-1, 1),
        }
        for name, (least, most) in limits.items():
            check_range(name, getattr(self, name) or 0, least, most)
        for name, angle, most in zip(("the centre's RA", "its Dec"), self.centre or (), (360, 90), strict=False):
            check_range(name, angle, -most, most)
        if self.sigma_intrinsic == self.sigma_obs == 0:
            raise InputError("sigma_intrinsic and sigma_obs cannot both be 0")
        check_choice("x_axis", self.x_axis or "west", XAxis)
        check_choice("shape", self.shape or "ellipticity", Shape)


class _Rows:
    """The rows still in use, and how many were dropped for each reason."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet, self.kept = sheet, np.ones(len(sheet), bool)
        self.dropped: dict[str, int] = {}

    def drop(self, bad: Mask, reason: str) -> None:
        if count := int((bad & self.kept).sum()):
            self.dropped[reason] = self.dropped.get(reason, 0) + count
            self.kept &= ~bad
        if self.kept.sum() < MIN_GALAXIES:
            reasons = "".join(f"; {number} dropped: {why}" for why, number in self.dropped.items())
            raise InputError(f"has fewer than {MIN_GALAXIES} usable galaxies{reasons}", self.sheet.path)

    def column(self, key: str, least: float, most: float, unit: str | None = None) -> Floats:
        """A column. Rows outside the limits, as sentinels such as -99 are, have failed."""
        values = self.sheet.raw_numbers(key, unit)[0]
        self.drop(
            ~((values >= least) & (values <= most)), f"{self.sheet.require(key).heading} is missing or impossible"
        )
        return values

    def optional(self, key: str, least: float, most: float) -> Floats | None:
        return self.column(key, least, most) if self.sheet.find(key) else None


def read_shear(path: Path, options: ShearOptions) -> ShearCatalogue:
    """Read, cut and calibrate a catalogue."""
    sheet = Sheet.read(path, _ALIASES, options.columns)
    if len(sheet) > MAX_GALAXIES:
        raise InputError(f"has {len(sheet)} rows; the limit is {MAX_GALAXIES}", path)
    rows = _Rows(sheet)
    shapes = np.array([rows.column(key, -LARGEST_SHAPE, LARGEST_SHAPE) for key in ("e1", "e2")])
    _drop_placeholders(rows, shapes)
    for cut in options.cuts:
        rows.drop(~_passes(sheet, cut), f"failed the cut {cut}")
    errors, weights = _errors(rows, options)
    shapes, gain = _calibrate(rows, shapes, options)
    redshifts, own = _redshifts(rows, options), rows.optional("sigma_intrinsic", 0, 1)
    positions, frame = _positions(rows, options)

    kept = rows.kept
    positions, shapes, gain = positions[:, kept], shapes[:, kept], gain[kept]
    if options.x_axis == "east":
        shapes[1] *= -1
        positions[0] *= 1 if sheet.on_sky else -1
    if not np.ptp(positions, axis=1).all():
        raise InputError("the galaxies cover no area", path)
    errors = errors if errors is None else errors[kept] * gain
    if options.sigma_obs is not None:
        errors = np.full(len(gain), options.sigma_obs)
    weights = weights if weights is None else weights[kept] / gain**2
    stated = options.sigma_intrinsic if own is None or options.sigma_intrinsic is not None else own[kept]
    intrinsic, observed, note = shape_variances(positions, shapes, stated, errors, weights)
    return ShearCatalogue(
        np.ascontiguousarray(positions),
        np.ascontiguousarray(shapes),
        intrinsic,
        observed,
        redshifts[kept] if isinstance(redshifts, np.ndarray) else redshifts,
        frame,
        bool(options.x_axis) or not sheet.on_sky,
        path,
        {file: file_hash(file) for file in (path, *([options.nz] if options.nz else []))},
        rows.dropped,
        tuple(filter(None, (note, _shape_note(sheet, options)))),
    )


def _drop_placeholders(rows: _Rows, shapes: Floats) -> None:
    """A shape that recurs far more often than rounding makes any other recur, such as (0, 0), marks a failure."""
    both = shapes[0] + 1j * shapes[1]
    values, counts = np.unique(both[rows.kept], return_counts=True)
    usual = np.sort(counts)[-10:][0] if len(counts) >= 10 else 0
    for value in values[(counts >= 3) & (counts > 4 * usual - 2)]:
        rows.drop(both == value, f"the placeholder shape ({value.real:g}, {value.imag:g})")


def _passes(sheet: Sheet, cut: str) -> Mask:
    """The rows that meet a condition such as "mag > 24" or "22 < mag <= 27"."""
    parts = [part.strip() for part in re.split(f"({'|'.join(_COMPARISONS)})", cut)]
    if len(parts) not in (3, 5) or not all(parts):
        raise InputError(f"the cut {cut!r} is not a comparison such as 'mag > 24' or '22 < mag < 27'")

    def operand(text: str) -> Floats | float:
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
            return float(text)
        return replace(sheet, chosen={"cut": text}).raw_numbers("cut")[0]

    values, passing = [operand(text) for text in parts[::2]], np.ones(len(sheet), bool)
    for left, sign, right in zip(values, parts[1::2], values[1:], strict=False):
        passing &= _COMPARISONS[sign](left, right) & ~np.isnan(left + right)
    return passing


def _errors(rows: _Rows, options: ShearOptions) -> tuple[Floats | None, Floats | None]:
    """Measurement errors or, failing those or if named by the user, weights. A weight of zero always drops its row."""
    weights = rows.optional("weight", np.finfo(float).tiny, np.finfo(float).max)
    if "weight" in rows.sheet.chosen or options.sigma_obs is not None:
        return None, weights
    if rows.sheet.find("e1_err") and "sigma" not in rows.sheet.chosen:
        return np.sqrt(np.mean([rows.column(key, 0, 10) ** 2 for key in ("e1_err", "e2_err")], axis=0)), None
    return rows.optional("sigma", 0, 10), weights


def _shape(sheet: Sheet, options: ShearOptions) -> Shape:
    return options.shape or ("distortion" if sheet.require("e1").heading.lower().startswith("chi") else "ellipticity")


def _shape_note(sheet: Sheet, options: ShearOptions) -> str:
    """Nothing in the numbers tells the two apart, so the choice is always stated."""
    return "" if options.shape else f"Each shape was read as its {_shape(sheet, options)}; --shape changes that."


def _calibrate(rows: _Rows, shapes: Floats, options: ShearOptions) -> tuple[Floats, Floats]:
    """Ellipticities free of bias, and the factor by which each one's error changes."""

    def bias(key: str, least: float, most: float) -> Floats:
        column = rows.optional(key, least, most)
        return getattr(options, key) + (np.zeros(len(rows.kept)) if column is None else np.where(rows.kept, column, 0))

    gain = 1 / (1 + bias("m", -0.9, 9))
    shapes = (shapes - [bias("c1", -1, 1), bias("c2", -1, 1)]) * gain
    if _shape(rows.sheet, options) == "distortion":
        # Noise can take a distortion past 1, where the conversion ends; such a shape is left as it is.
        factor = 1 / (1 + np.sqrt(np.clip(1 - (shapes**2).sum(axis=0), 0, 1)))
        return shapes * factor, gain * factor
    return shapes, gain


def _redshifts(rows: _Rows, options: ShearOptions) -> Floats | RedshiftDistribution:
    if options.nz:
        return read_distribution(options.nz)
    if options.z_source is not None:
        return np.full(len(rows.kept), float(options.z_source))
    if not rows.sheet.find("z"):
        raise InputError("has no redshift column; give --z-source or --nz", rows.sheet.path)
    return rows.column("z", 0, 30)


def read_distribution(path: Path) -> RedshiftDistribution:
    """A table of z and n, the density of sources there. The redshifts need not be evenly spaced."""
    sheet = Sheet.read(path, {"z": ("z", "redshift", "zmid"), "n": ("n", "nz", "p", "pz", "pdf", "dndz")}, {})
    z, density = sheet.numbers("z"), sheet.numbers("n")
    sheet.refuse((z < 0) | (z > MAX_REDSHIFT), "z", "is not a redshift")
    sheet.refuse(np.diff(z, prepend=-1) <= 0, "z", "is not above the redshift before it")
    sheet.refuse(density < 0, "n", "is negative")
    shares = density * (np.gradient(z) if len(z) > 1 else 1)
    if not shares.sum():
        raise InputError("has no sources at any redshift", path)
    return RedshiftDistribution(z, shares / shares.sum())


def _positions(rows: _Rows, options: ShearOptions) -> tuple[Floats, Frame | None]:
    frame = Frame(*options.centre) if options.centre else None
    if not rows.sheet.on_sky:
        return np.array([rows.column(key, -MAX_OFFSET, MAX_OFFSET, "arcsec") for key in "xy"]), frame
    ra, dec = rows.column("ra", -360, 360, "deg"), rows.column("dec", -90, 90, "deg")
    frame = frame or Frame.around(ra[rows.kept], dec[rows.kept])
    positions = frame.offsets(np.where(rows.kept, ra, frame.ra), np.where(rows.kept, dec, frame.dec))
    rows.sheet.refuse(~(np.hypot(*positions) < MAX_OFFSET), "ra", "puts this row over 10 degrees from the centre")
    return positions, frame
