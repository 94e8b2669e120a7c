"""Optimisation and sampling that know nothing of lensing."""
