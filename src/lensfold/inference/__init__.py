"""Optimisation that knows nothing of lensing."""
