"""Errors, progress, the executor, compilation and atomic writes."""
