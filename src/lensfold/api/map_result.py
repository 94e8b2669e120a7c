"""What `mass_map` returns, and how it is stored."""

from dataclasses import asdict, dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lensfold.analysis.weak.apertures import Aperture
from lensfold.analysis.weak.checks import residual_correlation, shear_profile, true_correlation
from lensfold.analysis.weak.halo_map import HaloMap, average_map
from lensfold.analysis.weak.kaiser_squires import KaiserSquiresMap
from lensfold.analysis.weak.mass_map import MassMap, Peak
from lensfold.analysis.weak.max_entropy import MaxEntropyMap
from lensfold.formats.result_folder import run_summary, write_result
from lensfold.inference.evidence import Evidence
from lensfold.likelihood.halos import HaloLikelihood
from lensfold.optics.grid import ConvergenceMap
from lensfold.optics.lens import Lens
from lensfold.runtime.arrays import Floats
from lensfold.runtime.defaults import Method
from lensfold.runtime.errors import InputError
from lensfold.runtime.executor import SERIAL

if TYPE_CHECKING:
    from astropy.table import Table


@dataclass(frozen=True, repr=False)
class MapResult:
    """A mass map with its peaks and apertures. `seconds` is the computation alone."""

    method: Method
    map: MassMap
    peaks: list[Peak]
    apertures: list[Aperture]
    seed: int
    seconds: float

    def __repr__(self) -> str:
        return f"<MapResult {self.method}, {len(self.map.data.catalogue)} galaxies, {len(self.peaks)} peaks>"

    @property
    def _halo_map(self) -> HaloMap:
        if not isinstance(self.map, HaloMap):
            raise InputError(f"a map made with the method {self.method!r} has no halos")
        return self.map

    @property
    def evidence(self) -> Evidence:
        """ln Z, its error and the probability of each number of halos."""
        return self._halo_map.evidence

    def map_for(self, n: int) -> HaloMap:
        """The map from the draws with exactly n halos."""
        found = self._halo_map
        if n not in found.evidence.draws:
            raise InputError(f"no draws have {n} halos; the numbers sampled are {list(found.evidence.draws)}")
        return average_map(
            HaloLikelihood(found.data, found.prior), found.evidence, {n: 1.0}, found.grid, self.seed, SERIAL
        )

    def aperture(self, x: float, y: float, radius: float) -> Aperture:
        """The mass and the clump within any circle."""
        return Aperture.measure(self.map, x, y, radius)

    @cached_property
    def profile(self) -> dict[str, Floats]:
        """Tangential and cross shear about the highest peak, or else about the middle of the field."""
        centre = self.peaks[0] if self.peaks else self.map.grid
        return shear_profile(self.map, centre.x, centre.y)

    @cached_property
    def correlation(self) -> dict[str, Floats]:
        """The correlation function of the residual shapes."""
        return residual_correlation(self.map)

    def correlation_with(self, truth: Lens | ConvergenceMap) -> dict[str, Floats]:
        """The same for the map's prediction less the true mean shapes, in a mock of this lens."""
        return true_correlation(self.map, truth)

    @property
    def notes(self) -> list[str]:
        """What was assumed, left out or left open."""
        found, catalogue = self.map, self.map.data.catalogue
        notes = [
            *catalogue.notes,
            *(f"Left out {count} rows: {reason}." for reason, count in catalogue.dropped.items()),
        ]
        if (
            isinstance(found, HaloMap)
            and len(counts := list(found.evidence.error)) > 1
            and not found.evidence.turned_over
        ):
            notes.append(
                f"P(n) has not turned over by n = {counts[-1]}, so more halos may be needed: "
                f"try --halos {counts[0]}:{2 * counts[-1]}."
            )
        if isinstance(found, MaxEntropyMap) and len(found.log_evidence) > 1 and found.fwhm == min(found.log_evidence):
            notes.append("The evidence is highest at the finest resolution tried; try a smaller --fwhm.")
        if isinstance(found, KaiserSquiresMap):
            notes.append("Kaiser-Squires cannot see a uniform sheet, so its masses are relative to the field's mean.")
        return notes

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        found, catalogue = self.map, self.map.data.catalogue

        def located(row: dict[str, float]) -> dict[str, float]:
            sky = catalogue.frame.sky(row["x"], row["y"]).tolist() if catalogue.frame else []
            return row | dict(zip(("ra", "dec"), sky, strict=False))

        summary = run_summary("map", catalogue.path, catalogue.inputs, self.seed, self.seconds) | {
            "method": self.method,
            "z_lens": found.data.plane.redshift,
            "lensing_weight": found.data.weight,
            "centre": asdict(catalogue.frame) if catalogue.frame else None,
            "n_galaxies": len(catalogue),
            "dropped": catalogue.dropped,
            "peaks": [located(asdict(peak)) for peak in self.peaks],
            "apertures": [located(aperture.figures) for aperture in self.apertures],
            "notes": self.notes,
        }
        if isinstance(found, HaloMap):
            evidence = found.evidence
            by_count = {
                "log_evidence": evidence.log_evidence,
                "log_evidence_error": evidence.error,
                "probability": evidence.probabilities,
            }
            summary |= {name: {str(n): value for n, value in values.items()} for name, values in by_count.items()}
            summary |= {
                "best_n": evidence.best,
                "turned_over": evidence.turned_over,
                "runs": evidence.runs,
                "profile": found.prior.halo.profiles[0].name,
            }
        if isinstance(found, KaiserSquiresMap | MaxEntropyMap):
            summary["fwhm"] = found.fwhm
        if isinstance(found, MaxEntropyMap):
            summary["log_evidence_by_fwhm"] = {f"{fwhm:.1f}": value for fwhm, value in found.log_evidence.items()}
        return summary

    @property
    def tables(self) -> dict[str, "Table"]:
        """Astropy tables, by the names of their ECSV files."""
        from lensfold.formats.map_tables import map_tables
        from lensfold.formats.tables import make_table

        checks = {"profile": make_table(self.profile), "correlation": make_table(self.correlation)}
        return map_tables(self.map, self.peaks, self.apertures) | checks

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the summary, the FITS maps, the tables and the report."""
        from lensfold.formats.fits_maps import map_files
        from lensfold.formats.tables import ecsv_text
        from lensfold.report.map_page import map_figures
        from lensfold.report.page import render

        summary, catalogue = self.summary, self.map.data.catalogue
        figures = map_figures(self.map, self.apertures, self.profile, self.correlation)
        files: dict[str, str | bytes] = {f"{name}.ecsv": ecsv_text(table) for name, table in self.tables.items()}
        files["report.html"] = render("map.html", "map", catalogue.path, summary=summary, figures=figures)
        write_result(Path(folder), summary, files | map_files(self.map, self.method), catalogue.inputs)
