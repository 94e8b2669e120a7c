"""Scoring, fitting and validating models of multiple images."""

from collections.abc import Mapping
from concurrent.futures import Executor
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import Any, TypeAlias

from lensfold.analysis.diagnostics import describe
from lensfold.analysis.fitting import fit_model, score_model
from lensfold.analysis.jackknife import JackknifeSettings, run_jackknife
from lensfold.api.results import FitResult, JackknifeResult
from lensfold.api.warm_up import warm_up_strong_lensing
from lensfold.formats.models import read_model
from lensfold.model.model import Model
from lensfold.runtime.defaults import DEFAULT_STARTS, Grouping, HeldOutRedshift, Likelihood, Placement
from lensfold.runtime.errors import check_choice
from lensfold.runtime.executor import running

ModelLike: TypeAlias = Model | str | PathLike[str] | Mapping[str, Any]


def load(model: ModelLike) -> Model:
    """A model from a lensfold `.toml` file, a glafic `.input` file, or a dict laid out like the TOML."""
    if isinstance(model, Model):
        return model
    return Model.from_dict(model) if isinstance(model, Mapping) else read_model(Path(model))


def _prepare(source: ModelLike, likelihood: Likelihood | None) -> tuple[Model, Likelihood]:
    """Everything that can be refused is refused before the wait for compilation."""
    model = load(source)
    likelihood = check_choice("likelihood", likelihood or model.spec.likelihood, Likelihood)
    model.check_counts()
    warm_up_strong_lensing()
    return model, likelihood


def evaluate(model: ModelLike, *, likelihood: Likelihood | None = None, seed: int = 0) -> FitResult:
    """Score a model's values as they stand. Only source positions, and redshifts without a value, are fitted."""
    model, likelihood = _prepare(model, likelihood)
    began = perf_counter()
    found = describe(score_model(model, likelihood))
    return FitResult(**vars(found), command="evaluate", seed=seed, seconds=perf_counter() - began)


def fit(
    model: ModelLike,
    *,
    likelihood: Likelihood | None = None,
    starts: int = DEFAULT_STARTS,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> FitResult:
    """Find the best fit, from the model's own start and `starts - 1` random ones.

    The work runs on `executor`, or on `workers` threads: by default one for each core.
    """
    model, likelihood = _prepare(model, likelihood)
    began = perf_counter()
    with running(workers, executor, progress) as runner:
        found = describe(fit_model(model, likelihood, starts, seed, runner))
    return FitResult(**vars(found), command="fit", seed=seed, seconds=perf_counter() - began)


def jackknife(
    model: ModelLike,
    *,
    likelihood: Likelihood | None = None,
    groups: Grouping = "auto",
    held_out_source: Placement = "fit",
    held_out_redshift: HeldOutRedshift = "fit",
    starts: int = DEFAULT_STARTS,
    seed: int = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> JackknifeResult:
    """Fit the model, then hold out each source in turn, refit, and predict its images.

    `groups="none"` holds out each source alone, even knots of one galaxy. A held-out source is placed by least
    squares, or at the `"mean"` of its images' back-projections. Its redshift, unless fixed, is refitted or kept
    at its `"catalogue"` value. Each fold starts from the full fit's minima and from `starts // 4` other points.
    """
    settings = JackknifeSettings(
        check_choice("groups", groups, Grouping),
        check_choice("held_out_source", held_out_source, Placement),
        check_choice("held_out_redshift", held_out_redshift, HeldOutRedshift),
        starts,
        seed,
    )
    model, likelihood = _prepare(model, likelihood)
    began = perf_counter()
    with running(workers, executor, progress) as runner:
        best = fit_model(model, likelihood, starts, seed, runner)
        folds, found = run_jackknife(best, settings, runner), describe(best)
    return JackknifeResult(
        **vars(found), command="jackknife", seed=seed, seconds=perf_counter() - began, jackknife=folds
    )
