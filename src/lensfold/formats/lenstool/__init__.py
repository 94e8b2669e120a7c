"""Lenstool's parameter files, read from its documentation's description."""
