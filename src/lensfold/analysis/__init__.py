"""Fits and their validation."""
