"""`python -m lensfold` is the lensfold command."""

from lensfold.cli.main import app

app(prog_name="lensfold")
