"""Distances and halo mass definitions."""
