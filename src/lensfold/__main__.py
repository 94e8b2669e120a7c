"""`python -m lensfold` is the lensfold command."""

from lensfold.cli.main import run

run()
