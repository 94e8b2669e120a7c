"""The commands that work on models of multiple images."""

from pathlib import Path
from typing import Annotated, Any

import typer

import lensfold
from lensfold.cli.common import Output, Seed, Workers, announce_report, output_folder, reporting_errors
from lensfold.runtime.defaults import DEFAULT_STARTS, Grouping, HeldOutRedshift, Likelihood, Placement

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A lensfold .toml file or a glafic .input file.")]
LikelihoodOption = Annotated[
    Likelihood | None,
    typer.Option(help="Exact images, or the linearised source-plane fit.", show_default="the model's"),
]
Starts = Annotated[int, typer.Option(min=1, help="First guesses to try: the model's own, and random ones.")]


def _run(command: str, path: Path, output: Path | None, workers: int | None, options: dict[str, Any]) -> None:
    with reporting_errors():
        model = lensfold.load(path)
        folder = output_folder(output, path, command, model.inputs)
        result = getattr(lensfold, command)(model, **options)
        result.save(folder, workers)
    summary = result.summary
    typer.echo(
        f"chi2 {result.chi2:.2f} for {result.dof} degrees of freedom ({result.likelihood} likelihood), "
        f'rms {result.rms:.2f}"\n{len(result.images)} images of {len(result.sources)} sources; '
        f"{len(result.missing)} missing, {len(result.unseen)} predicted but unseen"
    )
    for note in summary["notes"]:
        typer.echo(note)
    if found := summary.get("jackknife"):
        typer.echo(
            f"\nJackknife of {found['folds']} folds: width {found['width']:.2f}, robust width "
            f"{found['robust_width']:.2f}, expected width {found['expected_width']:.2f}, {found['unmatched']} unmatched"
        )
        typer.secho(found["verdict"], bold=True)
        for line in [*found["details"], f"Worst predicted sources: {', '.join(found['worst_sources'])}."]:
            typer.echo(f"- {line}")
    announce_report(folder, result.seconds)


def evaluate(
    model: ModelFile,
    output: Output = None,
    likelihood: LikelihoodOption = None,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Score a model's values as they stand."""
    _run("evaluate", model, output, workers, {"likelihood": likelihood, "seed": seed})


def fit(
    model: ModelFile,
    output: Output = None,
    likelihood: LikelihoodOption = None,
    starts: Starts = DEFAULT_STARTS,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Find the best fit, and write it as best.toml."""
    options = {"likelihood": likelihood, "starts": starts, "seed": seed, "workers": workers, "progress": True}
    _run("fit", model, output, workers, options)


def jackknife(
    model: ModelFile,
    output: Output = None,
    likelihood: LikelihoodOption = None,
    groups: Annotated[
        Grouping, typer.Option(help="Hold out groups and knots of one galaxy together, or each source alone.")
    ] = "auto",
    held_out_source: Annotated[
        Placement, typer.Option(help="Place a held-out source by least squares, or at its mean back-projection.")
    ] = "fit",
    held_out_redshift: Annotated[
        HeldOutRedshift, typer.Option(help="Refit a held-out photometric redshift, or keep the catalogue's.")
    ] = "fit",
    starts: Starts = DEFAULT_STARTS,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Fit, then hold out each source in turn, refit, and predict its images."""
    options = {"likelihood": likelihood, "starts": starts, "seed": seed, "workers": workers, "progress": True}
    held_out = {"groups": groups, "held_out_source": held_out_source, "held_out_redshift": held_out_redshift}
    _run("jackknife", model, output, workers, options | held_out)
