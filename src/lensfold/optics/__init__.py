"""Sums of components, their images and their critical curves."""
