"""Options and behaviour that every command shares."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from lensfold.runtime.errors import InputError, LensfoldError

Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="DIR", help="Folder for the results.", show_default="INPUT-COMMAND"),
]
Seed = Annotated[int, typer.Option(min=0, help="Seed of all random choices.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Threads to use.", show_default="all cores")]


@contextmanager
def reporting_errors() -> Iterator[None]:
    """End with one message: status 2 for bad input, and 1 for a run that failed."""
    try:
        yield
    except LensfoldError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


def output_folder(chosen: Path | None, input_file: Path, command: str, inputs: Collection[Path]) -> Path:
    """The folder for a command's results, checked before any time is spent on them."""
    from lensfold.formats.result_folder import check_folder, default_folder

    folder = chosen or default_folder(input_file, command)
    check_folder(folder, ["report.html"], inputs)
    return folder


def announce_report(folder: Path, seconds: float) -> None:
    """The last line of every command."""
    typer.echo(f"\nReport: {folder / 'report.html'} ({seconds:.2f} s of computation)")
