"""What the public functions return, and how it is stored."""

from concurrent.futures import Executor
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lensfold.analysis.diagnostics import Fit
from lensfold.analysis.jackknife import Jackknife
from lensfold.analysis.verdict import Verdict, fit_notes, judge
from lensfold.formats.result_folder import run_summary, write_result
from lensfold.runtime.executor import running

if TYPE_CHECKING:
    from astropy.table import Table


@dataclass(frozen=True, repr=False)
class FitResult(Fit):
    """The result of `evaluate` or `fit`. `seconds` is the computation alone."""

    command: str
    seed: int
    seconds: float

    def __repr__(self) -> str:
        return f"<{type(self).__name__} chi2={self.chi2:.2f} dof={self.dof} rms={self.rms:.2f}>"

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return run_summary(self.command, self.model.path, self.model.inputs, self.seed, self.seconds) | {
            "likelihood": self.likelihood,
            "chi2": self.chi2,
            "dof": self.dof,
            "rms": self.rms,
            "n_images": len(self.images),
            "n_sources": len(self.sources),
            "missing": self.missing,
            "n_unseen": len(self.unseen),
            "parameters": self.parameters,
            "redshifts": {source.source: source.z for source in self.sources},
            "notes": fit_notes(self),
        }

    @property
    def tables(self) -> dict[str, "Table"]:
        """Astropy tables, by the names of their ECSV files."""
        from lensfold.formats.tables import fit_tables

        return fit_tables(self)

    def _report_parts(self) -> dict[str, Any]:
        return {"jackknife": None}

    def save(self, folder: str | PathLike[str], workers: int | None = None, executor: Executor | None = None) -> None:
        """Write the summary, the tables, the report and, after a fit, `best.toml`."""
        from lensfold.formats.best_model import best_model_files
        from lensfold.formats.tables import ecsv_text
        from lensfold.report.page import render, strong_lensing_figures

        summary, parts = self.summary, self._report_parts()
        with running(workers, executor) as runner:
            figures = strong_lensing_figures(self, parts["jackknife"], runner)
        files = {f"{name}.ecsv": ecsv_text(table) for name, table in self.tables.items()}
        files["report.html"] = render(
            "strong_lensing.html", self.command, self.model.path, summary=summary, fit=self, figures=figures, **parts
        )
        if self.command != "evaluate":
            files |= best_model_files(self)
        write_result(Path(folder), summary, files, self.model.inputs)


@dataclass(frozen=True, repr=False)
class JackknifeResult(FitResult):
    """The fit to all images, and its jackknife."""

    jackknife: Jackknife

    @property
    def verdict(self) -> Verdict:
        """What the jackknife says of the model."""
        return judge(self.jackknife)

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        jackknife, verdict, settings = self.jackknife, self.verdict, self.jackknife.settings
        statistics = {
            "width": jackknife.width,
            "robust_width": jackknife.robust_width,
            "expected_width": jackknife.expected_width,
            "floor": jackknife.floor,
            "studentised_width": jackknife.studentised_width,
            "folds": len(jackknife.folds),
            "unmatched": len(jackknife.unmatched),
            "unmatched_images": jackknife.unmatched,
            "failed_folds": [{"sources": fold.sources, "reason": fold.failure} for fold in jackknife.failed],
            "groups": [fold.sources for fold in jackknife.folds if len(fold.sources) > 1],
            "knots": jackknife.knots,
            "worst_sources": [score.source for score in jackknife.ranking[:5]],
            "verdict": verdict.headline,
            "findings": verdict.findings,
            "details": verdict.details,
            "settings": {key: getattr(settings, key) for key in ("groups", "source", "redshift", "starts")},
        }
        return super().summary | {"jackknife": statistics}

    @property
    def tables(self) -> dict[str, "Table"]:
        """Astropy tables, by the names of their ECSV files."""
        from lensfold.formats.tables import jackknife_tables

        return super().tables | jackknife_tables(self.jackknife, self.model.frame)

    def _report_parts(self) -> dict[str, Any]:
        return {"jackknife": self.jackknife, "verdict": self.verdict}
