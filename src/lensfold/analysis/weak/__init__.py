"""Mass maps from galaxy shapes."""
