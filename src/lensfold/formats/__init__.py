"""Model files and stored results."""
