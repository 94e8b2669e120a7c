"""The commands that give a first model."""

from pathlib import Path
from typing import Annotated

import typer

import lensfold
from lensfold.cli.common import reporting_errors


@reporting_errors()
def init(
    images: Annotated[Path, typer.Argument(metavar="IMAGES", help="A catalogue of multiple images.")],
    z_lens: Annotated[float, typer.Option(help="The cluster's redshift.")],
    members: Annotated[Path | None, typer.Option(help="A catalogue of member galaxies.")] = None,
    sigma: Annotated[float, typer.Option(help="The positional error, in arcsec, of images without one.")] = 0.4,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The new model.")] = Path("model.toml"),
) -> None:
    """Write a commented starting model for your catalogues."""
    typer.echo(f"{lensfold.init(images, z_lens, output, members=members, sigma=sigma)}\nWrote {output}.")


@reporting_errors()
def example(
    name: Annotated[str, typer.Argument(metavar="NAME", help="macs0647, simulated or two-halo-shear.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Where to.", show_default="NAME")
    ] = None,
) -> None:
    """Copy an example out."""
    folder = lensfold.example(name, output)
    typer.echo(f"Wrote {folder}: {', '.join(sorted(file.name for file in folder.iterdir()))}")
