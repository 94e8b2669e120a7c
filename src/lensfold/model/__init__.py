"""The description of a model that every reader produces."""
