"""Models that grow from the data."""
