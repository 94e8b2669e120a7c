"""Catalogues and the sky frame."""
