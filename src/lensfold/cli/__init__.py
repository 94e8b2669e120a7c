"""The lensfold command."""
