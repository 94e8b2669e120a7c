"""Defaults and choices that the command shows in its help, kept where they cost nothing to import."""

from typing import Literal

Likelihood = Literal["image", "linear"]
Grouping = Literal["auto", "none"]
Placement = Literal["fit", "mean"]
HeldOutRedshift = Literal["fit", "catalogue"]

DEFAULT_STARTS = 32
